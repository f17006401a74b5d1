"""The failure rates that the flaky search considers, and how likely each is before any run."""

from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

_NEVER_FAILED_BEFORE = 0.35
_ALWAYS_FAILS_AFTER = 0.25
# A higher power blames fewer innocent commits, and takes more runs than scripts/bench allows.
_DOUBT_OF_LARGE_RISES = 1.5

# Rates are evenly spaced in arcsin(sqrt(rate)), where equal steps take equally many runs to tell apart.
# None is exactly 0 or 1, so one freak result cannot rule out the truth.
_ANGLES = np.linspace(0, np.pi / 2, 17)
RATES = np.clip(np.sin(_ANGLES) ** 2, 0.001, 0.999)

# The numbers of runs that a probe may make.
BATCHES = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
# For each rate, the chance of each number of failures, in one batch after another.
FAILURE_COUNTS = np.array(
    [
        [
            comb(runs, n) * rate**n * (1 - rate) ** (runs - n)
            for runs in BATCHES.tolist()
            for n in range(runs + 1)
        ]
        for rate in RATES
    ]
)
_BATCH_STARTS = np.cumsum([0, *(BATCHES[:-1] + 1)])


def entropy(rate: Floats) -> Floats:
    """Return the bits in one run of a test that fails at this rate."""
    return -rate * np.log2(rate) - (1 - rate) * np.log2(1 - rate)


def entropy_by_batch(chances: Floats) -> Floats:
    """Return the bits in each batch's number of failures, from rows like those of FAILURE_COUNTS."""
    terms = -chances * np.log2(chances + np.finfo(float).tiny)
    bits: Floats = np.add.reduceat(terms, _BATCH_STARTS, axis=-1)
    return bits


@dataclass(frozen=True)
class RatePrior:
    """The pairs of rates that a culprit can have, as indexes into RATES, and the chance of each pair."""

    before: Ints
    after: Ints
    chances: Floats


def _rate_prior(least_rise: float, full_rise: float) -> RatePrior:
    """Return a prior in which a rise counts fully from one angle on, and fades out down to another.

    If any rise counted, no number of runs could show that there is no culprit.
    """
    # A test that people rely on was steady, or failed now and then.
    before = (1 - RATES) ** 5
    before *= (1 - _NEVER_FAILED_BEFORE) / before[1:].sum()
    before[0] = _NEVER_FAILED_BEFORE
    # A break is total, or of any size with middling ones the likeliest.
    after = RATES * (1 - RATES)
    after *= (1 - _ALWAYS_FAILS_AFTER) / after[:-1].sum()
    after[-1] = _ALWAYS_FAILS_AFTER
    rise = _ANGLES[None, :] - _ANGLES[:, None]
    chance = np.outer(before, after) * np.interp(rise, (least_rise, full_rise), (0, 1))
    rows, columns = np.nonzero(chance)
    return RatePrior(rows, columns, chance[rows, columns] / chance.sum())


def _favouring_small_rises(prior: RatePrior) -> RatePrior:
    """Return a prior with the same pairs, in which a pair is the less likely the larger its rise."""
    chances = prior.chances / (_ANGLES[prior.after] - _ANGLES[prior.before]) ** _DOUBT_OF_LARGE_RISES
    return RatePrior(prior.before, prior.after, chances / chances.sum())


# Fully from 0 -> 9%, or 30% -> 59%.
SMALL_RISES = _rate_prior(0.1, 0.3)
# Fully from 0 -> 23%, or 30% -> 78%.
LARGE_RISES = _rate_prior(0.2, 0.5)
# Single runs show little of a rise's size, and one that is overrated puts the blame on a neighbour.
MOSTLY_SMALL_RISES = _favouring_small_rises(SMALL_RISES)
