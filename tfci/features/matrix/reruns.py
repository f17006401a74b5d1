"""What a matrix left open, and the runs of `matrix --failed`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.matrix import cells
from tfci.features.matrix.cells import Cell, CellRun, Combination
from tfci.features.matrix.result import Finished
from tfci.features.rerun import pending, reruns
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.jobs import rerun
from tfci.jobs.repeat_command import nightly_date_of
from tfci.jobs.rerun import Given, Remainder
from tfci.profiles.compose import compose
from tfci.request import MatrixSpec, TerminalSpec
from tfci.result import FAILING
from tfci.runs import series
from tfci.runs.entries import storable
from tfci.runs.output_folder import read_result, run_id_in


@dataclass(frozen=True)
class CellState:
    """Where a cell of an earlier matrix stands."""

    combination: Combination
    profiles: tuple[str, ...]
    latest: PastRun | None  # Its latest red run while something is left, and else its latest run.
    left: Remainder | None


@dataclass(frozen=True)
class MatrixRerun:
    """The cells of an earlier matrix: those to run again, and the runs that stand for the others."""

    cells: list[Cell]
    runs: list[CellRun]
    passed: dict[Combination, Finished]


def spec_of(run: PastRun) -> MatrixSpec | None:
    return run.result.internal.matrix if run.result.internal else None


def states(past: PastRuns, spec: MatrixSpec) -> list[CellState]:
    """Return where each cell of a matrix stands."""
    return [_state(past, spec, combination, profiles) for combination, profiles in spec.cells]


def _state(
    past: PastRuns, spec: MatrixSpec, combination: Combination, profiles: tuple[str, ...]
) -> CellState:
    names = storable(",".join(profiles))
    own = next((one for one in past.runs if (one.matrix, one.profiles) == (spec.started_ns, names)), None)
    if own is None:
        return CellState(combination, profiles, None, Remainder(None, None))
    runs = [
        entry for entry in past.runs if entry.series == own.series and entry.started_ns >= spec.started_ns
    ]
    if entry := series.latest_red(runs):
        red = past.load(entry)
        if left := pending.remainder(past, red):
            return CellState(combination, profiles, red, left)
    return CellState(combination, profiles, past.load(runs[0]), None)


def refuse_if_cells_are_open(past: PastRuns, red: PastRun, command: str) -> None:
    """Refuse to take one cell for its whole matrix, while another has failed or never ran."""
    spec = spec_of(red)
    still_open = [state for state in states(past, spec) if state.left] if spec else []
    if all(state.latest and state.latest.entry.id == red.entry.id for state in still_open):
        return
    rows = (
        f"\n  {','.join(state.combination)}: "
        + (f"{command} --from {state.latest.entry.id}" if state.latest else "never ran")
        for state in still_open
    )
    raise UsageError(
        f"The latest red run is of a matrix, in which these cells are open:{''.join(rows)}",
        "`tfci matrix --failed` runs them all again.",
    )


def plan(
    past: PastRuns,
    given: Given,
    notifier: Notifier,
    *,
    job: str | None,
    combinations: Sequence[Combination],
    terminal: TerminalSpec | None,
) -> MatrixRerun | None:
    """Plan what the latest red matrix left open, or return None if that is nothing."""
    found = _latest_open(past, job)
    if found is None:
        return None
    sample, spec, cell_states = found
    if combinations and set(combinations) != {state.combination for state in cell_states}:
        raise UsageError("The latest red matrix had other cells.", "Leave out --axis and --exclude.")
    stored = replace(sample.result, overrides=list(spec.overrides))
    restored = rerun.restore(stored, replace(given, has_profiles=False), needs_targets=True)
    if restored.changes:
        raise UsageError(
            "With further settings or arguments, this would be another matrix.", "Run that whole."
        )

    rerun.warn_of_ignored_variables(sample.result, restored.selection, notifier)

    checkout = past.config.checkout
    date = _nightly_date(spec, [*(state.latest for state in cell_states), sample])
    selections = [
        replace(restored.selection, profiles=state.profiles, rerun_date=date) for state in cell_states
    ]
    all_cells = [
        Cell(state.combination, selection, compose(checkout, selection))
        for state, selection in zip(cell_states, selections, strict=True)
    ]
    requests = {
        state.combination: _whole_if_needed(state).applied_to(restored.request, is_exhaustive=True)
        for state in cell_states
        if state.left
    }
    runs = cells.plan(all_cells, requests, terminal, started_ns=spec.started_ns)
    latest = {state.combination: state.latest for state in cell_states if state.latest}
    for run in runs:
        if red := latest.get(run.cell.combination):
            rerun.check_same_settings(red.result, run.config, restored.request)
    reruns.warn_of_another_commit(past, sample, notifier)
    passed = {
        cell.combination: _as_passed(cell, latest[cell.combination])
        for cell in all_cells
        if cell.combination not in requests
    }
    return MatrixRerun(all_cells, runs, passed)


def _nightly_date(spec: MatrixSpec, runs: Sequence[PastRun | None]) -> str:
    """Return the date that a matrix's cells share. One that never ran has no record of it."""
    own = (run for run in runs if run and run.entry.matrix == spec.started_ns)
    return next(filter(None, (nightly_date_of(run.result) for run in own)), "")


def _as_passed(cell: Cell, run: PastRun) -> Finished:
    """Return the result of a cell with nothing open, from the output folder if that still has its files."""
    folder = cell.config.output / cell.name
    if run_id_in(folder) != run.entry.id:
        folder = run.folder
    result = read_result(folder)
    # The failures of a red run may have passed since in runs of another job.
    tests = [test for test in result.tests if test.status not in FAILING]
    return Finished(replace(result, verdict="passed", exit_code=0, message="", tests=tests), folder)


def _whole_if_needed(state: CellState) -> Remainder:
    """Return what a cell runs. One that failed outside Bazel has nothing to narrow."""
    if state.left and state.latest and rerun.has_tests_left(state.latest.result):
        return state.left
    return Remainder(None, None, inputs=state.left.inputs if state.left else None)


def _latest_open(past: PastRuns, job: str | None) -> tuple[PastRun, MatrixSpec, list[CellState]] | None:
    """Return the latest matrix that has an open cell, with one of its runs."""
    runs = [entry for entry in past.runs if entry.matrix and job in (None, entry.job)]
    past.check_has_latest_red()
    if not runs:
        raise UsageError(
            f"The history has no matrix{f' of {job!r}' if job else ''} to run again.",
            "Name a job and its axes, without --failed.",
        )
    samples = {runs[0].matrix: runs[0]}
    for entry in (entry for entry in runs if entry.verdict != "passed"):
        samples.setdefault(entry.matrix, entry)
    for entry in list(samples.values())[: pending.MOST_SEARCHED]:
        sample = past.load(entry)
        if spec := spec_of(sample):
            cell_states = states(past, spec)
            if any(state.left for state in cell_states):
                return sample, spec, cell_states
    return None
