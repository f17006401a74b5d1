"""Searching one line of commits for the steps of a number."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import NormalDist

from tfci.features.bisect.metric.levels import (
    FEWEST_RUNS,
    Levels,
    NextProbe,
    RepeatedMeasurements,
    pooled,
    z_score,
)
from tfci.features.bisect.search import binary
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import Estimate, MetricStep, SearchOutcome, weights_for

# A search compares values many times, and so has about this many chances to be fooled.
_COMPARISONS = 30
# A change of this many standard errors is worth more runs, though it proves nothing yet.
_Z_OF_A_LEAD = 2.6
_Z_OF_95_PERCENT_POWER = 1.65
# The share of the whole change that a step must explain. It takes more to stand out of noise, or of
# the few commits of a short range.
_LEAST_SHARE, _LEAST_NOISY_SHARE, _LEAST_SHARE_OF_FEW = 0.1, 0.2, 0.3
_DOUBT_WORTH_A_MOVE = 0.25


@dataclass(frozen=True)
class LineProgress:
    """The steps that a line is known to have, and the next probe if there may be more."""

    steps: Sequence[MetricStep] = ()
    probe: NextProbe | None = None
    suspects: Sequence[str] = ()  # The commits that the probe is to narrow.


@dataclass(frozen=True)
class _Gap:
    """Two neighbours among the measured positions, between which the number most probably changes."""

    left: int
    right: int
    sides: tuple[Sequence[int], Sequence[int]]  # The measured positions of the plateaus around it.
    change: Estimate  # Between the level stretches on its two sides, which is more precise than its own.
    chance: float  # That the change is in this gap, and not in one nearby.
    doubts: Mapping[int, float]  # By measured position, the chance that it is on the other side.


@dataclass(frozen=True)
class LineSearch:
    """Narrows the largest change first, confirms it on the two commits beside it, and goes on to the next."""

    line: Sequence[str]
    skipped: Collection[str]
    method: Method
    repeats: RepeatedMeasurements

    def progress(self, least: float | None = None) -> LineProgress:
        """Return what is known. A merged branch is given its main line's `least_step`."""
        ends, repeats = (self.line[-1], self.line[0]), self.repeats
        if probe := repeats.to_outvote_outliers() or repeats.at_end(ends[0]) or repeats.at_end(ends[1]):
            return LineProgress((), probe, self.line[1:])
        if self.ends_differ or abs(z_score(self._overall)) >= _Z_OF_A_LEAD:
            found = self._find_steps(least or self.least_step)
            if found.steps or found.probe:
                return found
        return LineProgress((), None if self.ends_differ else repeats.more_of_pair(ends), self.line[1:])

    @property
    def whole(self) -> Estimate:
        """The change from one end to the other. Both must have been measured."""
        return self._own_change(0, len(self.line) - 1)

    @property
    def ends_differ(self) -> bool:
        return abs(z_score(self.whole)) >= self._z

    @property
    def resolution(self) -> float:
        """The change between the ends that would have been seen 19 times in 20."""
        return (self._z + _Z_OF_95_PERCENT_POWER) * self.whole.error

    @property
    def least_step(self) -> float:
        """The smallest step that is worth naming, with the sign of the whole change."""
        share = _LEAST_SHARE if self._levels.is_exact else _LEAST_NOISY_SHARE
        twice_the_mean = 2 / (len(self.line) - 1)
        # Under slow growth, the outer plateaus lie closer together than the ends.
        change = max(self._overall.value, self.whole.value, key=abs)
        return change * min(max(share, twice_the_mean), _LEAST_SHARE_OF_FEW)

    @property
    def _levels(self) -> Levels:
        return self.repeats.levels

    @cached_property
    def _z(self) -> float:
        """How many standard errors apart two values must be to differ."""
        return NormalDist().inv_cdf(1 - (1 - self.method.confidence) / _COMPARISONS)

    @cached_property
    def _measured(self) -> dict[int, Estimate]:
        by_commit = self._levels.by_commit
        return {at: by_commit[commit] for at, commit in enumerate(self.line) if commit in by_commit}

    @cached_property
    def _plateaus(self) -> list[list[int]]:
        return _group_into_plateaus(self._measured, _Z_OF_A_LEAD)

    @cached_property
    def _overall(self) -> Estimate:
        """The change from the first plateau to the last."""
        return _change_between(self._measured, self._plateaus[0], self._plateaus[-1])

    @cached_property
    def _weights(self) -> list[float]:
        relevant = [at for at, commit in enumerate(self.line) if commit in self.method.relevant]
        return weights_for(len(self.line) - 1, relevant)

    def _own_change(self, left: int, right: int) -> Estimate:
        return self._measured[right].minus(self._measured[left])

    def _find_steps(self, least: float) -> LineProgress:
        located = (_locate(self._measured, *pair, self._weights) for pair in pairwise(self._plateaus))
        steps: dict[int, MetricStep] = {}
        waiting = []
        for gap in located:
            if not self._may_hold_step(gap, least):
                continue
            if probe := self._next_probe(gap, least):
                waiting.append((gap, probe))
            elif self._is_confirmed(gap, least):
                steps[gap.right] = self._step(gap)
        found = [steps[at] for at in sorted(steps)]
        if not waiting:
            return LineProgress(found)
        # A probe that needs no move goes first.
        gap, probe = max(
            waiting, key=lambda one: (self._levels.is_current(one[1].commit), abs(one[0].change.value))
        )
        return LineProgress(found, probe, self.line[gap.left + 1 : gap.right + 1])

    def _may_hold_step(self, gap: _Gap, least: float) -> bool:
        """Return whether a gap may have a change that is large enough to name, and to see."""
        if not least:
            return False
        direction = math.copysign(1, least)
        smallest = max(abs(least), _Z_OF_A_LEAD * self.repeats.best_error)
        between_plateaus = direction * gap.change.value
        # Slow growth makes plateaus differ too, but then the gap itself has little of that.
        own = self._own_change(gap.left, gap.right)
        own_at_most = direction * own.value + _Z_OF_A_LEAD * own.error
        return between_plateaus >= smallest and own_at_most >= max(smallest, between_plateaus / 2)

    def _is_confirmed(self, gap: _Gap, least: float) -> bool:
        own = self._own_change(gap.left, gap.right)
        at_least = math.copysign(1, least) * own.value - own.margin
        is_large = at_least >= abs(least) and abs(z_score(own)) >= self._z
        return is_large and self._confidence(gap) >= self.method.confidence

    def _confidence(self, gap: _Gap) -> float:
        return gap.chance * NormalDist().cdf(abs(z_score(self._own_change(gap.left, gap.right))))

    def _next_probe(self, gap: _Gap, least: float) -> NextProbe | None:
        """Return the probe that settles a doubt, or else narrows the gap, or else confirms its step."""
        for at in sorted(gap.doubts, key=lambda at: -gap.doubts[at]):
            commit = self.line[at]
            limit = self.repeats.tolerated_doubt if self._levels.is_current(commit) else _DOUBT_WORTH_A_MOVE
            if gap.doubts[at] > limit and (probe := self.repeats.more(commit)):
                return probe
        if abs(z_score(gap.change)) < self._z and (probe := self._follow_lead(gap)):
            return probe
        if commit := self._cut(gap):
            return self.repeats.visit(commit, gap.change.value)
        return self._confirm(gap, least)

    def _follow_lead(self, gap: _Gap) -> NextProbe | None:
        """Return more runs for the side of a gap whose value is the less certain, or else for the other."""
        for side in sorted(gap.sides, key=lambda side: -pooled([self._measured[at] for at in side]).error):
            for commit in sorted((self.line[at] for at in side), key=self._levels.is_current, reverse=True):
                if probe := self.repeats.more(commit):
                    return probe
        return None

    def _cut(self, gap: _Gap) -> str:
        """Return the commit at which the binary search would divide a gap, if one can be tested."""
        part = self.line[gap.left : gap.right + 1]
        evidence = [(0, SearchOutcome.GOOD), (len(part) - 1, SearchOutcome.BAD)]
        evidence += [(at, SearchOutcome.SKIP) for at, one in enumerate(part[1:-1], 1) if one in self.skipped]
        advice = binary.advise(self._weights[gap.left : gap.right + 1], evidence, confirm=False)
        return "" if advice.probe is None else part[advice.probe]

    def _confirm(self, gap: _Gap, least: float) -> NextProbe | None:
        """Measure the two sides in turn. A change in the machine's speed does not follow them."""
        levels, repeats = self._levels, self.repeats
        if repeats.single_runs:
            return None
        pair = (self.line[gap.left], self.line[gap.right])
        for commit in sorted(pair, key=levels.is_current, reverse=True):
            if levels.runs_at(commit) < FEWEST_RUNS:
                return NextProbe(commit, FEWEST_RUNS - levels.runs_at(commit))
        # A drifting machine shows as further changes, or as one visit that is unlike all others.
        is_suspect = len(_group_into_plateaus(self._measured, self._z)) > 2 or min(map(len, gap.sides)) == 1
        if levels.revisits_to(pair) < repeats.revisits_to_confirm(is_suspect=is_suspect):
            other = min(pair, key=lambda commit: (levels.is_current(commit), levels.visits_to(commit)))
            return repeats.visit(other, gap.change.value)
        if self._is_confirmed(gap, least):
            return None
        return repeats.more_of_pair(pair, cap=2 * repeats.cap)

    def _step(self, gap: _Gap) -> MetricStep:
        return MetricStep(
            self.line[gap.left],
            self.line[gap.right],
            self._measured[gap.left],
            self._measured[gap.right],
            self.line[gap.left + 1 : gap.right + 1],
            None if self._levels.is_exact else self._confidence(gap),
        )


