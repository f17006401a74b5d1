"""tfci matrix"""

import json
from collections.abc import Sequence

import click

from tfci import matrix
from tfci.cli import formats, launch, options
from tfci.events import Listener
from tfci.execution import signals
from tfci.jobs import requests
from tfci.profiles.config import Selection
from tfci.report import github, output_files
from tfci.report import matrix as report
from tfci.request import Mode


@click.command("matrix", cls=options.CommandWithRest)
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
@options.selection
@options.mode
@options.timeout
@options.yes
@formats.option()
def command(
    job: str,
    axes: tuple[str, ...],
    exclude: tuple[str, ...],
    fail_fast: bool,
    only_list: bool,
    selection: Selection,
    mode: Mode | None,
    timeout: float | None,
    yes: bool,
    output_format: str,
    rest: tuple[str, ...],
) -> None:
    """Run a job for each combination of profiles, on top of the selected list."""
    signals.set_deadline(timeout)
    checkout = options.current_checkout()
    request, selection = requests.resolve(checkout, job, requests.JobArguments(rest, mode), selection)
    cells = matrix.expand(checkout, selection, axes, exclude)
    if only_list:
        line = json.dumps(report.github_strategy(cells))  # One line, as a step's output takes it.
        click.echo(line)
        if github.is_active():
            github.set_outputs({"matrix": line})
        return

    screen = formats.screen_for(output_format)
    runs = matrix.plan(cells, request, screen.terminal())
    launch.confirm_publishing([run.plan for run in runs], yes=yes)
    # Or an earlier pass would stand for a cell that never gets to run.
    for run in runs:
        output_files.remove_last_run(run.parent_output)
        output_files.remove_last_run(run.config.output)

    def start(number: int, run: matrix.CellRun) -> Sequence[Listener]:
        screen.lines(
            [[], [(f"### {number} of {len(runs)}: {','.join(run.cell.combination)}", "bold magenta")]]
        )
        return launch.listeners(run.config, run.plan, screen)

    results = matrix.run(runs, start, fail_fast=fail_fast)
    screen.lines([[], *report.grid_lines(cells, results)])
    failure = matrix.first_failure(results.values())
    verdict, code = (failure.verdict, failure.exit_code or 0) if failure else ("passed", 0)
    if github.is_active():
        github.set_outputs(
            {"verdict": verdict, "exit-code": str(code), "output-dir": str(runs[0].parent_output)}
        )
    if output_format == "json":
        formats.print_json(report.document(runs, results))
    signals.raise_if_stopped()
    click.get_current_context().exit(code)
