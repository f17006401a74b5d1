"""The searches of one bisection: one for each failing test, or one for the whole job. They share probes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import WHOLE, Edit, Probe, Range, Sample, SearchState
from tfci.features.bisect.search.same_failure import FailureSearch

# Nobody vouches for a good end that was found by stepping back. A flaky test may pass there by luck, with
# its culprit in any of the steps still to come, so the chance of an error counts this many times.
_DOUBT_OF_A_GUESS = 10

Samples = tuple[tuple[str, Sample], ...]


@dataclass(frozen=True)
class PerTestSearch:
    """Works out the state of each search from the probes."""

    range_from: Callable[[str], Range]
    good_ends: Sequence[str]  # Newest first. If the first does not pass, the search steps back among them.
    bad: str
    method: Method

    def states(
        self, tests: Sequence[str], probes: Sequence[Probe], known_flaky: Collection[str] = ()
    ) -> dict[str, SearchState]:
        """Return each test's state. Tests that have behaved alike are worked out once."""
        found: dict[tuple[Samples, bool], SearchState] = {}
        states = {}
        edits = {probe.commit: probe.edit for probe in probes if probe.edit}
        for test in tests or [WHOLE]:
            samples = tuple((probe.commit, sample) for probe in probes if (sample := probe.sample(test)))
            key = (samples, self.method.flaky or test in known_flaky)
            if key not in found:
                found[key] = self._state(*key, edits)
            states[test] = found[key]
        return states

    def _state(self, samples: Samples, flaky: bool, edits: Mapping[str, Edit]) -> SearchState:
        """Search from the first good end that passes, at 1, 2, 4 and so on steps back."""

        def search_from(index: int) -> SearchState:
            commits, method = self.range_from(self.good_ends[index]), replace(self.method, flaky=flaky)
            if index == len(self.good_ends) - 1:
                return FailureSearch(commits, samples, method, edits).state()
            strict = replace(method, confidence=1 - (1 - method.confidence) / _DOUBT_OF_A_GUESS)
            state = FailureSearch(commits, samples, strict, edits).state()
            if state.confidence is None:
                return state
            return replace(state, confidence=max(0.0, 1 - (1 - state.confidence) * _DOUBT_OF_A_GUESS))

        count = len(self.good_ends)
        if count == 1:
            return search_from(0)
        failing, untestable = -1, None
        for index in steps_back(count):
            state = search_from(index)
            if not self._may_be_older(state, samples, self.good_ends[index]):
                return state
            if state.problem != "end-skipped":
                failing, untestable = index, None
            elif untestable is None:
                untestable = index
        # The last steps may have gone past the commits that can be tested.
        while untestable is not None and untestable - failing > 1:
            state = search_from(middle := (failing + untestable) // 2)
            if not self._may_be_older(state, samples, self.good_ends[middle]):
                return state
            if state.problem == "end-skipped":
                untestable = middle
            else:
                failing = middle
        return search_from(max(failing, 0))

    def _may_be_older(self, state: SearchState, samples: Samples, good: str) -> bool:
        """Return whether a search's good end is not good."""
        if state.next_commit:
            # Proving that would take many runs, and going too far back costs only a probe or two.
            return state.flaky and _failure_rate(samples, good) > _failure_rate(samples, self.bad) / 2 > 0
        if state.problem == "end-skipped":
            return any(commit == self.bad and sample.outcome in ("bad", "hang") for commit, sample in samples)
        return state.verdict == "no-culprit" and state.problem != "bad-end-passes"


def steps_back(count: int) -> list[int]:
    """Return which of some good ends to try: those 1, 2, 4 and so on commits back, and the oldest."""
    doubling = [(1 << power) - 1 for power in range(count.bit_length())]
    return list(dict.fromkeys([*doubling, count - 1]))


def _failure_rate(samples: Samples, commit: str) -> float:
    """Return the share of a commit's runs that failed, or 0 until two have."""
    own = [sample for at, sample in samples if at == commit and sample.outcome in ("good", "bad")]
    failures = sum(sample.runs - sample.passes for sample in own if sample.outcome == "bad")
    return failures / sum(sample.runs for sample in own) if failures > 1 else 0.0


def next_search(states: Collection[SearchState]) -> SearchState | None:
    """Return the search that chooses the next probe. Steady ones go first, since they are soon done."""
    return min((state for state in states if state.next_commit), key=lambda state: state.flaky, default=None)


def probe_of_failures(probes: Sequence[Probe], bad: str) -> Probe | None:
    """Return the probe that showed which tests fail at the bad end, if one has."""
    for probe in probes:
        has_failure = any(sample.outcome == "bad" for sample in probe.tests.values())
        if probe.commit == bad and not probe.is_narrowed and has_failure:
            return probe
    return None
