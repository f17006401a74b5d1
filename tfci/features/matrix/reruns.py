"""The runs of `tfci matrix --failed`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.matrix import cells
from tfci.features.matrix.cells import Cell, CellRun, Combination
from tfci.features.matrix.result import Finished
from tfci.features.rerun import failed, restoring
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.rerun.open_failures import CellState, Ledger
from tfci.features.rerun.restoring import RerunArguments
from tfci.profiles.compose import compose
from tfci.record import FAILING
from tfci.request import MatrixSpec, Request, Rerun, TerminalSpec
from tfci.runs.output_folder import read_result, run_id_in

_MOST_SEARCHED = 20  # Of the earlier red matrices.


@dataclass(frozen=True)
class MatrixRerun:
    """The cells of an earlier matrix: those to run again, and the runs that stand for the others."""

    cells: list[Cell]
    runs: list[CellRun]
    passed: dict[Combination, Finished]


def plan(
    past: PastRuns,
    given: RerunArguments,
    notifier: Notifier,
    *,
    job: str | None,
    combinations: Sequence[Combination],
    terminal: TerminalSpec | None,
) -> MatrixRerun | None:
    """Plan what the latest red matrix left open, or return None if that is nothing."""
    ledger = Ledger(past)
    found = _latest_open(ledger, job)
    if found is None:
        failed.check_nothing_is_hidden(ledger, job)
        return None
    sample, spec, states = found
    if combinations and set(combinations) != {state.combination for state in states}:
        raise UsageError("The latest red matrix had other cells.", "Leave out --axis and --exclude.")
    invocation = replace(
        sample.record.invocation, overrides=spec.overrides, nightly_date=_nightly_date(spec, states)
    )
    restoring.warn_of_another_commit(past, sample, notifier)
    restored = restoring.restore(past, sample, given, notifier, needs_targets=True, invocation=invocation)
    if restored.changes:
        raise UsageError(
            "With further settings or arguments, this would be another matrix.", "Run that whole."
        )
    all_cells = []
    for state in states:
        selection = replace(restored.selection, profiles=state.profiles)
        all_cells.append(Cell(state.combination, selection, compose(past.config.checkout, selection)))
    requests = {
        state.combination: _request_for(past, state, restored.request) for state in states if state.is_open
    }
    runs = cells.plan(all_cells, requests, terminal, started_ns=spec.started_ns)
    latest = {state.combination: state.latest for state in states if state.latest}
    for run in runs:
        if red := latest.get(run.cell.combination):
            restoring.check_same_settings(past, red, run.config, restored.request, notifier)
    passed = {
        cell.combination: _as_passed(cell, latest[cell.combination])
        for cell in all_cells
        if cell.combination not in requests
    }
    return MatrixRerun(all_cells, runs, passed)


def _request_for(past: PastRuns, state: CellState, whole: Request) -> Request:
    """Return what an open cell runs. One that never ran, or that failed outside Bazel, runs whole."""
    if state.failures:
        request = state.failures.applied_to(whole)
    else:
        request = replace(whole, rerun=Rerun(is_exhaustive=True))
    return failed.with_refusal(request) if past.was_refused else request


def _nightly_date(spec: MatrixSpec, states: Sequence[CellState]) -> str:
    """Return the date that a matrix's cells share. One that never ran has no record of it."""
    runs = sorted(
        (state.latest for state in states if state.latest),
        key=lambda run: run.entry.matrix != spec.started_ns,
    )
    return next(filter(None, (run.record.invocation.nightly_date for run in runs)), "")


def _as_passed(cell: Cell, run: PastRun) -> Finished:
    """Return the result of a cell with nothing open, from the output folder if that still has its files."""
    folder = cell.config.output / cell.name
    if run_id_in(folder) != run.entry.id:
        folder = run.folder
    result = read_result(folder)
    # The failures of a red run may have passed since in runs of another job.
    tests = [test for test in result.tests if test.status not in FAILING]
    return Finished(replace(result, verdict="passed", exit_code=0, message="", tests=tests), folder)


def _latest_open(ledger: Ledger, job: str | None) -> tuple[PastRun, MatrixSpec, list[CellState]] | None:
    """Return the latest matrix that has an open cell, with one of its runs."""
    past = ledger.past
    if past.bookmark.red in past.lost:
        raise past.error_for_lost(past.bookmark.red)
    runs = [entry for entry in past.runs if entry.matrix and job in (None, entry.job)]
    if not runs:
        raise UsageError(
            f"The history has no matrix{f' of {job!r}' if job else ''} to run again.",
            "Name a job and its axes, without --failed.",
        )
    samples = {runs[0].matrix: runs[0]}
    for entry in (entry for entry in runs if entry.is_red):
        samples.setdefault(entry.matrix, entry)
    for entry in list(samples.values())[:_MOST_SEARCHED]:
        sample = past.load(entry)
        if spec := sample.record.matrix:
            states = ledger.cells(sample.record)
            if any(state.is_open for state in states):
                return sample, spec, states
    return None
