"""A project's own jobs, and plain scripts."""

import os
from collections.abc import Sequence
from dataclasses import replace

from tfci.errors import UsageError
from tfci.jobs import wheel
from tfci.jobs.steps import BUILDING_VERBS, Builder, Steps
from tfci.profiles.records import StepSpec

_WHEEL_ACTIONS = {
    "collect-wheels": wheel.collect,
    "repair-wheels": wheel.repair,
    "check-wheels": wheel.check,
    "install-wheels": wheel.install,
}


def from_specs(b: Builder, specs: Sequence[StepSpec]) -> Steps:
    for spec in specs:
        for step in _steps(b, spec):
            yield replace(step, name=spec.name or step.name, publishes=spec.publishes or step.publishes)


def _steps(b: Builder, spec: StepSpec) -> Steps:
    if spec.bazel:
        verb, *words = spec.bazel
        name = f"bazel {verb}"
        yield b.build(name, verb, *words) if verb in BUILDING_VERBS else b.bazel(name, verb, words)
    elif spec.action is None:
        yield b.shell_or_words(spec)
    elif spec.action == "bump-nightly":
        yield from b.nightly_bump()
    elif spec.action == "stage":
        yield from b.stage(spec.files)
    else:
        yield _WHEEL_ACTIONS[spec.action](b, "the wheels")


def script(b: Builder) -> Steps:
    path = b.config.checkout.root / b.request.script
    if not path.is_file():
        raise UsageError(f"There is no script {path}.")
    if b.where == "container" and not path.is_relative_to(b.config.checkout.root):
        raise UsageError(f"The container cannot see {path}.", "Move it into the checkout, or add no_docker.")
    interpreter: Sequence[str] = ()
    if not os.access(path, os.X_OK):
        first = (b.config.checkout.text(str(path)) or "").partition("\n")[0]
        interpreter = first[2:].split() if first.startswith("#!") else ("sh",)
    # It sees the switches, and may act on them.
    s = b.settings
    publishes = b.config.may_publish and (s.staging.enable or s.upload.storage or s.upload.index)
    yield replace(b.command(path.name, *interpreter, str(path), *b.request.arguments), publishes=publishes)


def shell_command(b: Builder) -> Steps:
    yield b.command("the command", "sh", "-c", *b.request.arguments)
