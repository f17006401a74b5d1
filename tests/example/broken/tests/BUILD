load("@rules_cc//cc:defs.bzl", "cc_test")
load("@rules_python//python:defs.bzl", "py_test")
load("@rules_shell//shell:sh_test.bzl", "sh_test")

cc_test(
    name = "sharded",
    srcs = ["sharded.cc"],
    shard_count = 4,
    deps = ["@googletest//:gtest_main"],
)

cc_test(
    name = "noisy",
    srcs = ["noisy.cc"],
    deps = ["@googletest//:gtest_main"],
)

cc_test(
    name = "overflow",
    srcs = ["overflow.cc"],
    copts = [
        "-fsanitize=address",
        "-g",
    ],
    linkopts = ["-fsanitize=address"],
    deps = ["@googletest//:gtest_main"],
)

cc_test(
    name = "one_run_of_three",
    srcs = ["one_run_of_three.cc"],
    deps = ["@googletest//:gtest_main"],
)

py_test(
    name = "long_diff",
    srcs = ["long_diff.py"],
)

py_test(
    name = "with_pytest",
    srcs = ["with_pytest.py"],
)

[
    sh_test(
        name = name,
        srcs = ["script.sh"],
    )
    for name in ("p[a=1]", "p[a,1]")
]

exports_files(["script.sh"])
