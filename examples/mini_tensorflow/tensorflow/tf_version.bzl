"""The project's version, and the version of its wheels."""

load("@build_env//:env.bzl", "ML_WHEEL_BUILD_DATE", "ML_WHEEL_TYPE", "ML_WHEEL_VERSION_SUFFIX")

TF_VERSION = "2.21.0"

WHEEL_VERSION = TF_VERSION + {
    "nightly": ".dev" + ML_WHEEL_BUILD_DATE,
    "release": ML_WHEEL_VERSION_SUFFIX.replace("-", ""),
    "snapshot": ".dev0+selfbuilt",
}[ML_WHEEL_TYPE]
