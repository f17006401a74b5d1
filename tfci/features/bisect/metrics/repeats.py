"""Choosing how often to measure a commit, from the noise and from what a run and a move cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfci.features.bisect.metrics.levels import Levels
from tfci.features.bisect.search import DEFAULT_CONFIDENCE, Costs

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
