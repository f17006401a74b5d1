"""tfci explain"""

import click

from tfci.cli import formats, options
from tfci.features.explain import report
from tfci.features.explain.explaining import chosen_run, rebuild_of
from tfci.features.rerun.lookup import PastRuns
from tfci.profiles.config import ProfileSelection
from tfci.report.screen import Screen


@click.command("explain")
@click.argument("name", metavar="[RUN]", required=False)
@click.option(
    "--against", metavar="RUN", help="Compare with this run, and not with those that tfci would pick."
)
@options.selection
@formats.option()
def command(name: str | None, against: str | None, selection: ProfileSelection, output_format: str) -> None:
    """Say why a run executed its actions, and where its time went.

    A RUN is an ID, an output folder or its zip. The default is the latest run.

    \b
      tfci explain
      tfci explain artifact.zip --format json
    """
    checkout = options.current_checkout()
    options.refuse_misspelt(checkout, selection)
    past = PastRuns(checkout, selection, options.messages())
    run = chosen_run(past, name)
    rebuild = rebuild_of(past, run, chosen_run(past, against) if against else None)
    rebuild = past.config.new_masker().data(rebuild)
    if output_format == "json":
        formats.print_json(report.document(run.record.id, run.result, rebuild))
    else:
        Screen().lines(report.lines(run.record.id, run.result, rebuild))
