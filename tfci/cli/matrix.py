"""tfci matrix"""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import click

from tfci.checkout import Checkout
from tfci.cli import launch, options
from tfci.errors import Mistakes, UsageError
from tfci.execution import runner, signals
from tfci.files import make_ignored
from tfci.jobs.planning import make_plan, sharing_disk_cache
from tfci.plan import Plan, Request
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.profiles.ordering import entries_of, split_list
from tfci.report import github, grid, records
from tfci.report.grid import Combination
from tfci.result import Result

T = TypeVar("T")


@dataclass(frozen=True)
class _Run:
    combination: Combination
    config: Config
    plan: Plan
    mounts: tuple[Path, ...]

    @property
    def container(self) -> tuple[object, ...]:
        docker = self.config.settings.docker
        return docker.enable, docker.image, docker.packages, docker.args, docker.root


@click.command("matrix", cls=options.WithRest)
@click.argument("job", shell_complete=options.complete_jobs)
@click.option(
    "--axis",
    "axes",
    metavar="LIST",
    multiple=True,
    required=True,
    shell_complete=options.complete_profiles,
    help="Profiles of which each run takes one.",
)
@click.option(
    "--exclude", metavar="LIST", multiple=True, help="Leave out the combinations that have all of these."
)
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option(
    "--list", "only_list", is_flag=True, help="Print the combinations for GitHub's strategy.matrix."
)
@options.selects
@options.mode
@options.timeout
@options.yes
@options.output_format()
def command(
    job: str,
    axes: tuple[str, ...],
    exclude: tuple[str, ...],
    fail_fast: bool,
    only_list: bool,
    selection: Selection,
    mode: str,
    timeout: float | None,
    yes: bool,
    form: str,
    rest: tuple[str, ...],
) -> None:
    """Run a job for each combination of profiles, on top of the selected list."""
    signals.set_deadline(timeout)
    checkout = options.here()
    request, selection = launch.resolve(checkout, Request(job, rest, mode), selection)
    lists = {one: _with(checkout, selection, one) for one in _combinations(axes, exclude)}
    base = _each(lists, lambda one: compose(checkout, lists[one]))
    if only_list:
        rows = [{"tfci": ",".join(listed.profiles), "name": _name(one)} for one, listed in lists.items()]
        click.echo(line := json.dumps({"include": rows}))  # One line, as a step's output takes it.
        if github.is_active():
            github.set_outputs({"matrix": line})
        return

    runs = _each(lists, lambda one: _prepare(one, base[one], lists[one], request)).values()
    for run in runs:
        runner.check_runnable(run.config, run.plan)
    launch.confirm([(run.config, run.plan) for run in runs], yes)
    screen = options.screen_for(form)
    # Or an earlier pass would stand for a combination that never gets its turn.
    for config in (*base.values(), *(run.config for run in runs)):
        records.forget(config.output)
    results: dict[Combination, Result] = {}
    for number, run in enumerate(_grouped(list(runs)), 1):
        screen.lines([[], [(f"### {number} of {len(runs)}: {','.join(run.combination)}", "bold magenta")]])
        make_ignored(run.mounts[0])
        result = runner.run(run.config, run.plan, launch.listeners(run.config, screen), run.mounts)
        results[run.combination] = result
        if result.verdict == "interrupted" or (fail_fast and result.exit_code):
            break

    screen.lines([[], *grid.lines(list(lists), results)])
    codes = [result.exit_code for result in results.values() if result.exit_code]
    if github.is_active():
        verdict = next((result.verdict for result in results.values() if result.exit_code), "passed")
        folder = next(iter(base.values())).output
        github.set_outputs({"verdict": verdict, "exit-code": str([*codes, 0][0]), "output-dir": str(folder)})
    if form == "json":
        options.print_json({"schema": 1, "runs": [_row(run, results.get(run.combination)) for run in runs]})
    signals.raise_if_stopped()
    click.get_current_context().exit([*codes, 0][0])


def _combinations(axes: tuple[str, ...], exclude: tuple[str, ...]) -> list[Combination]:
    values, excluded = [split_list(axis) for axis in axes], [set(split_list(names)) for names in exclude]
    if strays := set().union(*excluded).difference(*values):
        raise UsageError(f"--exclude names '{min(strays)}', which is on no axis.")
    kept = [
        one
        for one in itertools.product(*values)
        if not any(names and names <= set(one) for names in excluded)
    ]
    if not kept:
        raise UsageError("No combination is left.", "Check --axis and --exclude.")
    return kept


def _with(checkout: Checkout, selection: Selection, combination: Combination) -> Selection:
    """The combination's Python or platform takes the place of the list's own."""
    catalog = Catalog(checkout)

    def kind(name: str) -> str:
        chain = catalog.chain(name, name)
        return entries_of(chain)[-1].kind if chain else "modifier"

    taken = set(map(kind, combination)) - {"modifier"}
    base = (
        name for name in selection.profiles or catalog.project.default_profiles if kind(name) not in taken
    )
    return replace(selection, profiles=tuple(dict.fromkeys([*base, *combination])))


def _each(lists: dict[Combination, Selection], function: Callable[[Combination], T]) -> dict[Combination, T]:
    """The mistakes of every combination are told at once, before the first build."""
    done, problems = {}, []
    for combination in lists:
        try:
            done[combination] = function(combination)
        except Mistakes as mistakes:
            problems += mistakes.problems
    if problems:
        raise Mistakes(problems)
    return done


def _name(combination: Combination) -> str:
    return "-".join(re.sub(r"[^\w.]+", "_", name) for name in combination)


def _prepare(combination: Combination, base: Config, selection: Selection, request: Request) -> _Run:
    sharing, cache = sharing_disk_cache(base)
    output = (base.settings.output.dir or base.output) / _name(combination)
    config = compose(
        base.checkout, replace(selection, sets=(*selection.sets, f"output.dir={output}", *sharing))
    )
    return _Run(combination, config, make_plan(config, request), (base.output, *cache))


def _grouped(runs: list[_Run]) -> Iterator[_Run]:
    """A container serves all of its runs in a row, and its image is pulled only for the first."""
    for container in dict.fromkeys(run.container for run in runs):
        first, *others = (run for run in runs if run.container == container)
        yield first
        for run in others:
            yield replace(run, plan=make_plan(run.config, replace(run.plan.request, keep_image=True)))


def _row(run: _Run, result: Result | None) -> dict[str, object]:
    verdict, code = (result.verdict, result.exit_code) if result else ("skipped", None)
    return {
        "tfci": ",".join(run.config.profiles),
        "verdict": verdict,
        "exit_code": code,
        "output": str(run.config.output),
    }
