"""Gives the wheel in dist/ to the wheel tests in TensorFlow's way: by its real path, with no hash."""

def _local_wheel(ctx):
    dist = ctx.path(Label("//:BUILD")).dirname.get_child("dist")
    names = [entry.basename for entry in dist.readdir()] if dist.exists else []

    # The highest file name wins, not the newest file.
    wheels = sorted([name for name in names if name.endswith(".whl")])
    ctx.file("BUILD")
    ctx.file("path.bzl", "WHEEL_PATH = %r\n" % (str(dist.get_child(wheels[-1]).realpath) if wheels else ""))

local_wheel = repository_rule(
    _local_wheel,
    doc = "Finds the wheel, and writes its path to path.bzl.",
    environ = ["HERMETIC_PYTHON_VERSION", "TF_PYTHON_VERSION", "WHEEL_NAME"],
    local = True,
)

def _unpacked_wheel(ctx):
    if not ctx.attr.path:
        fail("dist/ has no wheel")
    done = ctx.execute(["python3", "-m", "zipfile", "--extract", ctx.attr.path, "site-packages"])
    if done.return_code:
        fail(done.stderr)
    ctx.file("BUILD", """\
filegroup(name = "files", srcs = glob(["site-packages/**"]), visibility = ["//visibility:public"])
""")

unpacked_wheel = repository_rule(
    _unpacked_wheel,
    doc = "Unpacks a wheel. Like rules_python's, it is fetched again only when its path changes.",
    attrs = {"path": attr.string()},
)
