filegroup(name = undefined_name)
