"""Running one job for each combination of profiles."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from tfci.errors import ConfigErrors, UsageError
from tfci.events import Listener
from tfci.execution import runner
from tfci.execution.preflight import check_runnable
from tfci.files import make_git_ignored_folder
from tfci.jobs.planning import make_plan, share_disk_cache
from tfci.plan import Plan
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.profiles.ordering import entries_of, split_list
from tfci.request import Request, RunOptions, TerminalSpec
from tfci.result import Result
from tfci.workspace.checkout import Checkout

Item = TypeVar("Item")
T = TypeVar("T")
# One profile from each axis.
Combination = tuple[str, ...]


@dataclass(frozen=True)
class Cell:
    """A combination, with the selection and the configuration that it gives."""

    combination: Combination
    selection: Selection
    config: Config

    @property
    def name(self) -> str:
        """A name that is safe for a folder or a CI job."""
        return "-".join(re.sub(r"[^\w.]+", "_", profile) for profile in self.combination)


@dataclass(frozen=True)
class CellRun:
    """The planned run of a cell. Its output folder is inside the one that the cell's profiles name."""

    cell: Cell
    config: Config
    plan: Plan

    @property
    def parent_output(self) -> Path:
        return self.cell.config.output


def expand(
    checkout: Checkout, selection: Selection, axes: Sequence[str], exclude: Sequence[str]
) -> list[Cell]:
    """Return a validated cell for each combination that is not excluded."""

    def make_cell(combination: Combination) -> Cell:
        own = _selection_with(checkout, selection, combination)
        return Cell(combination, own, compose(checkout, own))

    return _map_collecting_errors(make_cell, _combinations(axes, exclude))


def plan(cells: Sequence[Cell], request: Request, terminal: TerminalSpec | None) -> list[CellRun]:
    """Plan every cell's run, and check that this machine can do them all."""
    runs = _map_collecting_errors(lambda cell: _plan_cell(cell, request, terminal), cells)
    for one in runs:
        check_runnable(one.config, one.plan)
    return runs


def run(
    runs: Sequence[CellRun], start: Callable[[int, CellRun], Sequence[Listener]], *, fail_fast: bool
) -> dict[Combination, Result]:
    """Run the cells, and return the results in the order that they ran.

    `start` is called before each with its number, and gives its listeners.
    """
    results = {}
    for number, one in enumerate(_grouped_by_container(runs), 1):
        listeners = start(number, one)
        make_git_ignored_folder(one.parent_output)
        result = runner.run(one.config, one.plan, listeners)
        results[one.cell.combination] = result
        if result.verdict == "interrupted" or (fail_fast and result.exit_code):
            break
    return results


def first_failure(results: Iterable[Result]) -> Result | None:
    """Return the result whose verdict and exit code stand for the whole matrix, unless all passed."""
    return next((result for result in results if result.exit_code), None)


def _combinations(axes: Sequence[str], exclude: Sequence[str]) -> list[Combination]:
    values = [split_list(axis) for axis in axes]
    excluded = [set(split_list(names)) for names in exclude]
    if unknown := set().union(*excluded).difference(*values):
        raise UsageError(f"--exclude names '{min(unknown)}', which is on no axis.")
    kept = [
        combination
        for combination in dict.fromkeys(itertools.product(*values))
        if not any(names and names <= set(combination) for names in excluded)
    ]
    if not kept:
        raise UsageError("No combination is left.", "Check --axis and --exclude.")
    return kept


def _selection_with(checkout: Checkout, selection: Selection, combination: Combination) -> Selection:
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


def _plan_cell(cell: Cell, request: Request, terminal: TerminalSpec | None) -> CellRun:
    base = cell.config
    cache_overrides, cache_mounts = share_disk_cache(base)
    output = (base.settings.output.dir or base.output) / cell.name
    sets = (*cell.selection.sets, f"output.dir={output}", *cache_overrides)
    config = compose(base.checkout, replace(cell.selection, sets=sets))
    # Mounting the parent folder lets one container serve every cell.
    options = RunOptions(mounts=(base.output, *cache_mounts), terminal=terminal)
    return CellRun(cell, config, make_plan(config, request, options))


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
