"""The examples on Bazel 8 and 9, with stand-ins for the rule sets that those would download."""

import json

from support.bazel9 import BZLMOD_RC, make_offline_for_bazel9, stub_modules
from support.planting import TOOLS, VERSIONS

_IMAGES = {7: "latest", 8: "bazel9", 9: "bazel9"}
# What Bazel 8 loads after any WORKSPACE: each file, with its functions.
_AFTER_WORKSPACE = {
    "bazel_features/deps.bzl": ["bazel_features_deps"],
    "com_google_protobuf/protobuf_deps.bzl": ["protobuf_deps"],
    "rules_cc/cc/private/toolchain/cc_configure.bzl": ["cc_configure"],
    "rules_cc/cc/toolchains/toolchain_config_utils.bzl": ["MSVC_ENVVARS"],
    "rules_java/java/repositories.bzl": ["rules_java_toolchains"],
    "rules_java/java/rules_java_deps.bzl": ["rules_java_dependencies"],
    "rules_python/python/repositories.bzl": ["py_repositories"],
}
# As much of the stock rules as examples/plain needs. A program compiles its libraries' sources itself.
_CC_RULES = """
_Sources = provider(fields = ["files", "linkopts"])

def _library(ctx):
    deps = [dep[_Sources] for dep in ctx.attr.deps]
    files = ctx.files.srcs + ctx.files.hdrs + [file for dep in deps for file in dep.files]
    linkopts = ctx.attr.linkopts + [one for dep in deps for one in dep.linkopts]
    return _Sources(files = files, linkopts = linkopts)

def _program(ctx):
    sources, program = _library(ctx), ctx.outputs.executable
    words = ["-I.", "-o", program.path] + [file.path for file in sources.files if file.extension == "cc"]
    ctx.actions.run(
        executable = "g++",
        arguments = words + sources.linkopts,
        inputs = sources.files,
        outputs = [program],
        use_default_shell_env = True,
    )

_FILES = attr.label_list(allow_files = True)
_ATTRS = {"srcs": _FILES, "hdrs": _FILES, "deps": attr.label_list(), "linkopts": attr.string_list()}
cc_library = rule(_library, attrs = _ATTRS)
cc_binary = rule(_program, attrs = _ATTRS, executable = True)
cc_test = rule(_program, attrs = _ATTRS, test = True)
"""
_SCRIPT_RULE = """
def _test(ctx):
    script = "#!/bin/sh\\nexec {program} " + ctx.files.srcs[0].short_path
    ctx.actions.write(ctx.outputs.executable, script, is_executable = True)
    return DefaultInfo(runfiles = ctx.runfiles(ctx.files.srcs + ctx.files.data))

_FILES = attr.label_list(allow_files = True)
{rule} = rule(_test, test = True, attrs = {{"srcs": _FILES, "data": _FILES}})
"""
_FOR_PLAIN = {
    "googletest/BUILD": 'load("@rules_cc//cc:defs.bzl", "cc_library")\n'
    'package(default_visibility = ["//visibility:public"])\n'
    'cc_library(name = "gtest_main", linkopts = ["-lgtest_main", "-lgtest"])',
    "rules_cc/cc/BUILD": "",
    "rules_cc/cc/defs.bzl": _CC_RULES,
    "rules_python/python/BUILD": "",
    "rules_python/python/defs.bzl": _SCRIPT_RULE.format(rule="py_test", program="python3"),
    "rules_shell/shell/sh_test.bzl": _SCRIPT_RULE.format(rule="sh_test", program="sh"),
}


def use_for_mini_tensorflow(project, version):
    """Make a copy of that example run on a version of Bazel with no network."""
    _use_container(project, version)
    if version == 9:
        make_offline_for_bazel9(project.root)
    if version == 8:
        files = {path: text for path, text in stub_modules().items() if path.startswith("rules_shell/")}
        for path, functions in _AFTER_WORKSPACE.items():
            files[path] = "".join(f"def {name}():\n    pass\n" for name in functions)
            files |= {f"{path.rpartition('/')[0]}/BUILD": "", f"{path.partition('/')[0]}/WORKSPACE": ""}
        project.append(".bazelrc", "common --repository_disable_download --incompatible_autoload_externally=")
        _override(project, "--override_repository", files)


def use_for_plain(project, version):
    """Do the same for the ordinary example, on Bazel 8 or 9."""
    _use_container(project, version)
    project.append(".bazelrc", BZLMOD_RC)
    files = stub_modules()
    # Bazel refuses an override of a module that nothing depends on.
    names = (path.partition("/")[0] for path in files if path.endswith("MODULE.bazel"))
    needs = "".join(f'bazel_dep(name = "{name}")\n' for name in names)
    files["googletest/MODULE.bazel"] = f'module(name = "googletest")\n{needs}'
    _override(project, "--override_module", files | _FOR_PLAIN)


def _use_container(project, version):
    """Bazel 8 has no image. The host's is mounted over that of another."""
    project.replace("tfci.toml", "example:latest", f"example:{_IMAGES[version]}")
    project.write(".bazelversion", f"{VERSIONS[version]}\n")
    mount = []
    if version == 8:
        prefix = TOOLS / "bazel8"
        [lock] = prefix.glob("share/bazel/install/*.lock")  # Bazel opens it for writing.
        mount = [f"--volume={prefix}:/opt/bazel:ro", f"--volume={lock}:/opt/bazel/{lock.relative_to(prefix)}"]
    project.write("tfci.toml", project.read("tfci.toml").replace('args = ["--network", "none"]\n', ""))
    project.replace("tfci.toml", "[docker]\n", f"[docker]\nargs = {json.dumps(['--network=none', *mount])}\n")


def _override(project, flag, files):
    """Write some repositories beside the checkout, and name each in its rc file."""
    folder = project.root.with_name("stand-ins")
    for path, text in files.items():
        project.write(folder / path, text)
    for name in sorted({path.partition("/")[0] for path in files}):
        project.append(".bazelrc", f"common {flag}={name}={folder / name}")
