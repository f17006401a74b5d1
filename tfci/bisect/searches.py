"""The searches of one bisection: one for each failing test, or one for the whole job. They share probes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from tfci.bisect.commit_range import CommitRange
from tfci.bisect.line_search import Method
from tfci.bisect.result import WHOLE, Probe, Sample, SearchState
from tfci.bisect.strategy import Strategy

Samples = tuple[tuple[str, Sample], ...]


@dataclass(frozen=True)
class Searches:
    """Works out the state of each search from the probes."""

    range_from: Callable[[str], CommitRange]
    good_ends: Sequence[str]  # Newest first. If the first does not pass, the search steps back among them.
    bad: str
    method: Method

    def states(
        self, tests: Sequence[str], probes: Sequence[Probe], known_flaky: Collection[str] = ()
    ) -> dict[str, SearchState]:
        """Return each test's state. Tests that have behaved alike are worked out once."""
        found: dict[tuple[Samples, bool], SearchState] = {}
        states = {}
        for test in tests or [WHOLE]:
            samples = tuple((probe.commit, sample) for probe in probes if (sample := probe.sample(test)))
            key = (samples, self.method.flaky or test in known_flaky)
            if key not in found:
                found[key] = self._state(*key)
            states[test] = found[key]
        return states

    def _state(self, samples: Samples, flaky: bool) -> SearchState:
        """Search from the first good end that passes, at 1, 2, 4 and so on steps back."""

        def search_from(index: int) -> SearchState:
            commits = self.range_from(self.good_ends[index])
            return Strategy(commits, samples, replace(self.method, flaky=flaky)).state()

        count = len(self.good_ends)
        doubling = [(1 << power) - 1 for power in range(count.bit_length())]
        failing, untestable = -1, None
        for index in dict.fromkeys([*doubling, count - 1]):
            state = search_from(index)
            if not self._may_be_older(state, samples):
                return state
            if state.problem != "end-skipped":
                failing, untestable = index, None
            elif untestable is None:
                untestable = index
        # The last steps may have gone past the commits that can be tested.
        while untestable is not None and untestable - failing > 1:
            state = search_from(middle := (failing + untestable) // 2)
            if not self._may_be_older(state, samples):
                break
            if state.problem == "end-skipped":
                untestable = middle
            else:
                failing = middle
        return state

    def _may_be_older(self, state: SearchState, samples: Samples) -> bool:
        """Return whether a search ended because its good end is not good."""
        if state.next_commit:
            return False
        if state.problem == "end-skipped":
            return any(commit == self.bad and sample.outcome in ("bad", "hang") for commit, sample in samples)
        return state.verdict == "no-culprit" and state.problem != "bad-end-passes"


def next_search(states: Collection[SearchState]) -> SearchState | None:
    """Return the search that chooses the next probe. Steady ones go first, since they are soon done."""
    return min((state for state in states if state.next_commit), key=lambda state: state.flaky, default=None)


def failing_tests(probes: Sequence[Probe], bad: str) -> Probe | None:
    """Return the probe that showed which tests fail at the bad end, if one has."""
    for probe in probes:
        has_failure = any(sample.outcome == "bad" for sample in probe.tests.values())
        if probe.commit == bad and not probe.is_narrowed and has_failure:
            return probe
    return None
