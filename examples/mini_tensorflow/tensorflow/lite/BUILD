load("//tools:rules.bzl", "c_test")

# The suites in .bazelrc leave this package out with a negative pattern.
c_test(
    name = "lite_test",
    size = "small",
    srcs = [
        "lite_test.c",
        "//tensorflow/c:c_api",
    ],
)
