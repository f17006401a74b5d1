load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("@rules_python//python:defs.bzl", "py_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

cc_library(
    name = "calendar",
    srcs = ["calendar.cc"],
    hdrs = ["calendar.h"],
)

cc_binary(
    name = "days",
    srcs = ["days.cc"],
    deps = [":calendar"],
)

cc_test(
    name = "calendar_test",
    size = "small",
    srcs = ["calendar_test.cc"],
    shard_count = 2,
    deps = [
        ":calendar",
        "@googletest//:gtest_main",
    ],
)

py_test(
    name = "days_test",
    size = "small",
    srcs = ["days_test.py"],
    data = [":days"],
)

sh_test(
    name = "usage_test",
    size = "small",
    srcs = ["usage_test.sh"],
    data = [":days"],
)
