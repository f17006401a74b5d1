"""Showing the history: its runs, one of them, or one test over time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfci.record import RunRecord
from tfci.report import summary
from tfci.report.text import Line, counted, short_path, table
from tfci.result import Result
from tfci.runs import output_folder
from tfci.runs.entries import Entry
from tfci.runs.project_history import ProjectHistory
from tfci.runs.timeline import Observation, Timeline
from tfci.util.files import read_tail
from tfci.util.units import format_duration

ROWS_SHOWN = 30
_TAIL_BYTES = 16 * 1024
_MARKS = {"passed": "✓", "flaky": "~", "skipped": "-"}


def listing(entries: Sequence[Entry]) -> Iterator[Line]:
    """Yield a table of the latest runs."""
    rows = [
        [
            *_run_columns(entry),
            (entry.verdict, summary.style_of(entry.verdict)),
            (format_duration(entry.seconds), ""),
            (_asked(entry), ""),
            (f"{entry.failures:,} failed" if entry.failures else "", "red"),
        ]
        for entry in entries[:ROWS_SHOWN]
    ]
    yield from table(rows)
    yield from _note_of_earlier(len(entries))


def one_bisection(entry: Entry, folder: Path) -> list[Line]:
    """Return where a kept bisection's report is."""
    return [*listing([entry]), [("Report   ", "dim"), (short_path(folder / output_folder.PAGE), "")]]


def one_run(entry: Entry, result: Result, folder: Path, name: str) -> list[Line]:
    """Return the summary of an earlier run, which `--from` takes by some name."""
    result.artifacts = []
    if entry.verdict == "interrupted":
        result.verdict = "interrupted"  # The result of a run that was killed still says "running".
    for target in (*result.tests, *result.build_failures):
        target.outputs = []
        if target.log and output_folder.is_inside(target.log, folder):
            target.log_tail = read_tail(Path(target.log), _TAIL_BYTES).decode(errors="replace")
    return [*listing([entry]), *summary.details(result, folder, name=name), *summary.verdict(result)]


def one_shared_run(entry: Entry, record: RunRecord) -> Iterator[Line]:
    """Yield what the shared history has of a run."""
    yield from listing([entry])
    for label, test in record.failures.items():
        yield [(f"{test.status.upper():<9}", summary.style_of(test.status)), (label, "bold")]
    yield [("This run is from the shared history, which has no logs. Its CI job's artifact has them.", "dim")]


def timeline_lines(timeline: Timeline) -> Iterator[Line]:
    """Yield a test's latest outcomes as a table, and then as a strip with its figures."""
    shown = timeline.observations[:ROWS_SHOWN]
    rows = [
        [
            *_run_columns(one.run),
            (describe(one), summary.style_of(one.outcome.status)),
            (format_duration(one.outcome.seconds) if one.outcome.runs else "", ""),
            (_asked(one.run), ""),
        ]
        for one in shown
    ]
    yield from table(rows)
    yield from _note_of_earlier(len(timeline.observations))
    statuses = [one.outcome.status for one in reversed(shown)]
    yield []
    yield [
        (f"{timeline.label}  ", "bold"),
        *((_MARKS.get(one, "✗"), summary.style_of(one)) for one in statuses),
    ]
    yield [(figures(timeline), "")]


def describe(observation: Observation) -> str:
    """Describe an outcome, such as "failed 2 of 3"."""
    outcome = observation.outcome
    if observation.is_cached:
        return f"{outcome.status} (cached)"
    if outcome.runs > 1:
        return f"{outcome.status} {outcome.failed_runs or outcome.runs} of {outcome.runs}"
    return outcome.status


def figures(timeline: Timeline) -> str:
    """Say when a test last passed, and how often it has flaked."""
    text = "It has not passed in these runs."
    if last := timeline.last_pass:
        text = f"It last passed at {commit_of(last.run)}, on {_time_of(last.run)}."
    if executions := len(timeline.executions):
        text += f" It flaked in {timeline.flakes:,} of {counted(executions, 'uncached run')}."
    return text


def commit_of(entry: Entry) -> str:
    return (entry.commit or "no commit")[:12] + ("+dirty" if entry.dirty else "")


def document(history: ProjectHistory, entries: Sequence[Entry]) -> dict[str, Any]:
    """Return the JSON of `tfci history`."""
    return {"schema": 1, "runs": [_row(history, entry) for entry in entries]}


def timeline_document(history: ProjectHistory, timeline: Timeline) -> dict[str, Any]:
    """Return the JSON of `tfci history TARGET`."""
    rows = [
        _row(history, one.run)
        | {"status": one.outcome.status, "cached": one.is_cached, "seconds": one.outcome.seconds}
        for one in timeline.observations
    ]
    return {"schema": 1, "runs": rows}


def _row(history: ProjectHistory, entry: Entry) -> dict[str, Any]:
    folder = history.folder_of(entry)
    return {
        "id": entry.id,
        "kind": "run" if entry.kind == "import" else entry.kind,
        "job": entry.job,
        "verdict": entry.verdict,
        "commit": entry.commit,
        "dirty": bool(entry.dirty),
        "started": entry.started,
        "output": str(folder) if folder else None,
    }


def _run_columns(entry: Entry) -> Line:
    return [(entry.id, "bold"), (_time_of(entry), "dim"), (commit_of(entry), "")]


def _time_of(entry: Entry) -> str:
    return f"{entry.started[:16].replace('T', ' ')} UTC"


def _asked(entry: Entry) -> str:
    profiles = f" ({entry.profiles})" if entry.profiles else ""
    if entry.kind not in ("run", "import"):
        return f"{entry.kind} of {entry.job}{profiles}"
    notes = {
        "whole": "",
        "affected": ", affected",
        "shard": ", a shard",
        "unrelated": ", rerun with other inputs",
    }
    source = ", from elsewhere" if entry.kind == "import" else ""
    return f"{entry.job}{profiles}{notes.get(entry.scope, ', narrowed')}{source}"


def _note_of_earlier(count: int) -> Iterator[Line]:
    if count > ROWS_SHOWN:
        yield [(f"--format json has the {counted(count - ROWS_SHOWN, 'earlier run')} too.", "dim")]
