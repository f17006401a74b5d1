"""tfci merge"""

import contextlib
from pathlib import Path

import click

from tfci.cli import formats, options, refusals
from tfci.errors import TfciError
from tfci.execution import locks
from tfci.features.matrix import merge_report, merging, withdrawal
from tfci.features.rerun.lookup import locate
from tfci.profiles.config import ProfileSelection
from tfci.report.recording import Recorder
from tfci.report.screen import Screen


class _MergeCommand(refusals.RefusableCommand):
    def replace_result(self, ctx: click.Context, error: BaseException) -> None:
        checkout, selection = options.current_checkout(), refusals.selection_in(ctx)
        arguments = ctx.params.get("folders") or ()
        recorder, folder = None, checkout.root / _named_output(selection)
        with contextlib.suppress(TfciError):
            recorder = Recorder(locate(checkout, selection), lambda _: None)
            folder = recorder.config.output
            recorder.config.new_masker(arguments)  # From that, the message's masker learns the secrets.
        with locks.try_locks([checkout.key]) as is_idle:
            if is_idle:
                code, message = refusals.outcome_of(error, "The merge was not made")
                withdrawal.refuse(folder, recorder, arguments, code, message)


def _named_output(selection: ProfileSelection) -> Path:
    """Return the output folder as far as it is known without the project's settings."""
    named = [flag.partition("=")[2] for flag in selection.sets if flag.startswith("output.dir=")]
    name = named[-1] if named else selection.environ.get("TFCI_OUTPUT_DIR")
    return Path(name or "build_output").expanduser()


@click.command("merge", cls=_MergeCommand)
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
    options.refuse_misspelt(checkout, selection)
    config = locate(checkout, selection)
    with locks.checkout_lock(checkout, messages):
        withdrawal.begin(config.output, Recorder(config, messages.warn), folders, messages.warn)
        result = merging.merge(config, folders, axes, exclude, messages)
        refusals.has_own_result()
    folder = config.output.resolve()
    merge_report.show(formats.screen_for(output_format), result, folder)
    if output_format == "json":
        Screen().json(merge_report.document(result, folder))
    click.get_current_context().exit(merge_report.exit_code_of(result))
