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
@options.axes
@options.exclude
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
    --axis says which cells must be there.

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
