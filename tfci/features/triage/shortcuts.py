"""Excusing a failure by the history alone, with no build of the base. These rules never blame."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tfci.features.triage import sampling
from tfci.features.triage.evidence import FailureFacts
from tfci.features.triage.verdicts import EXCUSED, judge
from tfci.record import TestRuns

# How often a test that still flakes would pass as many runs in a row, for it to count as mended.
_MENDED = 0.001
_ONE_PASS = TestRuns("passed", 1)


@dataclass(frozen=True)
class Precedent:
    """What the job's own runs have seen of a target on the base's branch, with the red run's inputs."""

    last: TestRuns  # At the nearest commit that has a run of the whole job.
    is_at_base: bool  # That commit is the base itself, and the run is recent.
    flakes: TestRuns  # All its runs at the base and its ancestors, apart from those of a steady failure.
    has_flaked: bool = False  # Also in a run whose symptoms are not known.
    passes_since_flake: int = 0

    @property
    def is_flaky(self) -> bool:
        """Whether it has flaked, and may still do so."""
        rate = self.flakes.failed_runs / (self.flakes.runs or 1)
        return self.has_flaked and (1 - rate) ** self.passes_since_flake > _MENDED


def excuse(facts: FailureFacts, precedent: Precedent, is_reached: Callable[[], bool]) -> FailureFacts | None:
    """Return the facts with the history in the base's place, if that is enough to excuse the failure.

    `is_reached` says whether the change may have touched the target. It is slow, and so is asked last.
    """
    if precedent.is_flaky and judge(known := _against(facts, precedent.flakes)).verdict == "flaky":
        return known
    known = _against(facts, precedent.last)
    verdict = judge(known).verdict
    if verdict not in EXCUSED or (verdict != "flaky" and 0 < facts.here.runs < sampling.FEW_RUNS):
        return None
    if precedent.is_at_base and (verdict == "flaky" or _is_steady(known, precedent)):
        return known
    # A few failures may be those of a flake, which the change has made certain. One at an ancestor may
    # have been mended since, and the change has brought it back.
    return None if is_reached() else known


def awaits_pass(facts: FailureFacts, precedent: Precedent) -> bool:
    """Return whether a pass in the next run would excuse a known flake."""
    if not (precedent.is_flaky and facts.here.always_fails and facts.here.runs < sampling.MANY_RUNS):
        return False
    hoped = replace(facts, here=facts.here.plus(_ONE_PASS))
    return judge(_against(hoped, precedent.flakes)).verdict == "flaky"


def _against(facts: FailureFacts, base: TestRuns) -> FailureFacts:
    return replace(facts, base=base, is_base_reused=True)


def _is_steady(known: FailureFacts, precedent: Precedent) -> bool:
    if known.base.status == "unbuilt":
        return True
    return not (precedent.is_flaky or sampling.needs_run(known, "base", has_time=False))
