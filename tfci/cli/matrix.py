"""tfci matrix"""

from collections.abc import Sequence
from dataclasses import replace

import click

from tfci.cli import formats, launch, options, refusals
from tfci.errors import Interrupted, TfciError, UsageError
from tfci.events import Listener
from tfci.execution import locks
from tfci.execution.runner import check_runnable
from tfci.features.matrix import cells as matrix
from tfci.features.matrix import report as report
from tfci.features.matrix import reruns, strategy
from tfci.features.matrix import result as matrix_result
from tfci.features.matrix.cells import Cell, CellRun, Combination
from tfci.features.matrix.report import MatrixReport
from tfci.features.matrix.result import Finished, MatrixResult
from tfci.features.rerun.lookup import PastRuns
from tfci.jobs import requests
from tfci.profiles.config import ProfileSelection
from tfci.report.screen import Screen
from tfci.request import MOST_SHARDS, Mode
from tfci.system import signals


@click.command("matrix", cls=refusals.LaunchingCommand)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@options.axes
@options.exclude
@click.option("--fail-fast", is_flag=True, help="Stop after the first combination that fails.")
@click.option(
    "--failed",
    is_flag=True,
    help="Run again what failed in the latest red matrix, with its settings.",
)
@options.affected
@options.base
@click.option(
    "--list", "only_list", is_flag=True, help="Print the combinations for GitHub's strategy.matrix."
)
@click.option(
    "--shards",
    metavar="N",
    type=click.IntRange(1, MOST_SHARDS),
    help="With --list, print this many shards of each combination. It then needs no --axis.",
)
@options.selection
@options.mode
@options.timeout
@options.yes
@options.dry_run
@formats.option()
def command(
    job: str | None,
    axes: tuple[str, ...],
    exclude: tuple[str, ...],
    fail_fast: bool,
    failed: bool,
    affected: bool,
    base: str | None,
    only_list: bool,
    shards: int | None,
    selection: ProfileSelection,
    mode: Mode | None,
    timeout: float | None,
    yes: bool,
    dry_run: bool,
    output_format: str,
    rest: tuple[str, ...],
) -> None:
    """Run a job for each combination of profiles, on top of the selected list.

    \b
      tfci matrix test --axis gcc,clang --axis debug,release
      tfci matrix --failed
    """
    signals.set_deadline(timeout)
    checkout, messages = options.current_checkout(), options.messages()
    screen = formats.screen_for(output_format)
    terminal = None if dry_run else screen.terminal()
    finished: dict[Combination, Finished] = {}
    since = options.affected_since(base, affected=affected, is_narrowed=failed)
    if shards and not only_list:
        raise UsageError(
            "--shards goes only with --list.", "To run one shard, use `tfci run JOB --shard I/N`."
        )
    if failed:
        if only_list or mode:
            raise UsageError("--failed goes with neither --list nor --mode.")
        if not dry_run:
            locks.wait_until_idle(checkout, messages)
        past = PastRuns(checkout, selection, messages)
        given = replace(
            options.rerun_arguments(selection, rest, yes=yes, dry_run=dry_run), has_profiles=False
        )
        combinations = matrix.combinations(axes, exclude) if axes else ()
        rerun = reruns.plan(past, given, messages, job=job, combinations=combinations, terminal=terminal)
        if rerun is None:
            messages.info("No cell is open, so there is nothing to run again.")
            if output_format == "json":
                formats.print_json(report.plan_document([]))  # With no runs, a result has the same form.
            return
        cells, runs, finished = rerun.cells, rerun.runs, rerun.passed
    elif job and (axes or shards):
        if shards:
            strategy.check_size(len(matrix.combinations(axes, exclude)), shards)
        request, selection = requests.resolve(checkout, job, requests.JobArguments(rest, mode), selection)
        cells = matrix.expand(checkout, selection, axes, exclude)
        if only_list:
            _print_strategy(cells, strategy.axes_text(axes, exclude), shards, screen)
            return
        runs = matrix.plan(
            cells, {cell.combination: replace(request, affected=since) for cell in cells}, terminal
        )
    else:
        raise UsageError("Name a job and at least one --axis, or pass --failed.")

    if dry_run:
        _show_plans([matrix.selected(run, launch.with_selection) for run in runs], output_format)
        return
    result = _run(cells, runs, finished, screen, fail_fast=fail_fast, yes=yes)
    if output_format == "json":
        formats.print_json(report.document(result, cells))
    signals.raise_if_stopped()
    click.get_current_context().exit(result.exit_code or 0)


def _run(
    cells: Sequence[Cell],
    runs: Sequence[CellRun],
    finished: dict[Combination, Finished],
    screen: Screen,
    *,
    fail_fast: bool,
    yes: bool,
) -> MatrixResult:
    """Run some cells, add them to those that have `finished`, and report all as one result."""
    config = cells[0].config
    for run in runs:
        check_runnable(run.config, run.plan)
        launch.check_output_folder(run.config)
    launch.check_output_folder(config)
    launch.confirm_publishing([run.plan for run in runs], yes=yes)
    messages = options.messages()
    shown = MatrixReport(screen, messages, cells, runs)
    result = matrix_result.running(runs[0].plan.request.job.name, cells)
    with locks.checkout_lock(config.checkout, messages):
        refusals.has_own_result()
        shown.started(result)

    def start(number: int, run: CellRun) -> Sequence[Listener]:
        if run.config.checkout.commit != config.checkout.commit:
            messages.warn("The commit has changed since the matrix began.")
            launch.confirm_publishing([run.plan], yes=yes)
        shown.cell_started(number, run)
        return launch.listeners(run.config, run.plan, screen, yes=yes)

    try:
        for run, outcome in matrix.run(runs, start, launch.with_selection, fail_fast=fail_fast):
            finished[run.cell.combination] = Finished(outcome, run.config.output)
    except (TfciError, Interrupted) as error:
        with signals.shielded():
            shown.finished(matrix_result.stopped(matrix_result.combined(result, cells, finished), error))
        raise
    result = matrix_result.combined(result, cells, finished)
    with signals.shielded():
        shown.finished(result)
    return result


def _print_strategy(cells: Sequence[Cell], axes: str, shards: int | None, screen: Screen) -> None:
    document = strategy.document(cells, axes, shards)
    formats.print_json(document, one_line=True)  # As a step's output takes it.
    screen.host.set_outputs(strategy.outputs(document))


def _show_plans(runs: Sequence[CellRun], output_format: str) -> None:
    for warning in dict.fromkeys(run.plan.masker.text(text) for run in runs for text in run.plan.warnings):
        options.messages().warn(warning)
    if output_format == "json":
        formats.print_json(report.plan_document(runs))
    else:
        Screen().lines(report.plan_lines(runs))
