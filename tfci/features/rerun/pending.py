"""What a red run left open: its failures that have not passed since, and its tests that never ran."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from tfci.errors import UsageError
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.jobs import rerun
from tfci.jobs.rerun import Given, Remainder
from tfci.profiles.compose import compose
from tfci.result import FAILING
from tfci.runs import series
from tfci.runs.entries import Entry
from tfci.runs.output_folder import cell_name

MOST_SEARCHED = 20  # Of the earlier red runs.


def remainder(past: PastRuns, red: PastRun) -> Remainder | None:
    """Return what is left to run, or None if all has passed since."""
    runs = _runs_that_count(past, red)
    if red.entry.verdict == "passed" or series.settling_run(red.entry, runs):
        return None
    left = rerun.remainder_of(red.result, _passed_since(past, red, runs))
    inputs = red.result.inputs if red.result.failures else None
    if entry := series.red_before(red.entry, runs):
        earlier = past.load(entry)
        if more := rerun.remainder_of(earlier.result, _passed_since(past, earlier, runs)):
            left = rerun.union(left, more)
            inputs = earlier.result.inputs if earlier.result.failures else inputs
    return replace(left, inputs=inputs) if left else None


def settling_run(past: PastRuns, red: PastRun) -> Entry | None:
    """Return the later run that has passed all that a red run left open, if one has."""
    return series.settling_run(red.entry, _runs_that_count(past, red))


def _runs_that_count(past: PastRuns, red: PastRun) -> list[Entry]:
    """Return the runs, without the later ones that say nothing of a red run as things now stand."""
    later = series.later_than(red.entry, past.runs)
    earlier = past.runs[len(later) :]
    if red.entry.tree and red.entry.tree == past.tree:
        # The code is back as it was when it failed, so what passed on other code says nothing.
        later = [entry for entry in later if entry.tree == past.tree]
    others = {entry.id for entry in later if _has_other_inputs(entry, red.entry)}
    if others and _has_same_inputs_now(past, red):
        later = [entry for entry in later if entry.id not in others]
    return [*later, *earlier]


def _has_other_inputs(run: Entry, red: Entry) -> bool:
    """Return whether a run of a red run's series is known to have had other flags or variables."""
    differs = run.fingerprint != red.fingerprint or run.variables != red.variables
    return run.series == red.series and bool(red.variables) and differs


def _has_same_inputs_now(past: PastRuns, red: PastRun) -> bool:
    """Return whether a red run, if it were asked for again now, would get the same flags and variables."""
    try:
        restored = rerun.restore(red.result, Given(past.selection, (), False), needs_targets=False)
        config = compose(past.config.checkout, restored.selection)
        return not rerun.changed_inputs(red.result.inputs, config, restored.request)
    except UsageError:  # It needs a secret, or its job or a profile is gone.
        return False


def is_latest_in_series(past: PastRuns, red: Entry) -> bool:
    """Return whether no later run of the series is red, so that this run's remainder is all that is open."""
    later = series.later_than(red, past.runs)
    return not any(entry.series == red.series and entry.verdict != "passed" for entry in later)


def latest_open(past: PastRuns, job: str | None) -> PastRun | None:
    """Return the latest red run, of one job or of any. If all of that has passed since, an earlier one."""
    red = past.latest_red(job)
    if red is None or remainder(past, red):
        return red
    return next((run for run in open_runs(past, apart_from=red.entry) if job in (None, run.entry.job)), red)


def in_named_output(past: PastRuns, job: str | None) -> PastRun | None:
    """Return the run whose folder `--set output.dir` names, if it has something open or is of a matrix."""
    if not any(flag.startswith("output.dir=") for flag in past.selection.sets):
        return None
    run = past.behind_output()
    if run is None or job not in (None, run.entry.job):
        return None
    return run if _is_cells_folder(past, run) or remainder(past, run) else None


def _is_cells_folder(past: PastRuns, run: PastRun) -> bool:
    """Return whether the output folder is the one that a matrix gave a run's series, and so has no other."""
    own = (entry for entry in (run.entry, *past.runs) if entry.series == run.entry.series)
    # The first release, which has no fingerprint, did not record that a run was a cell.
    may_be_cell = any(entry.matrix or not entry.fingerprint for entry in own)
    parts = set(past.config.output.name.split("-"))
    return may_be_cell and parts <= set(cell_name(run.result.profiles).split("-"))


def open_runs(past: PastRuns, *, apart_from: Entry) -> Iterator[PastRun]:
    """Yield the latest red run of each other series, if it has tests that have not passed since.

    A run that failed in another way, as for a mistyped target, might never pass, and so is let go.
    """
    latest: dict[str, Entry] = {}
    for entry in past.runs:
        if entry.verdict != "passed" and entry.series != apart_from.series:
            latest.setdefault(entry.series, entry)
    unsettled = (entry for entry in latest.values() if entry.failures and _may_be_open(entry, past.runs))
    for entry in islice(unsettled, MOST_SEARCHED):
        with contextlib.suppress(UsageError):  # Its result is lost or damaged.
            run = past.load(entry)
            if any(test.status in FAILING for test in run.result.tests) and remainder(past, run):
                yield run


def _may_be_open(red: Entry, runs: list[Entry]) -> bool:
    settling = series.settling_run(red, runs)
    return settling is None or _has_other_inputs(settling, red)


def _repeats_unknown_inputs(run: Entry, red: Entry) -> bool:
    """Return whether a run is of the series of a red one that has no record of its inputs."""
    return run.series == red.series and not red.variables


def _passed_since(past: PastRuns, red: PastRun, runs: list[Entry]) -> set[str]:
    """Return the failed tests whose latest outcome, in a comparable run, is a pass."""
    later = [
        entry
        for entry in series.later_than(red.entry, runs)
        if entry.is_comparable(red.entry) or _repeats_unknown_inputs(entry, red.entry)
    ]
    # A red run may have passed a test in one step, and never reached the step in which it fails.
    has_one_step = not red.result.rerun_step
    passed = set()
    for label, by_run in past.history.outcomes(red.result.rerun_targets, later).items():
        seen = (entry for entry in later if entry.id in by_run and by_run[entry.id].status != "skipped")
        last = next(seen, None)
        if (
            last
            and by_run[last.id].status in ("passed", "flaky")
            and (has_one_step or last.verdict == "passed")
        ):
            passed.add(label)
    return passed
