"""Choosing the run to triage, and finding what its failures' verdicts could never clear."""

from collections.abc import Iterator

from tfci.history import pending, series
from tfci.history.lookup import PastRun, PastRuns
from tfci.jobs import rerun
from tfci.request import Narrowing, Rerun
from tfci.result import NOT_NARROWED, Internal, Result
from tfci.tree import Tree
from tfci.units import format_names


def choose(past: PastRuns) -> PastRun:
    """Return the latest red run, or the run that has passed since, or with no red one, the latest."""
    red = past.latest_red()
    if red is None:
        return past.latest()
    if series.settling_run(red.entry, past.runs):
        others = pending.open_runs(past, apart_from=red.entry)
        red = next((run for run in others if run.entry.tree == past.tree), red)
    settling = series.settling_run(red.entry, past.runs)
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


def obstacles(result: Result, internal: Internal) -> Iterator[str]:
    """Yield the reasons why some test of the job has neither passed nor failed."""
    if internal.scope not in NOT_NARROWED:
        yield "That run was narrowed, so the job's other tests have not run on this code."
    if result.verdict == "passed":
        return
    step = result.failed_step
    if result.verdict != "failed" or step is None:
        yield f"That run did not finish. {result.message}".strip()
        return
    at = next(index for index, one in enumerate(result.steps) if one is step)
    if at not in internal.test_steps or at in internal.build_steps:
        yield f"The step '{step.name}' failed, and it is no test."
    elif rerun.is_cut_short(result):
        yield "Some targets were never tried: a package did not load, or the build had no --keep_going."
    later = result.steps_left_open()
    if names := [one.name for one in later if one.status == "skipped"]:
        yield f"Later steps never ran: {format_names(names)}."
    if names := [one.name for one in later if one.status != "skipped"]:
        yield f"Later steps failed too: {format_names(names)}."


def change_since(result: Result, internal: Internal, now: Tree) -> str:
    """Say how the code differs from what a run had, or return an empty string."""
    then = internal.tree
    if then.commit != now.commit:
        return f"The commit has changed since that run, from {then.commit!s:.12} to {now.commit!s:.12}."
    names = now.edits_since(then)
    if result.verdict == "failed":  # Only then is it known which files the job itself wrote.
        names += [name for name in now.untracked_changes_since(then) if name not in internal.by_products]
    return f"Files have changed since that run: {format_names(names)}." if names else ""
