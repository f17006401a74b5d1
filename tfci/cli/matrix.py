"""tfci matrix"""

import json
from collections.abc import Sequence
from dataclasses import replace

import click

from tfci.cli import formats, launch, options, refusals
from tfci.errors import Interrupted, TfciError, UsageError
from tfci.events import Listener
from tfci.execution import locks, signals
from tfci.execution.preflight import check_runnable
from tfci.history.lookup import PastRuns
from tfci.jobs import requests
from tfci.jobs.rerun import Given
from tfci.matrix import cells as matrix
from tfci.matrix import reruns
from tfci.matrix import result as matrix_result
from tfci.matrix.cells import Cell, CellRun, Combination
from tfci.matrix.result import Finished, MatrixResult
from tfci.owned_files import OwnedFiles
from tfci.profiles.config import Selection
from tfci.report import job_summary, output_files, plans
from tfci.report import matrix as report
from tfci.report.job_log import JobLog
from tfci.report.recorder import Recorder
from tfci.report.screen import Screen
from tfci.report.text import unstyled
from tfci.request import Mode


@click.command("matrix", cls=refusals.LaunchingCommand)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@click.option(
    "--axis",
    "axes",
    metavar="LIST",
    multiple=True,
    shell_complete=options.complete_profiles,
    help="Profiles of which each run takes one.",
)
@click.option(
    "--exclude", metavar="LIST", multiple=True, help="Leave out the combinations that have all of these."
)
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--failed", is_flag=True, help="Run what the latest red matrix left open. Never publishes.")
@options.affected
@options.base
@click.option(
    "--list", "only_list", is_flag=True, help="Print the combinations for GitHub's strategy.matrix."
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
    selection: Selection,
    mode: Mode | None,
    timeout: float | None,
    yes: bool,
    dry_run: bool,
    output_format: str,
    rest: tuple[str, ...],
) -> None:
    """Run a job for each combination of profiles, on top of the selected list."""
    signals.set_deadline(timeout)
    checkout, messages = options.current_checkout(), options.messages()
    screen = formats.screen_for(output_format)
    terminal = None if dry_run else screen.terminal()
    finished: dict[Combination, Finished] = {}
    since = options.affected_since(base, affected=affected, is_narrowed=failed)
    if failed:
        if only_list or mode:
            raise UsageError("--failed goes with neither --list nor --mode.")
        if not dry_run:
            locks.wait_until_idle(checkout, messages)
        past, given = PastRuns(checkout, selection, messages), Given(selection, rest, has_profiles=False)
        combinations = matrix.combinations(axes, exclude) if axes else ()
        rerun = reruns.plan(past, given, messages, job=job, combinations=combinations, terminal=terminal)
        if rerun is None:
            messages.info("No cell is open, so there is nothing to run again.")
            return
        cells, runs, finished = rerun.cells, rerun.runs, rerun.passed
    elif job and axes:
        request, selection = requests.resolve(checkout, job, requests.JobArguments(rest, mode), selection)
        cells = matrix.expand(checkout, selection, axes, exclude)
        if only_list:
            _print_strategy(cells, screen)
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
    result = _begin(cells, runs)

    def start(number: int, run: CellRun) -> Sequence[Listener]:
        if run.config.checkout.commit != config.checkout.commit:
            options.messages().warn("The commit has changed since the matrix began.")
            launch.confirm_publishing([run.plan], yes=yes)
        heading = report.heading(number, len(runs), run)
        JobLog(screen).begin_unfolded(unstyled(heading))
        screen.lines(heading)
        return launch.listeners(run.config, run.plan, screen, yes=yes)

    try:
        for run, outcome in matrix.run(runs, start, launch.with_selection, fail_fast=fail_fast):
            finished[run.cell.combination] = Finished(outcome, run.config.output)
    except (TfciError, Interrupted) as error:
        with signals.shielded():
            _report(
                matrix_result.stopped(matrix_result.combined(result, cells, finished), error), cells, screen
            )
        raise
    result = matrix_result.combined(result, cells, finished)
    with signals.shielded():
        _report(result, cells, screen)
    return result


def _begin(cells: Sequence[Cell], runs: Sequence[CellRun]) -> MatrixResult:
    """Clear the output folders, or an earlier pass would stand for a cell that never gets to run."""
    config, messages = cells[0].config, options.messages()
    result = matrix_result.running(runs[0].plan.request.job.name, cells)
    recorder = Recorder(config, messages.warn)
    with locks.checkout_lock(config.checkout, messages):
        refusals.run_has_begun()
        parents = [cell.config.output for cell in cells]
        for folder in dict.fromkeys(
            [*parents, *(run.config.output for run in runs if run.config.output.exists())]
        ):
            recorder.adopt(folder)
            output_files.remove_last_run(OwnedFiles(folder, messages.warn))
        output_files.write_result(OwnedFiles(config.output, messages.warn), result)
    return result


def _report(result: MatrixResult, cells: Sequence[Cell], screen: Screen) -> None:
    folder = cells[0].config.output
    with_page = any(cell.config.settings.output.index_html for cell in cells)
    report.write_files(OwnedFiles(folder, options.messages().warn), result, with_page=with_page)
    lines = [[], *report.lines(result, folder)]
    title = f"Matrix of {result.job}"
    JobLog(screen).begin_unfolded(title)
    screen.lines(lines)
    screen.host.add_summary([f"<h3>{job_summary.inert(title)}</h3>", job_summary.preformatted(lines)])
    screen.host.set_outputs(
        {"verdict": result.verdict, "exit-code": str(result.exit_code), "output-dir": str(folder)}
    )


def _print_strategy(cells: Sequence[Cell], screen: Screen) -> None:
    strategy = report.github_strategy(cells)
    formats.print_json(strategy, one_line=True)  # As a step's output takes it.
    date = next((row["date"] for row in strategy["include"] if "date" in row), "")
    screen.host.set_outputs({"matrix": json.dumps(strategy), "date": date})


def _show_plans(runs: Sequence[CellRun], output_format: str) -> None:
    for warning in dict.fromkeys(run.plan.masker.text(text) for run in runs for text in run.plan.warnings):
        options.messages().warn(warning)
    if output_format == "json":
        formats.print_json(report.plan_document(runs))
        return
    for number, run in enumerate(runs, 1):
        Screen().lines(
            [*report.heading(number, len(runs), run), *plans.lines(run.plan.masker.data(run.plan.steps))]
        )
