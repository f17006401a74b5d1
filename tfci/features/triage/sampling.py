"""How many runs of a test each side needs, given those that it has had."""

from tfci.diagnostics.symptoms import INCOMPLETE
from tfci.features.triage.evidence import FailureFacts
from tfci.features.triage.result import Side
from tfci.record import TestRuns

FEW_RUNS = 3
# A test that fails half of its runs at the base gets this far without a pass once in 64 triages.
STEADY_RUNS = 6
UNSTEADY_RUNS, MANY_RUNS = 12, 20
# These two apply while there is time to spare.
MORE_STEADY_RUNS, MOST_RUNS = 10, 100
# How often equal rates would differ as much. Above the last, the change has failed no more than the base.
_CERTAIN, _WORTH_MORE_RUNS, _NO_RISE = 0.001, 0.35, 0.5


def needs_run(facts: FailureFacts, side: Side, *, has_time: bool) -> bool:
    """Return whether another run on one side could change the verdict, and is worth its time."""
    own = facts.here if side == "here" else facts.base
    return 0 < own.runs < _runs_wanted(facts, side, has_time=has_time)


def needs_run_at_base_itself(repeats: TestRuns, *, has_time: bool) -> bool:
    """Return whether a failure on the base's branch needs another run, for later changes to rely on."""
    return repeats.always_fails and repeats.runs < (MORE_STEADY_RUNS if has_time else STEADY_RUNS)


def _runs_wanted(facts: FailureFacts, side: Side, *, has_time: bool) -> int:
    here, base = facts.here, facts.base
    cannot_be_excused = facts.doubt or INCOMPLETE in facts.in_red_run
    if cannot_be_excused or not (here.runs and base.runs) or not (here.failed_runs or facts.is_same_code):
        return FEW_RUNS if here.runs or side == "here" else 1
    if not is_steady(facts):
        is_known = all(one.is_known for one in facts.sightings)
        if is_known and (min(here.runs, base.runs) < UNSTEADY_RUNS or facts.least_chance > _NO_RISE):
            return UNSTEADY_RUNS
        return MOST_RUNS if has_time and _is_undecided(facts, side) else MANY_RUNS
    if side == "here":
        return FEW_RUNS
    if has_time:
        return MORE_STEADY_RUNS
    return STEADY_RUNS if base.failed_runs else FEW_RUNS


def is_steady(facts: FailureFacts) -> bool:
    """Return whether it always fails here, and each side does the same in every run."""
    here, base = facts.here, facts.base
    if not here.always_fails or base.is_mixed or (facts.earlier_flakes.runs and not base.failed_runs):
        return False
    return all(one.here >= here.runs and not 0 < one.base < base.runs for one in facts.sightings)


def _is_undecided(facts: FailureFacts, side: Side) -> bool:
    here, base = facts.here, facts.base
    if facts.least_chance <= _CERTAIN:
        return False
    if min(here.runs, base.runs) >= MANY_RUNS and facts.least_chance <= _WORTH_MORE_RUNS:
        return True
    if side == "here":
        return here.always_fails and base.is_mixed
    return not all(one.is_known for one in facts.sightings)  # The base may show it rarely.
