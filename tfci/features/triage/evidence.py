"""What is known of a failure: its runs here and at the base, and how their symptoms compare."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from tfci.diagnostics import comparison, symptoms
from tfci.diagnostics.comparison import Failures
from tfci.record import NO_RESULT, TestRuns


@dataclass(frozen=True)
class Sighting:
    """One symptom that the change has shown, and how often each side's runs showed it."""

    symptom: str
    here: int  # Without the red run, which was picked because it failed.
    base: int
    is_known: bool  # The base or one of its ancestors has shown it.


@dataclass(frozen=True)
class FailureFacts:
    """All that is known of one failure."""

    here: TestRuns
    base: TestRuns
    in_red_run: Collection[str] = ()  # Its symptoms there.
    earlier_flakes: TestRuns = NO_RESULT  # In the history, at the base and its ancestors.
    is_base_reused: bool = False  # All of `base` is from the history.
    has_ancestors: bool = False  # Some of it is from the base's ancestors.
    is_same_code: bool = True  # The tree is as the red run had it.
    doubt: str = ""  # Why the two sides cannot be compared, if they cannot.

    @cached_property
    def sightings(self) -> list[Sighting]:
        """Each way in which it has failed with the change."""
        here, base, earlier = self.here, self.base, self.earlier_flakes
        ours = Failures(here.symptoms + Counter(list(self.in_red_run)), here.failures + bool(self.in_red_run))
        theirs = Failures(base.symptoms + earlier.symptoms, base.failures + earlier.failures)
        has_cases = any(symptoms.kind_of(one) == "case" for one in ours.symptoms)
        found = []
        for wordings, their_wordings in comparison.match(ours, theirs):
            kind, seen = symptoms.kind_of(wordings[0]), sum(ours.symptoms[one] for one in wordings)
            # Beside failed cases, a line that comes and goes is chatter, unless it keeps coming only here.
            is_chatter = has_cases and kind == "output" and seen < ours.runs and (their_wordings or seen == 1)
            if is_chatter or kind == "exit":
                continue
            count, base_count = _count(here, wordings), _count(base, their_wordings)
            found.append(Sighting(wordings[0], count, base_count, is_known=bool(their_wordings)))
        return found

    @property
    def other_exit_codes(self) -> list[str]:
        """Those that only the change has given. If the base's are not known, it is taken to have given 1."""
        here, there = _exit_codes(self.here), _exit_codes(self.base) | _exit_codes(self.earlier_flakes)
        # Without a report of its own, a test has its exit code among its other symptoms.
        has_cases = any(symptoms.kind_of(one) == "case" for one in self.here.symptoms)
        return sorted(here - (there or {"1"})) if has_cases else []

    def chance_of_rise(self, sighting: Sighting | None = None) -> float:
        """Return how often equal rates would differ as much: those of all failures, or of one symptom."""
        failed, failed_before = self.here.failed_runs, self.base.failed_runs
        if sighting:  # One run may show it many times.
            failed, failed_before = min(failed, sighting.here), min(failed_before, sighting.base)
        return _fisher(failed, self.here.runs, failed_before, self.base.runs)

    @cached_property
    def least_chance(self) -> float:
        """The least of those chances."""
        return min(map(self.chance_of_rise, (None, *self.sightings)))


def _exit_codes(evidence: TestRuns) -> set[str]:
    return {symptoms.subject_of(one) for one in evidence.symptoms if symptoms.kind_of(one) == "exit"}


def _count(evidence: TestRuns, wordings: Collection[str]) -> int:
    return sum(evidence.symptoms[one] for one in wordings)


def _fisher(failed: int, runs: int, failed_before: int, runs_before: int) -> float:
    """Return the p-value of Fisher's exact test, one-sided."""
    failures, total = failed + failed_before, runs + runs_before
    # This way round the numbers stay small, however many runs a history has.
    ways = sum(
        math.comb(failures, count) * math.comb(total - failures, runs - count)
        for count in range(failed, min(runs, failures) + 1)
    )
    return ways / math.comb(total, runs)
