"""Handing a search the journal's measurements in order, and asking for the first one that it lacks.

A visit is one probe's runs. They share whatever the machine was doing then, so they count as one value.
"""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from tfci.features.bisect.search.model import Costs, Estimate

# A commit that has given a number is given up only after this many probes in a row give none.
_TRIES = 3
# The fewest runs among which an outlier can be told, and the bounds of the most that a visit gets.
_FEWEST_RUNS, _LEAST_CAP, _GREATEST_CAP = 3, 8, 32
# A visit has enough runs when the change that is sought is this many times its error.
_CLEAR_CHANGE = 10


class ProbeNeeded(Exception):
    """The journal ends here, and this is the next probe."""

    def __init__(self, commit: str, runs: int) -> None:
        self.commit, self.runs = commit, runs


class NoNumber(Exception):
    """A commit gives no number, and is now among the skipped ones."""


class Visits:
    """Reads each probe's commit and numbers. Those that the search does not ask for are passed over."""

    def __init__(
        self, readings: Sequence[tuple[str, Sequence[float]]], costs: Costs, *, is_exact: bool
    ) -> None:
        self.is_exact = is_exact  # One run tells a commit's number.
        self.skipped: set[str] = set()
        self.count = 0  # Of the visits that were read in rounds.
        self._readings, self._costs = readings, costs
        self._unread = 0  # No reading from this index on has had a part in any choice.
        self._read: dict[str, dict[int, Sequence[float]]] = defaultdict(dict)  # By commit and index.
        self._variances: list[float] = []  # Of the runs in each visit that has several.
        self._has_varied = False  # Some commit has given two different numbers.

    def first(self, commit: str, change: float = 0.0) -> Estimate:
        """Return a commit's first visit, with the error that it would have on a steady machine."""
        values = self._take(commit, 0, change)
        return Estimate(_midmean(values), self._noise() / math.sqrt(len(values)))

    def round(self, commits: Sequence[str], change: float = 0.0, detour: str = "") -> list[float]:
        """Return a fresh value for each commit. Half the time, a `detour` is visited after the first.

        Their order is random, so that no trend of the machine favours one of them.
        """
        chance, values = random.Random(f"{commits[0]} {commits[-1]} {self.count}"), {}
        order = sorted(commits, key=lambda _: chance.random())
        if detour and chance.random() < 0.5:
            order.insert(1, detour)
        for commit in order:
            self.count += 1
            values[commit] = _midmean(self._take(commit, self._unread, change))
        return [values[commit] for commit in commits]

    def measured(self) -> list[str]:
        """Return the commits that give a number, in the order of their first visits."""
        return [commit for commit, own in self._read.items() if own and commit not in self.skipped]

    def levels(self) -> dict[str, Estimate]:
        """Return each commit's value, with an error that allows for how far visits disagree."""
        means = {commit: list(map(_midmean, own.values())) for commit, own in self._read.items() if own}
        scatter = math.sqrt(fmean([_deviation(own) ** 2 for own in means.values() if len(own) > 1] or [0]))
        levels = {}
        for commit, own in means.items():
            runs = sum(map(len, self._read[commit].values()))
            error = max(scatter / math.sqrt(len(own)), self._noise() / math.sqrt(runs))
            levels[commit] = Estimate(_midmean(own), error)
        return levels

    def _take(self, commit: str, start: int, change: float) -> Sequence[float]:
        """Return the numbers of a commit's first visit from an index on."""
        tries = _TRIES if self._read[commit] else 1
        for _ in range(tries):
            index = self._find(commit, start, change)
            start, values = index + 1, self._readings[index][1]
            self._unread = max(self._unread, start)
            if values:
                if len(values) > 1 and index not in self._read[commit]:
                    self._variances.append(_deviation(values) ** 2)
                self._read[commit][index] = values
                self._has_varied |= len({*values, *next(iter(self._read[commit].values()))}) > 1
                return values
        self.skipped.add(commit)
        raise NoNumber

    def _find(self, commit: str, start: int, change: float) -> int:
        for index in range(start, len(self._readings)):
            if self._readings[index][0] == commit:
                return index
        raise ProbeNeeded(commit, self._runs_to_see(change))

    def _noise(self) -> float:
        """Return the standard deviation of the runs within a visit."""
        return 0.0 if self.is_exact else math.sqrt(fmean(self._variances or [0]))

    def _runs_to_see(self, change: float) -> int:
        """Return the runs for a visit that is to show a change, which is 0 if its size is not known."""
        if self.is_exact:
            return 1
        if len(self._variances) < 2:
            return _LEAST_CAP
        if not self._has_varied:
            return 1
        noise, costs = self._noise(), self._costs
        # Where moves are cheap, short visits are better: the machine has less time to change between them.
        cap = min(max(costs.move / costs.run, _LEAST_CAP), _GREATEST_CAP)
        if _CLEAR_CHANGE * noise >= math.sqrt(cap) * abs(change):
            return int(cap) if noise else _FEWEST_RUNS
        return max(_FEWEST_RUNS, math.ceil((_CLEAR_CHANGE * noise / change) ** 2))


def estimate(values: Sequence[float]) -> Estimate:
    """Return the level of two or more independent values, which outliers hardly move."""
    # Few values say little of their own spread, so the error is widened much as Student's t would.
    widening = 1 + 2 / (len(values) - 1 - 2 * _outermost(values))
    return Estimate(_midmean(values), widening * _deviation(values) / math.sqrt(len(values)))


def _midmean(values: Sequence[float]) -> float:
    """Return the mean of the middle half."""
    dropped = (len(values) + 1) // 4
    return _mean(sorted(values)[dropped : len(values) - dropped])


def _deviation(values: Sequence[float]) -> float:
    """Return the winsorized standard deviation, scaled to stand for the plain one."""
    ordered, count, outer = sorted(values), len(values), _outermost(values)
    if ordered[outer] == ordered[-1 - outer]:
        outer = 0  # A number that is rounded coarsely has only outliers for noise.
    clipped = [min(max(value, ordered[outer]), ordered[-1 - outer]) for value in ordered]
    mean = _mean(clipped)
    return math.sqrt(sum((value - mean) ** 2 for value in clipped) / (count - 1)) / (1 - 2 * outer / count)


def _outermost(values: Sequence[float]) -> int:
    """Return how many values on each side may be outliers."""
    return (len(values) - 1) // 4


def _mean(values: Sequence[float]) -> float:
    """Return the mean. For equal values it has no rounding error, which would pass for noise."""
    return values[0] + sum(value - values[0] for value in values) / len(values)
