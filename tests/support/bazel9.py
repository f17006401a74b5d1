"""Bazel 9 has no WORKSPACE, and its built-in tools depend on modules from a registry."""

from pathlib import Path

BZLMOD_RC = """\
common --lockfile_mode=off --registry=file:///nonexistent
common --repository_disable_download --incompatible_autoload_externally=
"""

_MODULES = [
    "apple_support",
    "bazel_features",
    "buildozer",
    "platforms",
    "protobuf",
    "rules_cc",
    "rules_java",
    "rules_license",
    "rules_proto",
    "rules_python",
    "rules_shell",
    "zlib",
]


def _constraints(setting: str, values: str) -> str:
    return f"""\
package(default_visibility = ["//visibility:public"])
constraint_setting(name = "{setting}")
[constraint_value(name = name, constraint_setting = ":{setting}") for name in {values.split()}]
"""


# The little that Bazel really reads from those modules. The rest stay empty.
_FILES = {
    "platforms/os/BUILD": _constraints("os", "linux osx macos windows freebsd openbsd"),
    "platforms/cpu/BUILD": _constraints("cpu", "x86_64 aarch64 arm64"),
    "platforms/host/constraints.bzl": 'HOST_CONSTRAINTS = ["@platforms//os:linux", "@platforms//cpu:x86_64"]',
    "platforms/host/BUILD": """\
load(":constraints.bzl", "HOST_CONSTRAINTS")
platform(name = "host", constraint_values = HOST_CONSTRAINTS, visibility = ["//visibility:public"])
""",
    "rules_shell/shell/BUILD": "",
    "rules_shell/shell/sh_binary.bzl": """\
def sh_binary(name, srcs = [], **kwargs):
    native.filegroup(name = name, srcs = srcs, visibility = ["//visibility:public"])
""",
}


def make_offline_for_bazel9(workspace: Path) -> None:
    """Turn a copy of examples/mini_tensorflow into one that runs on Bazel 9 with no network."""
    add_stub_modules(workspace, (workspace / "MODULE.bazel").read_text())


def stub_modules() -> dict[str, str]:
    """Return the text of each file of the stand-ins, by a path that starts with its module's name."""
    return _FILES | {f"{name}/MODULE.bazel": f'module(name = "{name}")\n' for name in _MODULES}


def add_stub_modules(workspace: Path, root_module: str) -> None:
    """Give a workspace whose .bazelrc turns Bzlmod off a MODULE.bazel, and all that Bazel 9 asks for."""
    files = {f"stubs/{path}": text for path, text in stub_modules().items()}
    files["MODULE.bazel"] = root_module
    for name in _MODULES:
        files["MODULE.bazel"] += f'bazel_dep(name = "{name}")\n'
        files["MODULE.bazel"] += f'local_path_override(module_name = "{name}", path = "stubs/{name}")\n'
    files[".bazelignore"] = "stubs\n"
    files[".bazelversion"] = "9.0.0\n"
    files[".bazelrc"] = (workspace / ".bazelrc").read_text().replace("common --noenable_bzlmod\n", BZLMOD_RC)

    for path, text in files.items():
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text(text)
    (workspace / "WORKSPACE").unlink(missing_ok=True)
