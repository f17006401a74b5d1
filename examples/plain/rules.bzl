"""Small C rules that use the gcc on PATH. Bazel's own would download their rule set."""

def _gcc(ctx, flags, inputs, output):
    ctx.actions.run_shell(
        command = 'gcc -Wall "$@"',
        arguments = flags + ["-o", output.path] + [file.path for file in inputs if file.extension != "h"],
        inputs = inputs,
        outputs = [output],
        mnemonic = "CCompile",
        use_default_shell_env = True,
    )

def _library(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".o")
    _gcc(ctx, ["-c"], ctx.files.src + ctx.files.hdrs, output)
    return DefaultInfo(files = depset([output] + ctx.files.hdrs))

def _program(ctx):
    output = ctx.actions.declare_file(ctx.label.name)
    _gcc(ctx, [], ctx.files.src + ctx.files.deps, output)
    return DefaultInfo(executable = output)

_SRC = {"src": attr.label(allow_single_file = [".c"], mandatory = True)}

c_library = rule(_library, attrs = _SRC | {"hdrs": attr.label_list(allow_files = [".h"])})
c_binary = rule(_program, attrs = _SRC | {"deps": attr.label_list()}, executable = True)
c_test = rule(_program, attrs = _SRC | {"deps": attr.label_list()}, test = True)
