"""The cells of a matrix: finding, planning and running them."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from tfci.errors import ConfigErrors, UsageError
from tfci.events import Listener
from tfci.execution import runner
from tfci.execution.subrunner import SubRunner
from tfci.jobs.actions import Stage
from tfci.jobs.planning import make_plan
from tfci.plan import ActionStep, Plan
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.ordering import entries_of, split_list
from tfci.release import versions
from tfci.request import MatrixSpec, Request, RunOptions, TerminalSpec
from tfci.result import Result
from tfci.runs.output_folder import cell_name
from tfci.util.units import today
from tfci.workspace.checkout import Checkout
from tfci.workspace.undo import UndoLog

Item = TypeVar("Item")
T = TypeVar("T")
# One profile from each axis.
Combination = tuple[str, ...]
# Gives a request the targets that a change affects, if it asks for only those.
Selector = Callable[[Config, Request, RunOptions], Request]


@dataclass(frozen=True)
class Cell:
    """A combination, with the selection and the configuration that it gives."""

    combination: Combination
    selection: ProfileSelection
    config: Config

    @property
    def name(self) -> str:
        """A name that is safe for a folder or a CI job."""
        return cell_name(self.combination)

    def nightly_date(self) -> str:
        """Return the date that a nightly would get now, or an empty string if this cell builds none."""
        version = self.config.settings.version
        if not version.nightly:
            return version.date
        if UndoLog.pending(self.config.checkout).changes():  # Any bump in the checkout is another job's.
            return version.date or today()
        return versions.nightly_date(self.config.checkout.root, version.fields, version.date)


@dataclass(frozen=True)
class CellRun:
    """The planned run of a cell. Its output folder is inside the one that the cell's profiles name."""

    cell: Cell
    config: Config
    plan: Plan


def expand(
    checkout: Checkout, selection: ProfileSelection, axes: Sequence[str], exclude: Sequence[str]
) -> list[Cell]:
    """Return a validated cell for each combination that is not excluded."""

    def make_cell(combination: Combination) -> Cell:
        own = _selection_with(checkout, selection, combination)
        return Cell(combination, own, compose(checkout, own))

    cells = _map_collecting_errors(make_cell, combinations(axes, exclude))
    _check_names_differ(cells)
    return cells


def _check_names_differ(cells: Sequence[Cell]) -> None:
    """Refuse two cells whose results would overwrite each other."""
    by_name: dict[str, Cell] = {}
    for cell in cells:
        first = by_name.setdefault(cell.name, cell)
        if first.combination != cell.combination:
            both = " and ".join(",".join(one.combination) for one in (first, cell))
            raise UsageError(
                f"{both} would share the output folder {cell.name}.", "Rename one of the profiles."
            )


def plan(
    cells: Sequence[Cell],
    requests: Mapping[Combination, Request],
    terminal: TerminalSpec | None,
    *,
    started_ns: int = 0,
) -> list[CellRun]:
    """Plan the cells that have a request, in the order in which they run. A rerun has its matrix's start."""
    listed = tuple((cell.combination, cell.config.profiles) for cell in cells)
    spec = MatrixSpec(started_ns or time.time_ns(), listed, cells[0].config.overrides)
    options = RunOptions(terminal=terminal, matrix=spec)
    chosen = (cell for cell in cells if cell.combination in requests)
    runs = _map_collecting_errors(lambda cell: _plan_cell(cell, requests[cell.combination], options), chosen)
    staging = tuple(one.config.profiles for one in runs if _stages(one.plan))
    return [_with_staging_cells(one, staging) for one in _grouped_by_container(runs)]


def _stages(plan: Plan) -> bool:
    return any(isinstance(step, ActionStep) and isinstance(step.action, Stage) for step in plan.steps)


def _with_staging_cells(one: CellRun, cells: tuple[tuple[str, ...], ...]) -> CellRun:
    return replace(one, plan=replace(one.plan, options=replace(one.plan.options, staging_cells=cells)))


