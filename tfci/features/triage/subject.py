"""Choosing what to triage: a run, and the targets that failed in it."""

from tfci.features.rerun import pending
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.request import Narrowing, Rerun
from tfci.result import NOT_NARROWED, Internal, Result
from tfci.runs import series


def choose(past: PastRuns) -> PastRun:
    """Return the latest red run, or the run that has passed since, or with no red one, the latest."""
    red = past.latest_red()
    if red is None:
        return past.latest()
    if pending.settling_run(past, red):
        others = pending.open_runs(past, apart_from=red.entry)
        red = next((run for run in others if run.entry.tree == past.tree), red)
    settling = pending.settling_run(past, red)
    # A rerun that passed on the same code shows a flake, which is still to be judged.
    if settling and (settling.scope in NOT_NARROWED or settling.tree != red.entry.tree):
        return past.load(settling)
    # Only the whole run knows of the job's other tests.
    whole = series.red_before(red.entry, past.runs, whole=True)
    return past.load(whole) if whole and whole.tree == red.entry.tree else red


def failed_part(result: Result, internal: Internal) -> tuple[Narrowing, Rerun] | None:
    """Return the targets that failed and the step that had them, or None if Bazel named none."""
    if result.rerun_targets:
        how = Rerun(result.rerun_step, build_only=result.rerun_mode == "build", stops_after_step=True)
        return Narrowing(tuple(result.rerun_targets)), how
    labels = tuple(target.label for target in result.build_failures)
    for number, index in enumerate(internal.build_steps):
        if labels and result.steps[index] is result.failed_step and not internal.build_only:
            return Narrowing(labels), Rerun(number, counts_builds=True, stops_after_step=True)
    return None
