"""The rule that is built into Bazel 7, under the name that rules_shell gives it."""

def sh_test(**attributes):
    native.sh_test(**attributes)
