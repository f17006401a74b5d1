"""Searching a line of commits for the steps of a number, and confirming each with fresh measurements."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from tfci.features.bisect.metric.visits import NoNumber, Visits, estimate
from tfci.features.bisect.search import binary
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import Estimate, MetricStep, SearchOutcome, weights_for

# A change of this many standard errors is worth following. Only a confirmation names a commit.
_Z = 3
# The share of the whole change that a step must explain. It takes more to stand out of noise, or of
# the few commits of a short range.
_LEAST_SHARE, _LEAST_NOISY_SHARE, _LEAST_SHARE_OF_FEW = 0.1, 0.2, 0.3
# A change is slow only if no commit can hold this share of it.
_SHARE_OF_NO_STEP = 0.4
# The ends are alike only if they cannot differ by this share of their value.
_NEGLIGIBLE = 0.05
# The rounds that any comparison gets, that show two ends to be alike, and the most for ends and for a cut.
_FEWEST_ROUNDS, _ROUNDS_IF_ALIKE, _MOST_ROUNDS_AT_ENDS, _MOST_ROUNDS_AT_CUT = 3, 6, 24, 8
# A cut has had enough rounds when the change that it divides is this many times their error.
_CLEAR_CHANGE = 5
# After this many careful passes over a line, or visits in rounds, the noise has won.
_CAREFUL_PASSES, _MOST_VISITS = 2, 280
# How often a real step may win a round of its confirmation, and the odds at which that is given up.
_WIN_RATES, _HOPELESS_ODDS = (0.75, 0.9, 1.0), 0.05


class _Gap(NamedTuple):
    """Two positions on a line, and the change between them."""

    left: int
    right: int
    change: Estimate


@dataclass(frozen=True)
class Finding:
    """What one pass over a line has shown."""

    whole: Estimate  # The change from one end to the other.
    ends_differ: bool
    steps: Sequence[MetricStep]  # Oldest first.
    unseen: float  # The largest change that may have gone unnamed.
    is_rest_slow: bool  # The change that is in no step is known to be spread over many commits.
    is_settled: bool  # Another pass would add nothing.


class LineSearch:
    """Searches lines in passes, and remembers the steps that it has confirmed.

    A quick pass visits each commit once, which is enough on a steady machine. A careful one compares only
    values of the same round.
    """

    def __init__(self, visits: Visits, method: Method, spare: Sequence[str]) -> None:
        """`spare` are commits for a detour, if only two have been measured."""
        self.steps: dict[tuple[str, str], MetricStep] = {}  # By their two commits.
        self.suspects: Sequence[str] = ()  # The commits that the latest visit was to narrow.
        self._visits, self._method, self._spare = visits, method, spare
        self._confirmations = 0

    @property
    def visits_to_confirm(self) -> float:
        """About how many visits a confirmation takes, if the step wins every round."""
        return 0.0 if self._visits.is_exact else 2 * math.log2(4 / (1 - self._method.confidence))

    def passes(self) -> Iterator[bool]:
        """Yield whether each pass that a line may get is careful."""
        yield False
        for _ in range(_CAREFUL_PASSES):
            if not self._visits.is_exact and self._visits.count < _MOST_VISITS:
                yield True

    def search(
        self, line: Sequence[str], *, careful: bool, least: float = 0.0, brief: bool = False
    ) -> Finding:
        """Make one pass.

        `least` is the smallest step to name, if the line is not to decide that. With `brief`, ends that look
        alike get only a few rounds.
        """
        self.suspects = line[1:]
        if careful:
            whole, level = self._compare_ends(line, brief=brief)
        else:
            new, old = self._visits.first(line[-1]), self._visits.first(line[0])
            whole, level = new.minus(old), old.value
        if not _is_clear(whole):
            unseen = _at_most(whole) if careful or self._visits.is_exact else math.inf
            return Finding(
                whole, False, self._steps_on(line), unseen, False, unseen <= _NEGLIGIBLE * abs(level)
            )

        least = least or least_step(whole, len(line) - 1)
        rests = [gap.change for gap in self._narrow(line, whole, least, careful=careful)]
        steps = self._steps_on(line)
        # If the parts do not add up to the whole, the noise has swallowed some of it.
        lost = whole.value - sum(one.value for one in rests) - sum(step.change.value for step in steps)
        unseen = max([abs(lost), *map(_at_most, rests)]) if careful or not whole.error else math.inf
        rest = self._less_steps(line, whole).value
        is_slow = self._visits.is_exact or unseen <= max(abs(least), _SHARE_OF_NO_STEP * abs(rest))
        return Finding(whole, True, steps, unseen, is_slow, is_slow or self._is_explained(line, whole, least))

    def _compare_ends(self, line: Sequence[str], *, brief: bool) -> tuple[Estimate, float]:
        """Return the change between the ends, and the value at the older one."""
        changes: list[float] = []
        while True:
            old, new = self._visits.round((line[0], line[-1]))
            changes.append(new - old)
            if len(changes) < _FEWEST_ROUNDS:
                continue
            whole = estimate(changes)
            is_alike = len(changes) >= _ROUNDS_IF_ALIKE and _at_most(whole) <= _NEGLIGIBLE * abs(old)
            is_precise = abs(whole.value) > _CLEAR_CHANGE * whole.error
            has_no_lead = brief and abs(whole.value) <= whole.error
            if is_alike or is_precise or has_no_lead or len(changes) >= _MOST_ROUNDS_AT_ENDS:
                return whole, old

    def _narrow(self, line: Sequence[str], whole: Estimate, least: float, *, careful: bool) -> list[_Gap]:
        """Cut the gap with the largest change until it is a step or too small. Return the other gaps."""
        relevant = [at for at, commit in enumerate(line) if commit in self._method.relevant]
        weights = weights_for(len(line) - 1, relevant)
        gaps, rests = [_Gap(0, len(line) - 1, self._less_steps(line, whole))], []
        while gaps and not (careful and self._visits.count >= _MOST_VISITS):
            gap = max(gaps, key=lambda gap: gap.change.value / least)
            gaps.remove(gap)
            part = line[gap.left : gap.right + 1]
            self.suspects = part[1:]
            is_stray = not _is_clear(gap.change) and self._is_explained(line, whole, least)
            if gap.change.value / least < 1 or is_stray or (part[0], part[-1]) in self.steps:
                rests.append(gap)
            elif cut := self._cut(part, weights[gap.left : gap.right + 1]):
                gaps += self._split(line, gap, gap.left + cut, careful=careful)
            elif change := self._confirm(part, gap.change, least):
                rests.append(gap._replace(change=change))
                if not careful:  # The machine is not steady.
                    break
        return rests + gaps

    def _cut(self, part: Sequence[str], weights: Sequence[float]) -> int | None:
        """Return the position at which the binary search would divide some commits, if one can be tested."""
        evidence = [(0, SearchOutcome.GOOD), (len(part) - 1, SearchOutcome.BAD)]
        evidence += [(at, SearchOutcome.SKIP) for at, one in enumerate(part) if one in self._visits.skipped]
        return binary.advise(weights, evidence, confirm=False).probe

    def _split(self, line: Sequence[str], gap: _Gap, cut: int, *, careful: bool) -> list[_Gap]:
        """Return the two halves of a gap, or the gap itself if the commit at the cut gives no number."""
        commits = (line[gap.left], line[cut], line[gap.right])
        try:
            older, newer = self._changes_across(commits, gap.change.value, careful=careful)
        except NoNumber:
            if line[cut] not in self._visits.skipped:
                raise
            return [gap]
        return [
            _Gap(gap.left, cut, self._less_steps(line[gap.left : cut + 1], older)),
            _Gap(cut, gap.right, self._less_steps(line[cut : gap.right + 1], newer)),
        ]

    def _changes_across(
        self, commits: Sequence[str], change: float, *, careful: bool
    ) -> tuple[Estimate, Estimate]:
        """Return the change from the first of three commits to the second, and from that to the third."""
        if not careful:
            old, middle, new = (self._visits.first(commit, change) for commit in commits)
            return middle.minus(old), new.minus(middle)
        rounds = [self._visits.round(commits, change) for _ in range(_FEWEST_ROUNDS)]
        while True:
            older = estimate([middle - old for old, middle, _ in rounds])
            newer = estimate([new - middle for _, middle, new in rounds])
            is_precise = _CLEAR_CHANGE * max(older.error, newer.error) <= abs(change)
            if is_precise or _is_clear(older.minus(newer)) or len(rounds) >= _MOST_ROUNDS_AT_CUT:
                return older, newer
            rounds.append(self._visits.round(commits, change))

    def _confirm(self, part: Sequence[str], change: Estimate, least: float) -> Estimate | None:
        """Keep the step across some commits if fresh rounds show it. If not, return their change.

        This is a sequential sign test. Where the two are alike, the random order lets the newer one win at
        most half the rounds. Then the odds reach N in no more than one of N tests, however long it runs.
        """
        pair = (part[0], part[-1])
        if self._visits.is_exact:
            before, after = map(self._visits.first, pair)
            self.steps[pair] = MetricStep(*pair, before, after, part[1:], None)
            return None
        # The tests get 1/2, 1/6, 1/12 and so on of the doubt that is allowed, which adds up to all of it.
        self._confirmations += 1
        needed = self._confirmations * (self._confirmations + 1) / (1 - self._method.confidence)
        rounds: list[list[float]] = []
        odds = 1.0
        while len(rounds) < _FEWEST_ROUNDS or (
            _HOPELESS_ODDS < odds < needed and len(rounds) < 5 * math.log2(needed)
        ):
            rounds.append(self._visits.round(pair, change.value, self._detour(pair)))
            wins = sum((new - old) / least > 0.5 for old, new in rounds)
            odds = fmean((2 * rate) ** wins * (2 - 2 * rate) ** (len(rounds) - wins) for rate in _WIN_RATES)
        change = estimate([new - old for old, new in rounds])
        if odds < needed or change.value / least < 1:
            return change
        before, after = (estimate(values) for values in zip(*rounds, strict=True))
        self.steps[pair] = MetricStep(*pair, before, after, part[1:], self._method.confidence)
        return None

    def _detour(self, pair: Sequence[str]) -> str:
        """Return the third commit that some rounds visit between a pair, if there is one.

        In any order, a pair's builds take turns. A load that comes back every second build would always
        fall on the same one.
        """
        others = [*reversed(self._visits.measured()), *self._spare]
        return next((one for one in others if one not in pair and one not in self._visits.skipped), "")

    def _steps_on(self, line: Sequence[str]) -> list[MetricStep]:
        own = [step for step in self.steps.values() if step.old in line and step.new in line]
        return sorted(own, key=lambda step: line.index(step.new))

    def _less_steps(self, line: Sequence[str], change: Estimate) -> Estimate:
        """Return what is left of the change along a line, without its confirmed steps."""
        for step in self._steps_on(line):
            change = change.minus(step.change)
        return change

    def _is_explained(self, line: Sequence[str], whole: Estimate, least: float) -> bool:
        rest = self._less_steps(line, whole)
        return bool(self._steps_on(line)) and abs(rest.value) < max(abs(least), rest.margin)


def least_step(whole: Estimate, commits: int) -> float:
    """Return the smallest step that is worth naming, with the sign of the whole change."""
    share = _LEAST_NOISY_SHARE if whole.error else _LEAST_SHARE
    twice_the_mean = 2 / commits
    return whole.value * min(max(share, twice_the_mean), _LEAST_SHARE_OF_FEW) or whole.value


def _is_clear(change: Estimate) -> bool:
    return abs(change.value) > _Z * change.error


def _at_most(change: Estimate) -> float:
    return abs(change.value) + _Z * change.error
