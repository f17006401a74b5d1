"""tfci history"""

import shlex
from pathlib import Path

import click

from tfci.bazel import arguments
from tfci.cli import formats, options
from tfci.features.rerun.lookup import PastRun, PastRuns, locate, open_history
from tfci.profiles.config import ProfileSelection
from tfci.report import history as report
from tfci.report.screen import Screen
from tfci.runs import bookmark
from tfci.runs.output_folder import RECORD, run_id_in
from tfci.runs.record_file import RUN_ID
from tfci.runs.store import HistoryStore
from tfci.runs.timeline import timelines


@click.command("history")
@click.argument("name", metavar="[TARGET | RUN]", required=False)
@options.selection
@formats.option()
def command(name: str | None, selection: ProfileSelection, output_format: str) -> None:
    """List the kept runs, open one, or show one test over time.

    RUN is an ID, an output folder, or the zip of one.

    \b
      tfci history
      tfci history //app:test
    """
    checkout = options.current_checkout()
    as_json, messages = output_format == "json", options.messages()
    if name and _names_a_run(name):
        past = PastRuns(checkout, selection, messages)
        _show_run(past.history, past.find(name), as_json=as_json)
        return
    history = open_history(locate(checkout, selection), bookmark.read(checkout).last, messages)
    if name:
        _show_test(history, name, checkout.package_of(Path.cwd()), as_json=as_json)
    else:
        _show_runs(history, as_json=as_json)


def _names_a_run(name: str) -> bool:
    """Tell a run from a target, whose name may be that of any folder."""
    if name.startswith(("//", "@", ":")):
        return False
    is_output_folder = run_id_in(Path(name)) or any(Path(name).glob(f"*/{RECORD}"))
    return bool(RUN_ID.fullmatch(name) or is_output_folder or ".zip/" in f"{name}/".lower())


def _show_run(history: HistoryStore, run: PastRun, *, as_json: bool) -> None:
    if as_json:
        formats.print_json(report.document(history, [run.entry]))
    elif run.entry.kind == "bisection":
        Screen().lines(report.one_bisection(run.entry, run.folder))
    else:
        name = shlex.quote(str(run.artifact)) if run.artifact else run.entry.id
        Screen().lines(report.one_run(run.entry, run.result, run.folder, name))


def _show_runs(history: HistoryStore, *, as_json: bool) -> None:
    entries = [entry for entry in history.entries() if entry.owner == entry.id and entry.verdict != "damaged"]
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
