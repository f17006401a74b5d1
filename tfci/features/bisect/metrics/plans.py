"""Fitting a job's plan to the metric that it is run for."""

from dataclasses import replace

from tfci.errors import UsageError
from tfci.features.bisect.values import SECONDS, WHEEL_SIZE
from tfci.jobs.actions import CheckWheels, CollectWheels, RepairWheels, RetagWheel
from tfci.plan import ActionStep, Command, Plan, Step, is_optional, verb_of
from tfci.profiles.config import Config


def for_metric(config: Config, plan: Plan, metric: str) -> Plan:
    """Return the plan that a probe follows, or raise if it has nothing to measure."""
    if metric == WHEEL_SIZE:
        return replace(plan, steps=_up_to_wheel(config, plan.steps))
    commands = [step for step in plan.steps if isinstance(step, Command) and not is_optional(step)]
    verbs = [step.bazel.verb if step.bazel else "" for step in commands]
    if metric == SECONDS and not any(verb in ("", "run", "test", "coverage") for verb in verbs):
        raise UsageError(
            "--metric seconds times tests and commands, and this job only builds.",
            "Bazel builds nothing twice. To time a build, use --command 'bazel clean && bazel build ...'.",
        )
    return plan


def _up_to_wheel(config: Config, steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the steps until the first wheel is finished. Its size check would fail where it has grown."""
    made = next((at for at, step in enumerate(steps) if _does(step, CollectWheels, RetagWheel)), None)
    if made is None:
        collect = CollectWheels(output=str(config.output), target=config.settings.wheel.target)
        return (*steps, ActionStep("collect the wheel", collect, "host", publishes=False))
    for at in range(made + 1, len(steps)):
        if _does(steps[at], RepairWheels):
            return tuple(step for step in steps[: at + 1] if not _does(step, CheckWheels))
        if verb_of(steps[at]):
            break
    return steps[: made + 1]


def _does(step: Step, *kinds: type) -> bool:
    return isinstance(step, ActionStep) and isinstance(step.action, kinds)
