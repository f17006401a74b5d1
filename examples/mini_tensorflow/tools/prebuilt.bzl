"""Does for MODULE.bazel, which can load no file, what the last lines of WORKSPACE do."""

load("@local_wheel//:path.bzl", "WHEEL_PATH")
load(":wheels.bzl", "unpacked_wheel")

def _prebuilt(ctx):
    unpacked_wheel(name = "prebuilt_wheel", path = WHEEL_PATH)

    # This keeps the path out of the lock file.
    return ctx.extension_metadata(reproducible = True)

prebuilt = module_extension(_prebuilt)
