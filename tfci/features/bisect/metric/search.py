"""The search of a metric: between which ends, into which merges, and with what verdict.

It is written as if it measured commits itself, and is run again from its start for each probe. Its path
depends only on the numbers that it has read, so it takes the same one until the journal ends.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfci.features.bisect.metric.line import Finding, LineSearch, least_step
from tfci.features.bisect.metric.visits import NoNumber, ProbeNeeded, Visits
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import (
    DEEP_NESTING,
    BisectVerdict,
    Measurements,
    MetricStep,
    Probe,
    Range,
    SearchState,
    short,
)
from tfci.features.bisect.search.per_test import steps_back

_NOISE = "Noise may hide a jump, so no commit is named. Try a quieter machine, or a longer benchmark."


@dataclass(frozen=True)
class MetricSearch:
    """Works out the state of a metric's search from the probes."""

    range_from: Callable[[str], Range]
    good_ends: Sequence[str]  # Newest first. If the first is like the bad end, the search steps back.
    bad: str
    method: Method
    single_runs: bool
    probes: Sequence[Probe]

    def state(self) -> SearchState:
        return Replay(self, Visits(self._readings(), self.method.costs, is_exact=self.single_runs)).state()

    def _readings(self) -> list[tuple[str, Sequence[float]]]:
        """Return each probe's commit and numbers. A failed run's number counts only if an end gives such."""
        ends = {self.bad, self.good_ends[0]} if self.method.is_good_end_given else {self.bad}
        failures_count = any(probe.failed_values for probe in self.probes if probe.commit in ends)
        return [
            (probe.commit, (*probe.values, *(probe.failed_values if failures_count else ())))
            for probe in self.probes
        ]


class Replay:
    """One run of a search, as far as its visits go."""

    def __init__(self, search: MetricSearch, visits: Visits) -> None:
        self._search, self._visits = search, visits
        self._lines = LineSearch(visits, search.method, spare=search.good_ends[1:2])
        self._commits = search.range_from(search.good_ends[0])
        self._is_merge_blurred = False

    def state(self) -> SearchState:
        try:
            while True:
                # If a commit that the search rests on gives no number, it starts over without that one.
                with suppress(NoNumber):
                    return self._verdict()
        except ProbeNeeded as probe:
            suspects, steps = self._lines.suspects, self._lines.steps.values()
            # A merge is named only when its branches have been searched.
            named = [step for step in steps if len(self._commits.parents(step.new)) == 1]
            state = self._state("undecided", suspects, self._measurements(named))
            left = math.log2(len(suspects)) + 1 + self._lines.visits_to_confirm
            return replace(state, next_commit=probe.commit, next_runs=probe.runs, probes_left=left)

    def _verdict(self) -> SearchState:
        search, skipped = self._search, self._visits.skipped
        ends = [search.good_ends[index] for index in steps_back(len(search.good_ends))]
        if search.bad in skipped:
            return self._end_skipped("bad", search.bad)
        if skipped.issuperset(ends):
            return self._end_skipped("good", ends[0])

        main = self._search_main_line([end for end in ends if end not in skipped])
        least = least_step(main.whole, len(self._commits.line) - 1)
        steps = self._into_merges(main.steps, least, depth=0)
        found = replace(self._measurements(steps), is_gradual=main.is_rest_slow)
        if not (steps or main.ends_differ):
            found = replace(found, resolution=main.unseen)

        hidden = [step for step in steps if len(step.candidates) > 1]
        if self._is_merge_blurred or not (steps or main.is_settled):
            suspects = hidden[0].candidates if hidden else self._commits.line[1:]
            return replace(self._state("undecided", suspects, found), message=_NOISE)
        if not steps:
            return self._state("no-culprit", (), found)
        state = self._state("ambiguous" if hidden else "culprit", (hidden or steps)[0].candidates, found)
        return replace(state, confidence=steps[0].confidence)

    def _search_main_line(self, ends: Sequence[str]) -> Finding:
        """Search from the first good end that differs from the bad one."""
        for careful in self._lines.passes():
            for good in ends:
                self._commits = self._search.range_from(good)
                found = self._lines.search(self._commits.line, careful=careful, brief=good != ends[-1])
                if found.ends_differ:
                    break
            if found.is_settled:
                break
            if found.steps or not found.ends_differ:
                ends = [good]
        return found

    def _into_merges(self, steps: Sequence[MetricStep], least: float, depth: int) -> list[MetricStep]:
        """Replace each step that is a merge by the steps of its branches, if those explain most of it."""
        found: list[MetricStep] = []
        for step in steps:
            brought_in = self._commits.between(step.new, (step.old,))
            if len(step.candidates) > 1:
                found.append(replace(step, candidates=brought_in))
                continue
            branches = [self._search_branch(line, least) for line in self._branches(step, depth + 1)]
            inner = self._into_merges([one for branch in branches for one in branch.steps], least, depth + 1)
            # A branch may have taken in a step that the merge's parent had already.
            named = {one.new: one for one in inner if one.new in brought_in and len(one.candidates) == 1}
            explained = sum(one.change.value for one in named.values())
            unseen = max((branch.unseen for branch in branches if not branch.steps), default=0.0)
            if step.change.value and explained / step.change.value > 0.5:
                found += named.values()
            elif not self._visits.is_exact and unseen > abs(step.change.value) / 2:
                self._is_merge_blurred = True
                found.append(replace(step, candidates=brought_in))
            else:
                found.append(step)
        return found

    def _search_branch(self, line: Sequence[str], least: float) -> Finding:
        for careful in self._lines.passes():
            found = self._lines.search(line, careful=careful, least=least)
            if found.is_settled:
                break
        return found

    def _branches(self, merge: MetricStep, depth: int) -> Iterator[Sequence[str]]:
        """Yield a line for each branch that a commit merged, if both its ends can be measured."""
        skipped = self._visits.skipped
        for tip in self._commits.parents(merge.new):
            if tip == merge.old:
                continue
            lines = self._commits.lines_to(tip, (merge.old,), longest=depth >= DEEP_NESTING)
            yield from [line for line in lines if len(line) > 1 and not skipped & {line[0], line[-1]}][:1]

    def _end_skipped(self, end: str, commit: str) -> SearchState:
        probe = next(probe for probe in reversed(self._search.probes) if probe.commit == commit)
        message = f"The {end} end, {short(commit)}, gives no number: {probe.reason}."
        if probe.error:
            message += f" Its output ends with:\n{probe.error}"
        state = self._state("undecided", (), Measurements(self._visits.levels()))
        return replace(state, problem="end-skipped", message=message)

    def _measurements(self, steps: Sequence[MetricStep]) -> Measurements:
        levels = self._visits.levels()
        old, new = levels.get(self._commits.line[0]), levels.get(self._search.bad)
        return Measurements(levels, new.minus(old) if old and new else None, steps)

    def _state(self, verdict: BisectVerdict, candidates: Sequence[str], found: Measurements) -> SearchState:
        line, suspects = self._commits.line, set(candidates)
        return SearchState(
            line=line,
            chances=[1 / len(suspects) if commit in suspects else 0.0 for commit in line],
            candidates=candidates,
            next_commit=None,
            probes_left=0.0,
            verdict=verdict,
            confidence=None,
            flaky=False,
            measurements=found,
        )
