"""Which of a job's steps are split among its shards, and where the others run."""

from collections.abc import Sequence

from tfci.plan import Command, Step, is_optional, verb_of


def split_steps(steps: Sequence[Step]) -> list[str]:
    """Return the IDs of the steps whose targets are split. A later step may need all that a build makes."""
    return [
        step.id
        for at, step in enumerate(steps)
        if not is_optional(step)
        and (verb_of(step) == "test" or (verb_of(step) == "build" and not may_need_outputs(steps[at + 1 :])))
    ]


def may_need_outputs(steps: Sequence[Step]) -> bool:
    """Return whether any of some steps may use what Bazel has built, without Bazel's knowing."""
    return any(
        not (verb_of(step) in ("build", "test", "coverage") or is_optional(step) or step.always)
        for step in steps
    )


def left_to_first_shard(steps: Sequence[Step]) -> set[str]:
    """Return the IDs of the steps that only shard 1 has. Any other may prepare or check for all."""
    split = split_steps(steps)
    if not split:
        return {step.id for step in steps}
    return {step.id for step in steps if step.id not in split and _runs_tests(step)}


def _runs_tests(step: Step) -> bool:
    """Return whether a step says that it runs tests. One whose output is captured does more than that."""
    if not isinstance(step, Command) or step.capture:
        return False
    return bool(step.junit or step.tap_suite) or verb_of(step) == "coverage"
