"""tfci merge"""

import click

from tfci.cli import formats, options
from tfci.execution import locks
from tfci.features.matrix import merge_report, merging
from tfci.features.rerun.lookup import locate
from tfci.profiles.config import ProfileSelection
from tfci.report.screen import Screen


@click.command("merge")
@click.argument("folders", metavar="FOLDER...", nargs=-1)
@click.option(
    "--axis",
    "axes",
    metavar="LIST",
    multiple=True,
    shell_complete=options.complete_profiles,
    help="An axis of the matrix whose cells must all be there. Repeat it for more axes.",
)
@click.option(
    "--exclude", metavar="LIST", multiple=True, help="Expect no cell that has all of these profiles."
)
@options.selection
@formats.option()
def command(
    folders: tuple[str, ...],
    axes: tuple[str, ...],
    exclude: tuple[str, ...],
    selection: ProfileSelection,
    output_format: str,
) -> None:
    """Make one run from a job's shards, a matrix's cells, or both. It passes only if none is lost.

    FOLDER is an output folder, its zip, or a folder that holds several of those.

    \b
      tfci merge shard-1 shard-2.zip
      tfci merge downloads --axis gcc,clang
    """
    checkout, messages = options.current_checkout(), options.messages()
    config = locate(checkout, selection)
    with locks.checkout_lock(checkout, messages):
        result = merging.merge(config, folders, axes, exclude, messages)
    folder = config.output.resolve()
    merge_report.show(formats.screen_for(output_format), result, folder)
    if output_format == "json":
        Screen().json(merge_report.document(result, folder))
    click.get_current_context().exit(merge_report.exit_code_of(result))
