# One test for each way that a test can end. Run them with --config=showcase.

load("//tools:rules.bzl", "c_test", "python_test")

c_test(
    name = "passing_test",
    srcs = ["passing_test.c"],
)

c_test(
    name = "failing_test",
    srcs = ["failing_test.c"],
)

python_test(
    name = "flaky_test",
    src = "flaky_test.py",
    flaky = True,
    # A cached pass would hide the flake.
    tags = [
        "external",
        "no-cache",
    ],
)

python_test(
    name = "timeout_test",
    timeout = "short",
    src = "timeout_test.py",
)

c_test(
    name = "unbuildable_test",
    srcs = ["unbuildable_test.c"],
)
