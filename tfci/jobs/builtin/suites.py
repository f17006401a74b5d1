"""The jobs that only build, test or check."""

from dataclasses import replace

from tfci.bazel import arguments
from tfci.errors import UsageError
from tfci.jobs import actions
from tfci.jobs.builder import Builder, Steps
from tfci.jobs.builtin import common


def any_targets(builder: Builder) -> Steps:
    """Test, build or run the targets that you name."""
    # `bazel build` passes when it has no target.
    if not _may_have_targets(builder):
        raise UsageError("`any` has no targets.", "Name them, as in `tfci run any //app:test`.")
    mode = builder.request.mode
    yield builder.build(f"bazel {mode}", mode)


def _may_have_targets(builder: Builder) -> bool:
    request, rc = builder.request, builder.config.rc
    if request.subset.labels or rc.names_targets(
        request.mode, (*builder.settings.bazel.args, *request.arguments)
    ):
        return True
    # A config that the workspace does not define may come from the image's own rc file, and hold some.
    return bool(set(arguments.values(request.arguments, "--config")) - rc.configs)


def pycpp(builder: Builder) -> Steps:
    """Run the Python and C++ test suite."""
    settings = builder.settings.pycpp
    verb = "build" if settings.build_only else "test"
    profile = f"{builder.output}/profile.json.gz"
    yield from common.swap_numpy1_locks(builder)
    yield from common.setup_steps(builder, "pycpp.setup")
    suite = f"--config={builder.required_text('pycpp.config')}"
    words = (*settings.base_args, f"--profile={profile}", *settings.args, suite)
    yield builder.build(f"{verb} the suite", verb, *words)
    yield replace(builder.bazel("analyze the profile", "analyze-profile", [profile]), optional=True)


def requirements(builder: Builder) -> Steps:
    """Update the lock file of the chosen Python; arguments go to the updater."""
    words = (*builder.required_words("requirements.args"), "--", *builder.take_arguments())
    yield builder.bazel("update the lock file", "run", words)


def code_check_full(builder: Builder) -> Steps:
    """Run the checkout's checks of the whole tree."""
    return _bats(builder, builder.required_text("checks.full"))


def code_check_changed_files(builder: Builder) -> Steps:
    """Run the checkout's checks of the changed files."""
    return _bats(builder, builder.required_text("checks.changed_files"))


def _bats(builder: Builder, file: str) -> Steps:
    argv = ("bats", file, "--timing", "--output", builder.output, *builder.take_arguments())
    # TensorFlow's checks write git's system configuration.
    yield replace(builder.command("bats", *argv, root=True), tap_suite=file)


def debug_tfci(builder: Builder) -> Steps:
    """Print the environment outside and inside the container, with secrets masked."""
    yield builder.action("environment on the host", actions.ShowEnvironment(in_container=False))
    if builder.where == "container":
        yield builder.action(
            "environment in the container", actions.ShowEnvironment(in_container=True), "container"
        )
