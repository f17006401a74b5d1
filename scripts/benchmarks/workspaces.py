"""A generated Bazel workspace of any size, which downloads nothing."""

import random
from pathlib import Path

LIBRARIES, TESTS = 40, 10  # In each package.
RULES = """\
def _library(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".out")
    ctx.actions.run_shell(
        inputs = ctx.files.srcs + ctx.files.deps,
        outputs = [out],
        command = "echo {} > {}".format(ctx.attr.text, out.path),
    )
    return [DefaultInfo(files = depset([out]))]

_library_rule = rule(
    _library,
    attrs = {"srcs": attr.label_list(allow_files = True), "deps": attr.label_list(), "text": attr.string()},
)

def library(name, **kwargs):
    text = "first" if native.package_name() == "p0" and name == "l0" else "other"
    _library_rule(name = name, text = text, visibility = ["//visibility:public"], **kwargs)

def _test(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "#!/bin/sh", is_executable = True)
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(ctx.files.deps))]

script_test = rule(_test, test = True, attrs = {"deps": attr.label_list()})
"""


def generate(root: Path, targets: int) -> None:
    """Write packages of libraries and tests. Each library depends on two earlier ones."""
    rng = random.Random(0)
    for name, text in {
        "WORKSPACE": "",
        "BUILD": "",
        "rules.bzl": RULES,
        ".bazelrc": "common --noenable_bzlmod --repository_disable_download\n",
        ".gitignore": "/bazel-*\n",
    }.items():
        (root / name).write_text(text)
    for package in range(targets // (LIBRARIES + TESTS)):
        folder = root / f"p{package}"
        folder.mkdir()
        lines = ['load("//:rules.bzl", "library", "script_test")']
        for number in range(LIBRARIES):
            (folder / f"l{number}.txt").write_text("1\n")
            deps = [f":l{rng.randrange(number)}"] if number else []
            if package:
                deps.append(f"//p{rng.randrange(package)}:l{rng.randrange(LIBRARIES)}")
            lines.append(f'library(name = "l{number}", srcs = ["l{number}.txt"], deps = {deps})')
        for number in range(TESTS):
            lines.append(f'script_test(name = "t{number}", deps = [":l{rng.randrange(LIBRARIES)}"])')
        (folder / "BUILD").write_text("\n".join([*lines, ""]))
