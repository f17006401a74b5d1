"""Estimating each commit's value in spite of outliers and drift, and choosing how often to measure it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, median, median_low
from typing import NamedTuple

from tfci.features.bisect.search.model import DEFAULT_CONFIDENCE, Costs, Estimate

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

# The fewest runs among which an outlier can be told.
FEWEST_RUNS = 3
_MOST_VISITS = 6
# With fewer returns to the two sides of a step, a change in the machine's speed can pass for it.
ENOUGH_REVISITS = 4
# Work of up to this many seconds counts as cheap, whatever a move costs.
_CHEAP_SECONDS = 30
_CHEAP_RUNS = 10
_LEAST_CAP, _GREATEST_CAP = 16, 64
# The part of a search's time that may go to moving between the two sides of a step, to confirm it.
_SHARE_FOR_CONFIRMING = 0.1


class _Visit(NamedTuple):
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
            _Visit(commit, [value for _, values in group for value in values])
            for commit, group in groupby(readings, key=lambda reading: reading[0])
        ]
        self._visits_of: dict[str, list[_Visit]] = defaultdict(list)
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


class NextProbe(NamedTuple):
    """The next probe: a commit, and how often to run it."""

    commit: str
    runs: int


@dataclass(frozen=True)
class RepeatedMeasurements:
    """The rules for numbers of runs. With `single_runs`, the number is taken to be exact."""

    levels: Levels
    costs: Costs
    confidence: float
    single_runs: bool

    @property
    def _runs_per_move(self) -> float:
        return max(self.costs.move, _CHEAP_SECONDS) / self.costs.run

    @property
    def _are_cheap(self) -> bool:
        return self._runs_per_move >= _CHEAP_RUNS

    @property
    def cap(self) -> int:
        """The most runs that a commit gets, which sets the smallest change that can be seen."""
        return int(min(max(self._runs_per_move, _LEAST_CAP), _GREATEST_CAP))

    @property
    def tolerated_doubt(self) -> float:
        """The chance of a wrong turn at which the search moves on. The dearer a move, the lower it is."""
        return 0.002 if self._are_cheap else 0.02

    @property
    def _fewest(self) -> int:
        if self.levels.is_exact:
            return FEWEST_RUNS if self._are_cheap and not self.single_runs else 1
        return FEWEST_RUNS + 1 if self._are_cheap else FEWEST_RUNS

    @property
    def best_error(self) -> float:
        """The standard error of a change between two commits that have had all their runs."""
        return math.sqrt(2 * (self.levels.noise**2 / self.cap + self.levels.drift**2 / _MOST_VISITS))

    def to_outvote_outliers(self) -> NextProbe | None:
        """Return more runs for the last visit, if it is not clear which of its values are outliers."""
        return NextProbe(self.levels.visits[-1].commit, 2) if self.levels.is_split else None

    def at_end(self, commit: str) -> NextProbe | None:
        """Return the runs that an end still lacks before the noise can be judged."""
        done = self.levels.runs_at(commit)
        if not done:
            # The first probe also shows what a run costs.
            return NextProbe(commit, 1 if self.single_runs else FEWEST_RUNS + 1)
        wanted = 2 * (FEWEST_RUNS + 1) if self._are_cheap and self.levels.is_current(commit) else FEWEST_RUNS
        return NextProbe(commit, wanted - done) if done < wanted and not self.single_runs else None

    def visit(self, commit: str, change: float) -> NextProbe:
        """Return a visit that will probably show on which side of a change a commit is."""
        # The mean length of a sequential probability ratio test.
        needed = 2 * math.log(1 / self.tolerated_doubt) * (self.levels.noise / change) ** 2
        return NextProbe(commit, max(self._fewest, math.ceil(min(needed, self.cap, self._useful_in_a_row))))

    def more(self, commit: str, *, cap: int | None = None) -> NextProbe | None:
        """Return more runs for a commit, or None if they would not make its value more precise."""
        levels, cap = self.levels, cap or self.cap
        done = levels.runs_at(commit)
        if levels.is_exact:
            return None
        if not levels.is_current(commit) and levels.drift:
            runs = max(self._fewest, int(min(cap / 2, self._useful_in_a_row)))
            return NextProbe(commit, runs) if levels.visits_to(commit) < _MOST_VISITS else None
        if done >= cap or (
            levels.is_current(commit) and len(levels.visits[-1].values) >= self._useful_in_a_row
        ):
            return None
        if levels.is_current(commit):
            return NextProbe(commit, min(cap - done, max(FEWEST_RUNS, done // 2)))
        return NextProbe(commit, max(self._fewest, min(cap - done, done)))

    def more_of_pair(self, pair: Sequence[str], *, cap: int | None = None) -> NextProbe | None:
        """Return more runs for one of two commits that are being compared, or None if none would help."""
        levels = self.levels
        first, second = sorted(pair, key=lambda commit: -levels.by_commit[commit].error)
        # Staying needs no move, so it is worth it until nearly all the error is the other's.
        if levels.is_current(second) and levels.by_commit[first].error < 2 * levels.by_commit[second].error:
            first, second = second, first
        return self.more(first, cap=cap) or self.more(second, cap=cap)

    def revisits_to_confirm(self, *, is_suspect: bool) -> int:
        """Return how often to go back and forth between the two sides of a step before naming it."""
        levels, costs = self.levels, self.costs
        if levels.is_exact:
            return 0
        runs = sum(len(visit.values) for visit in levels.visits)
        spent = len(levels.by_commit) * costs.move + runs * costs.run
        allowed = max(_SHARE_FOR_CONFIRMING * spent, _CHEAP_SECONDS)
        if levels.drift or self.confidence > DEFAULT_CONFIDENCE or allowed >= _MOST_VISITS * costs.revisit:
            return _MOST_VISITS
        return max(ENOUGH_REVISITS if is_suspect else 1, int(allowed / costs.revisit))

    @property
    def _useful_in_a_row(self) -> float:
        """The runs of one visit after which the drift outweighs their noise."""
        levels = self.levels
        return 4 * (levels.noise / levels.drift) ** 2 if levels.drift else math.inf
