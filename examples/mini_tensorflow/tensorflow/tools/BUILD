load("//tools:rules.bzl", "python_test")

# A copy of the lock file that this build used. Empty if this Python has none.
genrule(
    name = "requirements",
    srcs = ["//:requirements_lock"],
    outs = ["requirements.txt"],
    cmd = "cat /dev/null $(SRCS) > $@",
)

python_test(
    name = "environment_test",
    size = "small",
    src = "environment_test.py",
    data = [":requirements"],
)
