"""What a selection finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfci.masking import UNMASKED
from tfci.request import AffectedSince, StepTargets, Subset


@dataclass(frozen=True)
class StepSelection:
    """The affected targets of one Bazel step, each with the reason."""

    step: str = field(metadata=UNMASKED)  # Its ID.
    tests: Mapping[str, str]
    others: Mapping[str, str]  # These are only built.
    all_tests: Sequence[str] = field(metadata=UNMASKED)


@dataclass(frozen=True)
class AffectedTargets:
    """What a change affects in a job. With no steps, that is everything."""

    base: str  # Empty if a shallow clone lacks it.
    reason: str
    steps: Sequence[StepSelection] = ()

    @property
    def is_everything(self) -> bool:
        return not self.steps

    @property
    def tests(self) -> dict[str, str]:
        return dict(sorted(item for step in self.steps for item in step.tests.items()))

    @property
    def others(self) -> dict[str, str]:
        return dict(sorted(item for step in self.steps for item in step.others.items()))

    @property
    def left_out(self) -> int:
        return len({label for step in self.steps for label in step.all_tests} - self.tests.keys())

    def for_request(self) -> AffectedSince:
        steps = {one.step: StepTargets(tuple(one.tests), tuple(one.others)) for one in self.steps}
        return AffectedSince(self.base, self.reason, Subset(steps), self.left_out)
