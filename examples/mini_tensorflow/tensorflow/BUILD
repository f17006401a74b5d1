exports_files(["tf_version.bzl"])
