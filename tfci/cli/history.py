"""tfci history"""

from pathlib import Path

import click

from tfci.bazel import arguments
from tfci.cli import formats, options
from tfci.errors import UsageError
from tfci.features.rerun.lookup import PastRun, PastRuns, locate, open_history
from tfci.profiles.config import Config, ProfileSelection
from tfci.report import history as report
from tfci.report.screen import Screen
from tfci.report.text import Line, counted
from tfci.runs import bookmark
from tfci.runs.output_folder import RECORD, run_id_in
from tfci.runs.project_history import ProjectHistory
from tfci.runs.record_file import RUN_ID
from tfci.runs.store import HistoryStore
from tfci.runs.timeline import timelines
from tfci.system import shell


@click.command("history")
@click.argument("names", metavar="[TARGET | RUN | PATTERN... | FOLDER...]", nargs=-1)
@click.option(
    "--flaky", is_flag=True, help="Rank the tests that match some PATTERNs by how often they flake."
)
@click.option("--slow", is_flag=True, help="Rank the tests that match some PATTERNs by their time.")
@click.option(
    "--push",
    is_flag=True,
    help="Add this machine's runs, or those in some output FOLDERs, to the history of history.remote.",
)
@options.selection
@formats.option()
def command(
    names: tuple[str, ...],
    flaky: bool,
    slow: bool,
    push: bool,
    selection: ProfileSelection,
    output_format: str,
) -> None:
    """List the kept runs, open one, show one test over time, rank the tests, or share the runs.

    RUN is an ID, an output folder, or the zip of one.

    \b
      tfci history
      tfci history //app:test
      tfci history --flaky //app/...
      tfci history --push build_output
    """
    if flaky + slow + push > 1:
        raise UsageError("Choose one of --flaky, --slow and --push.")
    if len(names) > 1 and not (flaky or slow or push):
        raise UsageError("Name one target or one run.", "--flaky and --slow take several patterns.")
    checkout = options.current_checkout()
    options.refuse_misspelt(checkout, selection)
    as_json, messages = output_format == "json", options.messages()
    if names and not (flaky or slow or push) and _names_a_run(names[0]):
        _show_run(PastRuns(checkout, selection, messages), names[0], as_json=as_json)
        return
    config = locate(checkout, selection)
    local = open_history(config, bookmark.read(checkout).last, messages)
    if push:
        _push(config, local, names, as_json=as_json)
        return
    history = ProjectHistory.read(config, local, local.entries(), messages)
    package = checkout.package_of(Path.cwd())
    if flaky or slow:
        _show_ranking(history, names, package, flaky=flaky, as_json=as_json)
    elif names:
        _show_test(history, names[0], package, as_json=as_json)
    else:
        _show_runs(history, as_json=as_json)


def _names_a_run(name: str) -> bool:
    """Tell a run from a target, whose name may be that of any folder."""
    if name.startswith(("//", "@", ":")):
        return False
    is_output_folder = run_id_in(Path(name)) or any(Path(name).glob(f"*/{RECORD}"))
    return bool(RUN_ID.fullmatch(name) or is_output_folder or ".zip/" in f"{name}/".lower())


def _push(config: Config, local: HistoryStore, folders: tuple[str, ...], *, as_json: bool) -> None:
    from tfci.runs import pushing, shared

    checkout, remote = config.checkout, config.settings.history.remote
    if not remote:
        raise UsageError("--push needs history.remote.", "Set it to a git remote, such as origin.")
    config.new_masker()  # From that, the debug log learns a token in the remote's address.
    if folders:
        records = pushing.of_folders([Path(folder) for folder in folders], checkout)
    else:
        records = pushing.of_history(local, checkout)
    pushed = shared.push(checkout.root, remote, records, options.messages())
    runs = [record.id for record in pushed if record.kind == "run"]
    if as_json:
        formats.print_json({"schema": 1, "pushed": runs})
    elif pushed:
        repeats = len(pushed) - len(runs)
        also = f" and {counted(repeats, 'trial')}" if repeats else ""
        Screen().say(f"Added {counted(len(runs), 'run')}{also} to the shared history.")
    else:
        Screen().say("No run is new to the shared history.")


def _show_run(past: PastRuns, name: str, *, as_json: bool) -> None:
    history = ProjectHistory(past.history, past.entries, ())
    try:
        run = past.find(name)
    except UsageError:
        if not (RUN_ID.fullmatch(name) and _show_shared_run(past.with_shared(), name, as_json=as_json)):
            raise
        return
    if as_json:
        formats.print_json(report.document(history, [run.entry]))
    else:
        Screen().lines(_lines_of(run))


def _lines_of(run: PastRun) -> list[Line]:
    if run.entry.kind == "bisection":
        return report.one_bisection(run.entry, run.folder)
    name = shell.join([str(run.artifact)]) if run.artifact else run.entry.id
    return report.one_run(run.entry, run.result, run.folder, name)


def _show_shared_run(history: ProjectHistory, run_id: str, *, as_json: bool) -> bool:
    """Show a run that only the shared history has. Return whether it has it."""
    entry = next((one for one in history.entries if one.id == run_id and history.is_shared(one)), None)
    if entry is None or (record := history.record_of(entry)) is None:
        return False
    if as_json:
        formats.print_json(report.document(history, [entry]))
    else:
        Screen().lines(report.one_shared_run(entry, record))
    return True


def _show_runs(history: ProjectHistory, *, as_json: bool) -> None:
    entries = [
        entry
        for entry in history.entries
        if entry.owner == entry.id and entry.kind != "trial" and entry.verdict != "damaged"
    ]
    if as_json:
        formats.print_json(report.document(history, entries))
    elif entries:
        Screen().lines(report.listing(entries))
    else:
        Screen().say(f"The history in {history.local.folder} has no run yet.")


def _show_test(history: ProjectHistory, name: str, package: str, *, as_json: bool) -> None:
    label = arguments.full_label(name, package)
    found = timelines(history, {label, name}, history.entries)
    # A test that is no Bazel target has the name of its step.
    timeline = found[name] if found[name].observations else found[label]
    if as_json:
        formats.print_json(report.timeline_document(history, timeline))
    elif timeline.observations:
        Screen().lines(report.timeline_lines(timeline))
    else:
        Screen().say(f"No run in the history has the test {label}.")


def _show_ranking(
    history: ProjectHistory, typed: tuple[str, ...], package: str, *, flaky: bool, as_json: bool
) -> None:
    from tfci.report import rankings as shown
    from tfci.runs import rankings

    patterns = [rankings.absolute_pattern(pattern, package) for pattern in typed]
    tests = rankings.flakiest(history, patterns) if flaky else rankings.slowest(history, patterns)
    if as_json:
        formats.print_json(shown.document(tests))
    elif tests:
        Screen().lines(shown.lines(tests))
    else:
        subject = "No such test" if patterns else "No test"
        Screen().say(f"{subject} has {'flaked' if flaky else 'run'} in the history's runs.")
