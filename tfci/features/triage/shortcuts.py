"""Excusing a failure by the history alone, with no build of the base. These rules never blame."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tfci.features.triage import sampling
from tfci.features.triage.evidence import FailureFacts
from tfci.features.triage.verdicts import judge
from tfci.record import TestRuns

# How often a test that still flakes would pass as many runs in a row, for it to count as mended.
_MENDED = 0.01


@dataclass(frozen=True)
class Precedent:
    """What the job's own runs have seen of a target on the base's branch, with the red run's inputs."""

    at_base: TestRuns  # Lately. A failure at an ancestor may have been mended since.
    flakes: TestRuns  # All its runs at the base and its ancestors, apart from those of a steady failure.
    has_flaked: bool = False  # Also in a run whose symptoms are not known.
    passes_since_flake: int = 0
    failed_builds: int = 0  # At the base, if none there has succeeded.

    @property
    def is_flaky(self) -> bool:
        """Whether it has flaked, and may still do so."""
        failed, runs = self.flakes.failed_runs, self.flakes.runs
        if not failed:
            return self.has_flaked
        # The chance of those passes, over all the rates that its earlier runs allow.
        earlier = runs - self.passes_since_flake
        log_chance = _log_of_ways(earlier + 1, failed + 1) - _log_of_ways(runs + 1, failed + 1)
        return math.exp(log_chance) > _MENDED


def excuse(facts: FailureFacts, precedent: Precedent, is_reached: Callable[[], bool]) -> FailureFacts | None:
    """Return the facts with the history in the base's place, if that is enough to excuse the failure.

    `is_reached` says whether the change may have touched the target. It is slow, and so is asked last.
    """
    # After more failures than these, only the base can show whether the rate has risen.
    has_passed_soon = facts.here.failed_runs < sampling.FEW_RUNS
    known = replace(facts, base=precedent.flakes, is_base_reused=True, has_ancestors=True)
    if has_passed_soon and precedent.is_flaky and judge(known).verdict == "flaky":
        return known
    known = replace(facts, base=precedent.at_base, is_base_reused=True)
    verdict = judge(known).verdict
    if verdict == "flaky":
        return known if has_passed_soon else None
    if verdict != "already-failing" or 0 < facts.here.runs < sampling.FEW_RUNS:
        return None
    # A few failures may be those of a flake, which the change has made certain.
    return known if _is_steady(known, precedent) or not is_reached() else None


def _is_steady(known: FailureFacts, precedent: Precedent) -> bool:
    if known.base.status == "unbuilt":
        return precedent.failed_builds > 1
    return known.base.runs >= sampling.STEADY_RUNS and sampling.is_steady(known) and not precedent.is_flaky


def _log_of_ways(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
