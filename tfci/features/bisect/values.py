"""The values that a search of a metric reports."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfci.masking import UNMASKED

WHEEL_SIZE, SECONDS = "wheel-size", "seconds"
_Z_OF_95_PERCENT = 1.96


@dataclass(frozen=True)
class Estimate:
    """A number with its standard error, which is 0 if it is exact."""

    value: float
    error: float

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return _Z_OF_95_PERCENT * self.error

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, math.hypot(self.error, other.error))


@dataclass(frozen=True)
class MetricStep:
    """A change of the number between two measured commits, with no testable commit between them."""

    old: str
    new: str
    before: Estimate
    after: Estimate
    candidates: Sequence[str]  # Only `new`, unless skipped commits lie between the two.
    confidence: float | None  # None for an exact number.

    @property
    def change(self) -> Estimate:
        return self.after.minus(self.before)


@dataclass(frozen=True)
class Measurements:
    """What a search has found out about its metric."""

    by_commit: Mapping[str, Estimate] = field(metadata=UNMASKED)
    whole: Estimate | None = None  # The change from the older end to the newer one.
    steps: Sequence[MetricStep] = ()  # Oldest first.
    resolution: float | None = None  # If the ends do not differ, the change that would have shown.
    is_gradual: bool = False  # The ends differ, and no commit stands out.
    may_be_drift: bool = False  # A step was confirmed too few times to rule out a change of the machine.

    def share_of(self, step: MetricStep) -> float:
        """Return the part of the whole change that a step explains."""
        return step.change.value / self.whole.value if self.whole and self.whole.value else 1.0
