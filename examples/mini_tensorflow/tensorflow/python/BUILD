package(default_visibility = ["//visibility:public"])

# libminitf.so ships beside the extension. libbz2 comes from the system, and is not
# on the manylinux list, so auditwheel has to copy it into the wheel.
genrule(
    name = "extension",
    srcs = [
        "core.c",
        "//tensorflow/c:c_api.h",
        "//tensorflow/c:library",
    ],
    outs = [
        "minitf/_core.so",
        "minitf/libminitf.so",
    ],
    cmd = """
        cp $(location //tensorflow/c:library) $(location minitf/libminitf.so)
        headers=$$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
        gcc -shared -fPIC -O2 -I. -I"$$headers" -o $(location minitf/_core.so) $(location core.c) \
            $(location minitf/libminitf.so) -l:libbz2.so.1 -Wl,-rpath,'$$ORIGIN'
    """,
)

filegroup(
    name = "minitf",
    srcs = [
        "minitf/__init__.py",
        ":extension",
    ],
)
