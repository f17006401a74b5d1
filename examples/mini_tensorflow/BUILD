load("@build_env//:env.bzl", "HERMETIC_PYTHON_VERSION")

package(default_visibility = ["//visibility:public"])

filegroup(
    name = "requirements_lock",
    srcs = glob(
        ["requirements_lock_%s.txt" % HERMETIC_PYTHON_VERSION.replace(".", "_")],
        allow_empty = True,
    ),
)
