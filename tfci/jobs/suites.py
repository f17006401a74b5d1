"""The jobs that only build, test or check."""

from dataclasses import replace

from tfci.bazel import arguments
from tfci.errors import UsageError
from tfci.jobs.steps import Builder, Steps
from tfci.plan import Action


def any_targets(b: Builder) -> Steps:
    """Test, build or run the targets that follow --."""
    mode, words = b.request.mode, b.request.arguments
    rc, flags = b.config.rc, (*b.settings.bazel.args, *words)
    # `bazel build` passes with no target. A config from the home folder's rc file may hold some.
    from_elsewhere = set(arguments.values(words, "--config")) - rc.configs
    if not (
        rc.patterns(mode, flags)
        or from_elsewhere
        or b.request.only
        or "--target_pattern_file" in " ".join(words)
    ):
        raise UsageError("`any` has no targets.", "Name them after --, or in TF_ANY_TARGETS.")
    yield b.build(f"bazel {mode}", mode)


def pycpp(b: Builder) -> Steps:
    """Run the Python and C++ test suite."""
    verb = "build" if b.settings.pycpp.build_only else "test"
    profile = f"{b.output}/profile.json.gz"
    suite = f"--config={b.need('pycpp.config')}"
    yield from b.numpy1_locks()
    yield b.build(f"{verb} the suite", verb, f"--profile={profile}", *b.settings.pycpp.args, suite)
    yield replace(b.bazel("analyze the profile", "analyze-profile", [profile]), optional=True)


def requirements(b: Builder) -> Steps:
    """Update the lock file of the chosen Python; arguments go to the updater."""
    words = (*b.need("requirements.args"), "--", *b.request.arguments)
    yield b.bazel("update the lock file", "run", words)


def code_check_full(b: Builder) -> Steps:
    """Run the checkout's checks of the whole tree."""
    return _bats(b, "checks.full")


def code_check_changed_files(b: Builder) -> Steps:
    """Run the checkout's checks of the changed files."""
    return _bats(b, "checks.changed_files")


def _bats(b: Builder, key: str) -> Steps:
    # TensorFlow's checks write git's system configuration.
    yield b.command(
        "bats", "bats", b.need(key), "--timing", "--output", b.output, *b.request.arguments, root=True
    )


def debug_tfci(b: Builder) -> Steps:
    """Print the environment outside and inside the container, with secrets masked."""
    yield Action("environment on the host", "show-environment")
    if b.where == "container":
        yield Action("environment in the container", "show-environment", "container", {"in_container": True})
