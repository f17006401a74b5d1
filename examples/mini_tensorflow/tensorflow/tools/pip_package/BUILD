load("@build_env//:env.bzl", "WHEEL_NAME")
load("//tensorflow:tf_version.bzl", "WHEEL_VERSION")
load("//tools:rules.bzl", "python_binary", "python_test")

# As in TensorFlow, wheels of other names and versions stay behind in wheel_house.
genrule(
    name = "wheel",
    srcs = ["//tensorflow/python:minitf"],
    outs = ["wheel_house/%s-%s-cp311-cp311-linux_x86_64.whl" % (WHEEL_NAME.replace("-", "_"), WHEEL_VERSION)],
    cmd = "python3 $(location build_wheel.py) $@ $(SRCS)",
    tags = ["manual"],
    tools = ["build_wheel.py"],
)

python_binary(
    name = "setup_py_binary",
    src = "build_installer_wheel.py",
    args = ["--version=" + WHEEL_VERSION],
    data = ["build_wheel.py"],
    tags = ["manual"],
)

python_test(
    name = "prebuilt_wheel_test",
    size = "small",
    src = "prebuilt_wheel_test.py",
    data = ["@prebuilt_wheel//:files"],
    # The folder has another name under MODULE.bazel than under WORKSPACE.
    imports = ["../%s/site-packages" % package_relative_label("@prebuilt_wheel//:files").workspace_name],
    tags = ["manual"],
)
