"""tfci history"""

from pathlib import Path

import click

from tfci.bazel import arguments
from tfci.cli import formats, options
from tfci.features.rerun.lookup import open_history
from tfci.profiles.config import ProfileSelection
from tfci.report import history as report
from tfci.report.screen import Screen
from tfci.runs.store import RUN_ID, HistoryStore
from tfci.runs.timeline import timelines


@click.command("history")
@click.argument("name", metavar="[TARGET | RUN]", required=False)
@options.selection
@formats.option()
def command(name: str | None, selection: ProfileSelection, output_format: str) -> None:
    """List the kept runs, open one by its ID, or show one test over time.

    \b
      tfci history
      tfci history //app:test
    """
    checkout = options.current_checkout()
    history, as_json = open_history(checkout, selection, options.messages()), output_format == "json"
    if not name:
        _show_runs(history, as_json=as_json)
    elif RUN_ID.fullmatch(name):
        entry = history.entry(name)
        if as_json:
            formats.print_json(report.document(history, [entry]))
        else:
            Screen().lines(report.one_run(history, entry))
    else:
        _show_test(history, name, checkout.package_of(Path.cwd()), as_json=as_json)


def _show_runs(history: HistoryStore, *, as_json: bool) -> None:
    entries = [entry for entry in history.entries() if entry.owner == entry.id]
    if as_json:
        formats.print_json(report.document(history, entries))
    elif entries:
        Screen().lines(report.listing(entries))
    else:
        Screen().say(f"The history in {history.folder} has no run yet.")


def _show_test(history: HistoryStore, name: str, package: str, *, as_json: bool) -> None:
    label = arguments.full_label(name, package)
    found = timelines(history, {label, name})
    # A test that is no Bazel target has the name of its step.
    timeline = found[name] if found[name].observations else found[label]
    if as_json:
        formats.print_json(report.timeline_document(history, timeline))
    elif timeline.observations:
        Screen().lines(report.timeline_lines(timeline))
    else:
        Screen().say(f"No run in the history has the test {label}.")
