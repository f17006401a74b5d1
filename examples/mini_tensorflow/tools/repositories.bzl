"""Repositories that are generated, so that nothing is downloaded."""

_DEFAULTS = {
    "HERMETIC_PYTHON_VERSION": "3.11",
    "ML_WHEEL_BUILD_DATE": "",
    "ML_WHEEL_TYPE": "snapshot",
    "ML_WHEEL_VERSION_SUFFIX": "",
    "WHEEL_NAME": "tensorflow",
}

def _build_env(ctx):
    ctx.file("BUILD")
    ctx.file("env.bzl", "".join([
        "%s = %r\n" % (name, ctx.os.environ.get(name) or default)
        for name, default in _DEFAULTS.items()
    ]))

build_env = repository_rule(
    _build_env,
    doc = "Turns --repo_env values into constants in env.bzl.",
    environ = _DEFAULTS.keys(),
)

def _cuda_flags(ctx):
    ctx.file("cuda/BUILD", """\
load("@@//tools:rules.bzl", "bool_flag")

bool_flag(name = "include_cuda_libs", build_setting_default = False)

bool_flag(name = "override_include_cuda_libs", build_setting_default = False)
""")

cuda_flags = repository_rule(_cuda_flags, doc = "Declares the CUDA flags that TensorFlow's jobs pass.")
