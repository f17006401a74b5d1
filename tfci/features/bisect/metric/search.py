"""The search of a metric: between which ends, into which merges, and with what verdict."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfci.features.bisect.metric.levels import ENOUGH_REVISITS, Levels, RepeatedMeasurements
from tfci.features.bisect.metric.line import LineProgress, LineSearch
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

# A commit that has given a number is given up only after this many probes in a row give none.
_TRIES = 3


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
        if self.bad in self._skipped:
            return self._end_skipped("bad", self.bad)
        state = None
        for index in steps_back(len(self.good_ends)):
            if self.good_ends[index] not in self._skipped:
                state = self._state_from(self.good_ends[index])
                if state.verdict != "no-culprit" or (state.measurements and state.measurements.is_gradual):
                    break
        return state or self._end_skipped("good", self.good_ends[0])

    @cached_property
    def _readings(self) -> list[tuple[str, Sequence[float]]]:
        """Each probe's commit and numbers. A failed run's number counts only if an end gives such ones."""
        ends = {self.bad, self.good_ends[0]} if self.method.is_good_end_given else {self.bad}
        failures_count = any(probe.failed_values for probe in self.probes if probe.commit in ends)
        return [
            (probe.commit, (*probe.values, *(probe.failed_values if failures_count else ())))
            for probe in self.probes
        ]

    @cached_property
    def _skipped(self) -> set[str]:
        counts = defaultdict(list)
        for commit, values in self._readings:
            counts[commit].append(len(values))
        return {commit for commit, own in counts.items() if not any(own[-_TRIES:])}

    @cached_property
    def _repeats(self) -> RepeatedMeasurements:
        usable = [(commit, values) for commit, values in self._readings if values]
        levels = Levels(reading for reading in usable if reading[0] not in self._skipped)
        return RepeatedMeasurements(levels, self.method.costs, self.method.confidence, self.single_runs)

    def _line_search(self, line: Sequence[str]) -> LineSearch:
        return LineSearch(line, self._skipped, self.method, self._repeats)

    def _state_from(self, good: str) -> SearchState:
        commits = self.range_from(good)
        search = self._line_search(commits.line)
        progress = search.progress()
        if progress.steps and not progress.probe:
            progress = self._into_merges(commits, progress.steps, search.least_step, depth=0)

        by_commit = self._repeats.levels.by_commit
        found = Measurements(by_commit, steps=progress.steps)
        if good in by_commit and self.bad in by_commit:
            found = replace(found, whole=search.whole)
        if not (progress.probe or progress.steps):
            resolution = None if search.ends_differ else search.resolution
            found = replace(found, is_gradual=search.ends_differ, resolution=resolution)
        if not self._repeats.levels.is_exact:
            revisits = (self._repeats.levels.revisits_to((step.old, step.new)) for step in progress.steps)
            found = replace(found, may_be_drift=any(count < ENOUGH_REVISITS for count in revisits))
        return _to_state(commits.line, progress, found)

    def _into_merges(
        self, commits: Range, steps: Sequence[MetricStep], least: float, depth: int
    ) -> LineProgress:
        """Replace each step that is a merge by the steps of its branches, if those explain most of it."""
        found: list[MetricStep] = []
        for step in steps:
            brought_in = commits.between(step.new, (step.old,))
            if len(step.candidates) > 1:
                found.append(replace(step, candidates=brought_in))
                continue
            inner: dict[str, MetricStep] = {}
            for line in self._branches(commits, step, depth + 1):
                progress = self._line_search(line).progress(least)
                if not progress.probe:
                    progress = self._into_merges(commits, progress.steps, least, depth + 1)
                if progress.probe:
                    return replace(progress, steps=found)
                # A branch may have taken in a step that the merge's parent had already.
                inner |= {one.new: one for one in progress.steps if one.new in brought_in}
            named = [one for one in inner.values() if len(one.candidates) == 1]
            is_explained = sum(one.change.value for one in named) / step.change.value > 0.5
            found += named if is_explained else [step]
        return LineProgress(found)

    def _branches(self, commits: Range, merge: MetricStep, depth: int) -> Iterator[Sequence[str]]:
        """Yield a line for each branch that a commit merged, if both its ends can be measured."""
        for tip in commits.parents(merge.new):
            if tip == merge.old:
                continue
            lines = commits.lines_to(tip, (merge.old,), longest=depth >= DEEP_NESTING)
            usable = [line for line in lines if len(line) > 1 and not self._skipped & {line[0], line[-1]}]
            yield from usable[:1]

    def _end_skipped(self, end: str, commit: str) -> SearchState:
        probe = next(probe for probe in reversed(self.probes) if probe.commit == commit)
        message = f"The {end} end, {short(commit)}, gives no number: {probe.reason}."
        if probe.error:
            message += f" Its output ends with:\n{probe.error}"
        found = Measurements(self._repeats.levels.by_commit)
        state = _to_state(self.range_from(self.good_ends[0]).line, LineProgress(), found)
        return replace(state, verdict="undecided", problem="end-skipped", message=message)


def _to_state(line: Sequence[str], progress: LineProgress, found: Measurements) -> SearchState:
    hidden = [step for step in progress.steps if len(step.candidates) > 1]
    verdict: BisectVerdict
    if progress.probe:
        verdict, candidates = "undecided", progress.suspects
    elif hidden:
        verdict, candidates = "ambiguous", hidden[0].candidates
    elif progress.steps:
        verdict, candidates = "culprit", progress.steps[0].candidates
    else:
        verdict, candidates = "no-culprit", ()
    suspects = set(candidates)
    confidences = [step.confidence for step in progress.steps if step.confidence is not None]
    return SearchState(
        line=line,
        chances=[1 / len(suspects) if commit in suspects else 0.0 for commit in line],
        candidates=candidates,
        next_commit=progress.probe.commit if progress.probe else None,
        probes_left=math.log2(len(suspects)) + 1 if progress.probe else 0.0,
        verdict=verdict,
        confidence=math.prod(confidences) if confidences and not progress.probe else None,
        flaky=False,
        next_runs=progress.probe.runs if progress.probe else 1,
        measurements=found,
    )