def _group_into_plateaus(levels: Mapping[int, Estimate], z: float) -> list[list[int]]:
    """Group the measured positions into two or more stretches. Past two, each is `z` errors from the next."""
    groups = [[at] for at in sorted(levels)]
    means = [levels[at] for at in sorted(levels)]
    while len(groups) > 2:
        scores = [abs(z_score(right.minus(left))) for left, right in pairwise(means)]
        index = scores.index(min(scores))
        if scores[index] >= z:
            break
        groups[index : index + 2] = [groups[index] + groups[index + 1]]
        means[index : index + 2] = [pooled(means[index : index + 2])]
    return groups


def _change_between(levels: Mapping[int, Estimate], left: Sequence[int], right: Sequence[int]) -> Estimate:
    return pooled([levels[at] for at in right]).minus(pooled([levels[at] for at in left]))


def _locate(
    levels: Mapping[int, Estimate], left: Sequence[int], right: Sequence[int], weights: Sequence[float]
) -> _Gap:
    """Return the gap that most probably holds the change between two neighbouring plateaus."""
    change = _change_between(levels, left, right)
    if not change.error:
        return _Gap(left[-1], right[0], (left, right), change, 1.0, {})
    positions = [*left, *right]
    changes = [_change_between(levels, positions[:cut], positions[cut:]) for cut in range(1, len(positions))]
    # The log-likelihood of one step in each gap, plus the log of that gap's prior.
    scores = [
        max(0.0, math.copysign(1, change.value) * z_score(one)) ** 2 / 2
        + math.log(sum(weights[before + 1 : after + 1]))
        for one, (before, after) in zip(changes, pairwise(positions), strict=True)
    ]
    odds = [math.exp(score - max(scores)) for score in scores]
    chances = [one / sum(odds) for one in odds]
    best = chances.index(max(chances))
    doubts = {
        at: min(sum(chances[:index]), sum(chances[index:])) for index, at in enumerate(positions[1:-1], 1)
    }
    sides = (positions[: best + 1], positions[best + 1 :])
    return _Gap(positions[best], positions[best + 1], sides, changes[best], chances[best], doubts)
