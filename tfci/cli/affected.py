"""tfci affected"""

import click

from tfci.cli import formats, options
from tfci.features.affected import report as report
from tfci.features.affected.selection import select
from tfci.jobs import requests
from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.report.screen import Screen
from tfci.request import Mode
from tfci.system import signals


@click.command("affected", cls=options.CommandWithRest)
@click.argument("job", shell_complete=options.complete_jobs)
@options.base
@options.selection
@options.mode
@options.timeout
@formats.option()
def command(
    job: str,
    base: str | None,
    selection: ProfileSelection,
    mode: Mode | None,
    timeout: float | None,
    output_format: str,
    rest: tuple[str, ...],
) -> None:
    """List the targets of a job that a change affects, each with the reason.

    The change is all that differs between the base and the working tree. `tfci run JOB --affected` runs
    those targets.

    \b
      tfci affected test --base main
      tfci affected any -- //app/...
    """
    signals.set_deadline(timeout)
    checkout = options.current_checkout()
    request, selection = requests.resolve(checkout, job, requests.JobArguments(rest, mode), selection)
    found = select(compose(checkout, selection), request, base, options.messages())
    if output_format == "json":
        formats.print_json(report.document(found))
    else:
        Screen().lines(report.lines(found))
