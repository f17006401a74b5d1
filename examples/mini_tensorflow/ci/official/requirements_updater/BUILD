load("@build_env//:env.bzl", "HERMETIC_PYTHON_VERSION")
load("//tools:rules.bzl", "python_binary")

python_binary(
    name = "requirements.update",
    src = "update.py",
    args = [HERMETIC_PYTHON_VERSION],
    data = ["requirements.in"],
)
