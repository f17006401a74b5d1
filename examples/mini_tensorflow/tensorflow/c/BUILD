load("//tools:rules.bzl", "c_test")

package(default_visibility = ["//visibility:public"])

exports_files(["c_api.h"])

filegroup(
    name = "c_api",
    srcs = [
        "c_api.c",
        "c_api.h",
    ],
)

genrule(
    name = "library",
    srcs = [":c_api"],
    outs = ["libminitf.so"],
    cmd = "gcc -shared -fPIC -O2 -I. -Wl,-soname,libminitf.so -o $@ tensorflow/c/c_api.c",
)

c_test(
    name = "c_api_test",
    size = "small",
    srcs = [
        "c_api_test.c",
        ":c_api",
    ],
)