def run(
    runs: Sequence[CellRun],
    start: Callable[[int, CellRun], Sequence[Listener]],
    select: Selector,
    *,
    fail_fast: bool,
) -> Iterator[tuple[CellRun, Result]]:
    """Run the cells, and yield each result. `start` is called before each, and gives its listeners."""
    for number, one in enumerate(runs, 1):
        result = _run_cell(one, partial(start, number), select)
        yield one, result
        if result.verdict == "interrupted" or (fail_fast and result.exit_code):
            return


def _run_cell(one: CellRun, start: Callable[[CellRun], Sequence[Listener]], select: Selector) -> Result:
    """Run a cell. If a commit has been made since it was planned, plan it again."""
    while True:
        checkout = Checkout(one.config.checkout.root)
        if checkout.commit != one.config.checkout.commit:
            cell = replace(one.cell, config=compose(checkout, one.cell.selection))
            one = _plan_cell(cell, one.plan.request, one.plan.options)
        with contextlib.suppress(runner.CommitMoved):
            ready = selected(one, select)
            return runner.run(ready.config, ready.plan, start(ready))


def selected(one: CellRun, select: Selector) -> CellRun:
    """Return a cell's run with its own affected targets, if the matrix asks for only those."""
    plan = one.plan
    if plan.request.affected is None:
        return one
    return replace(
        one, plan=make_plan(one.config, select(one.config, plan.request, plan.options), plan.options)
    )


def combinations(axes: Sequence[str], exclude: Sequence[str]) -> list[Combination]:
    """Return each choice of one profile from every axis, apart from the excluded ones."""
    values = [split_list(axis) for axis in axes]
    excluded = [set(split_list(names)) for names in exclude]
    if unknown := set().union(*excluded).difference(*values):
        raise UsageError(
            f"--exclude names '{min(unknown)}', which is on no axis.",
            "Check its spelling, or add it to an --axis.",
        )
    kept = [
        combination
        for combination in dict.fromkeys(itertools.product(*values))
        if not any(names and names <= set(combination) for names in excluded)
    ]
    if not kept:
        raise UsageError("No combination is left.", "Check --axis and --exclude.")
    return kept


def _selection_with(
    checkout: Checkout, selection: ProfileSelection, combination: Combination
) -> ProfileSelection:
    """Add a combination to the selected list. Its Python or platform takes the place of the list's own."""
    catalog = Catalog(checkout)

    def kind_of(name: str) -> str:
        chain = catalog.chain(name, name)
        return entries_of(chain)[-1].kind if chain else "modifier"

    replaced_kinds = set(map(kind_of, combination)) - {"modifier"}
    listed = selection.profiles or catalog.project.spec.default_profiles
    kept = [name for name in listed if kind_of(name) not in replaced_kinds]
    return replace(selection, profiles=tuple(dict.fromkeys([*kept, *combination])))


def _map_collecting_errors(function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """Call a function on each item, and raise the configuration errors of all together."""
    values, problems = [], []
    for item in items:
        try:
            values.append(function(item))
        except ConfigErrors as errors:
            problems += errors.problems
    if problems:
        raise ConfigErrors(problems)
    return values


def _plan_cell(cell: Cell, request: Request, options: RunOptions) -> CellRun:
    base = cell.config
    # Mounting the parent folder lets one container serve every cell.
    sub = SubRunner(base, cell.selection, replace(options, mounts=(base.output,)))
    config = sub.config(base.checkout, (base.settings.output.dir or base.output) / cell.name)
    return CellRun(cell, config, sub.plan(config, request))


def _grouped_by_container(runs: Sequence[CellRun]) -> Iterator[CellRun]:
    """Yield the runs that share a container in a row. Only the first of them pulls the image."""
    groups: dict[tuple[object, ...], list[CellRun]] = {}
    for one in runs:
        docker = one.config.settings.docker
        groups.setdefault(
            (docker.enable, docker.image, docker.packages, docker.args, docker.root), []
        ).append(one)
    for first, *others in groups.values():
        yield first
        for one in others:
            options = replace(one.plan.options, keep_image=True)
            yield replace(one, plan=make_plan(one.config, one.plan.request, options))
