"""Small stand-ins for Bazel's C and Python rules, which download their rule sets.

These take gcc and python3 from PATH, and so from the image.
"""

bool_flag = rule(lambda ctx: [], build_setting = config.bool(flag = True))

def _c_test(ctx):
    program = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.run_shell(
        command = 'gcc -Wall -I. -o "$@"',
        arguments = [program.path] + [src.path for src in ctx.files.srcs if src.extension == "c"],
        inputs = ctx.files.srcs + [ctx.file._check],
        outputs = [program],
        mnemonic = "CCompile",
        progress_message = "Compiling %{label}",
        use_default_shell_env = True,
    )
    return DefaultInfo(executable = program)

c_test = rule(
    _c_test,
    attrs = {
        "srcs": attr.label_list(allow_files = [".c", ".h"]),
        "_check": attr.label(default = "//tools:check.h", allow_single_file = True),
    },
    test = True,
)

def _python(ctx):
    scripts = getattr(ctx.files, "_runner", []) + [ctx.file.src]
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(launcher, '#!/bin/sh\nPYTHONPATH={} exec python3 -B {} "$@"\n'.format(
        ":".join(ctx.attr.imports),
        " ".join([script.short_path for script in scripts]),
    ), is_executable = True)
    return DefaultInfo(executable = launcher, runfiles = ctx.runfiles(scripts + ctx.files.data))

_PYTHON_ATTRS = {
    "src": attr.label(allow_single_file = [".py"], mandatory = True),
    "data": attr.label_list(allow_files = True),
    "imports": attr.string_list(doc = "Folders to import from, relative to the workspace."),
}

python_binary = rule(_python, attrs = _PYTHON_ATTRS, executable = True)

python_test = rule(
    _python,
    attrs = _PYTHON_ATTRS | {"_runner": attr.label(default = "//tools:run_unittest.py", allow_files = True)},
    test = True,
)
