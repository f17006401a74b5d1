"""The jobs that are not built in: a project's own, scripts and single commands."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.jobs import common, wheel
from tfci.jobs.builder import BUILDING_VERBS, Builder, Steps
from tfci.plan import ActionStep
from tfci.profiles.specs import ActionName, StepSpec

_WHEEL_ACTIONS: dict[ActionName, Callable[[Builder, str], ActionStep]] = {
    "collect-wheels": wheel.collect,
    "repair-wheels": wheel.repair,
    "check-wheels": wheel.check,
    "install-wheels": wheel.install,
}


def from_specs(builder: Builder, specs: Sequence[StepSpec]) -> Steps:
    """Yield the steps that some TOML tables describe."""
    for spec in specs:
        if spec.publishes and not builder.may_publish:
            continue  # The plan would drop it, so the settings that it needs do not matter.
        for step in _steps_of(builder, spec):
            yield replace(step, name=spec.name or step.name, publishes=spec.publishes or step.publishes)


def _steps_of(builder: Builder, spec: StepSpec) -> Steps:
    if spec.bazel:
        verb, *words = spec.bazel
        if verb in BUILDING_VERBS:
            yield builder.build(f"bazel {verb}", verb, *words)
        else:
            yield builder.bazel(f"bazel {verb}", verb, words)
    elif spec.action is None:
        yield builder.run_step(spec)
    elif spec.action == "bump-nightly":
        yield from common.bump_nightly(builder)
    elif spec.action == "stage":
        yield from common.stage(builder, spec.files)
    else:
        yield _WHEEL_ACTIONS[spec.action](builder, "the wheels")


def script(builder: Builder, name: str) -> Steps:
    """Run a script with the request's arguments."""
    root = builder.config.checkout.root
    path = root / name
    if not path.is_file():
        raise UsageError(f"There is no script {path}.")
    if builder.where == "container" and not path.is_relative_to(root):
        raise UsageError(f"The container cannot see {path}.", "Move it into the checkout, or add no_docker.")
    step = builder.command(path.name, *_interpreter(builder, path), str(path), *builder.request.arguments)
    # A script sees the publishing switches, and may act on them.
    settings = builder.settings
    switch_is_on = settings.staging.enable or settings.upload.storage or settings.upload.index
    yield replace(step, publishes=builder.may_publish and switch_is_on)


def _interpreter(builder: Builder, path: Path) -> list[str]:
    """Return the words that must precede a script, which are none if it is executable."""
    if os.access(path, os.X_OK):
        return []
    first_line = (builder.config.checkout.text(str(path)) or "").partition("\n")[0]
    return first_line[2:].split() if first_line.startswith("#!") else ["sh"]


def shell_command(builder: Builder, text: str) -> Steps:
    yield builder.command("the command", "sh", "-c", text)


def program(builder: Builder, name: str) -> Steps:
    yield builder.command(name, name, *builder.request.arguments)
