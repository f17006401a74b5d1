"""Estimating each commit's value from its runs, in spite of outliers and of a machine whose speed drifts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import fmean, median, median_low
from typing import NamedTuple

from tfci.features.bisect.values import Estimate

_OUTLIER_DEVIATIONS = 3.5
_RUNS_FOR_OWN_SPREAD = 10
_SHARE_KEPT_WHEN_SPLIT = 0.75
# These turn a median and a mean absolute deviation into the standard deviation of a normal distribution.
_MEDIAN_TO_DEVIATION, _MEAN_TO_DEVIATION = 1.4826, 1.2533
# In a visit's own variance, that of all visits counts as this many runs.
_WEIGHT_OF_SHARED_NOISE = 16
# Visits disagree if chance alone would scatter them so far less than once in 1,000 times.
_Z_OF_DISAGREEMENT = 3.1
# A variance from few degrees of freedom is widened by this many, much as Student's t would.
_FEW_DEGREES = 4


class Visit(NamedTuple):
    """The values that one commit gave in a row, with no other commit measured in between."""

    commit: str
    values: Sequence[float]


class _Mean(NamedTuple):
    value: float
    variance: float


class Levels:
    """The estimate for each measured commit.

    Two things blur a value. `noise` is the standard deviation of runs within a visit. `drift` is that of
    whole visits, which more runs in a row cannot average out.
    """

    def __init__(self, readings: Iterable[tuple[str, Sequence[float]]]) -> None:
        self.visits = [
            Visit(commit, [value for _, values in group for value in values])
            for commit, group in groupby(readings, key=lambda reading: reading[0])
        ]
        self._visits_of: dict[str, list[Visit]] = defaultdict(list)
        for visit in self.visits:
            self._visits_of[visit.commit].append(visit)

        spread = _spread([visit.values for visit in self.visits])
        kept = [_without_outliers(visit.values, spread) for visit in self.visits]
        # The last visit has so many odd values that its usual ones may be the outliers.
        runs = len(self.visits[-1].values) if self.visits else 0
        self.is_split = 0 < runs < _RUNS_FOR_OWN_SPREAD and len(kept[-1]) <= _SHARE_KEPT_WHEN_SPLIT * runs
        degrees = sum(len(values) - 1 for values in kept)
        # A number that is rounded coarsely has only outliers for noise.
        variance = sum(map(_sum_of_squares, kept)) / max(degrees, 1) or spread**2
        self.noise = math.sqrt(variance * (1 + _FEW_DEGREES / max(degrees, 1)))

        means: dict[str, list[_Mean]] = defaultdict(list)
        for visit, values in zip(self.visits, kept, strict=True):
            means[visit.commit].append(_mean_of(values, self.noise))
        self.drift = _drift(list(means.values()))
        self.by_commit = {
            commit: pooled([Estimate(one.value, math.sqrt(one.variance + self.drift**2)) for one in own])
            for commit, own in means.items()
        }

    @property
    def is_exact(self) -> bool:
        """Whether every commit has always given the same value."""
        return not (self.noise or self.drift)

    def runs_at(self, commit: str) -> int:
        return sum(len(visit.values) for visit in self._visits_of.get(commit, ()))

    def visits_to(self, commit: str) -> int:
        return len(self._visits_of.get(commit, ()))

    def revisits_to(self, commits: Sequence[str]) -> int:
        """Return how often the search has come back to some commits, in all."""
        return sum(map(self.visits_to, commits)) - len(commits)

    def is_current(self, commit: str) -> bool:
        """Return whether a commit was the last to be measured, so that more runs there need no move."""
        return bool(self.visits) and self.visits[-1].commit == commit


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of some estimates of one number, each weighted by its precision."""
    if not all(one.error for one in estimates):
        return Estimate(median(one.value for one in estimates), 0.0)
    least = min(one.error for one in estimates)  # Relative weights cannot overflow.
    weights = [(least / one.error) ** 2 for one in estimates]
    return Estimate(fmean([one.value for one in estimates], weights), least / math.sqrt(sum(weights)))


def z_score(change: Estimate) -> float:
    """Return a change in units of its standard error, with its sign."""
    if change.error:
        return change.value / change.error
    return math.copysign(math.inf, change.value) if change.value else 0.0


def _spread(groups: Sequence[Sequence[float]]) -> float:
    """Return the standard deviation within some groups, by a measure that outliers hardly move."""
    deviations: list[float] = []
    for values in groups:
        middle = median(values)
        # The smallest is 0 or close to it merely because the median is one of the values.
        deviations += sorted(abs(value - middle) for value in values)[1:]
    if not deviations:
        return 0.0
    return _MEDIAN_TO_DEVIATION * median(deviations) or _MEAN_TO_DEVIATION * fmean(deviations)


def _without_outliers(values: Sequence[float], shared_spread: float) -> list[float]:
    middle = median_low(values)  # One of the values, so that an even split is not averaged.
    # One commit may be noisier than the rest.
    own_spread = _spread([values]) if len(values) >= _RUNS_FOR_OWN_SPREAD else 0.0
    limit = _OUTLIER_DEVIATIONS * max(shared_spread, own_spread)
    return [value for value in values if abs(value - middle) <= limit]


def _sum_of_squares(values: Sequence[float]) -> float:
    mean = _exact_mean(values)
    return sum((value - mean) ** 2 for value in values)


def _exact_mean(values: Sequence[float]) -> float:
    """Return the mean. For equal values it has no rounding error, which would pass for noise."""
    return values[0] + fmean(value - values[0] for value in values)


def _mean_of(values: Sequence[float], noise: float) -> _Mean:
    squares = _WEIGHT_OF_SHARED_NOISE * noise**2 + _sum_of_squares(values)
    return _Mean(_exact_mean(values), squares / (_WEIGHT_OF_SHARED_NOISE + len(values) - 1) / len(values))


def _drift(commits: Sequence[Sequence[_Mean]]) -> float:
    """Return the standard deviation between visits to one commit, beyond what their noise explains."""
    revisited = [means for means in commits if len(means) > 1]
    if not revisited:
        return 0.0
    degrees = sum(len(means) - 1 for means in revisited)
    seen = sum(_sum_of_squares([one.value for one in means]) for means in revisited)
    expected = sum((len(means) - 1) * fmean(one.variance for one in means) for means in revisited)
    # The quantile of chi-squared over its degrees of freedom, by Wilson and Hilferty's approximation.
    share = 2 / (9 * degrees)
    if seen <= expected * (1 - share + _Z_OF_DISAGREEMENT * math.sqrt(share)) ** 3:
        return 0.0
    return math.sqrt((seen - expected) / degrees * (1 + _FEW_DEGREES / degrees))
