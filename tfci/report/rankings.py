"""Showing the flakiest and the slowest tests: in the terminal, as JSON, and on the page of a run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfci.report import additions
from tfci.report.history import ROWS_SHOWN
from tfci.report.recording import Recorder
from tfci.report.terminal import Messages
from tfci.report.text import Line, counted, table
from tfci.runs import rankings
from tfci.runs.project_history import ProjectHistory
from tfci.runs.rankings import FlakyTest, SlowTest
from tfci.util.units import format_duration

_ROWS_ON_PAGE = 10


def lines(tests: Sequence[FlakyTest | SlowTest]) -> Iterator[Line]:
    """Yield a table of the first tests of a ranking."""
    yield from table([[(figure(test), "yellow"), (test.label, "bold")] for test in tests[:ROWS_SHOWN]])
    if len(tests) > ROWS_SHOWN:
        yield [(f"--format json has the {counted(len(tests) - ROWS_SHOWN, 'further test')} too.", "dim")]


def figure(test: FlakyTest | SlowTest) -> str:
    if isinstance(test, SlowTest):
        return format_duration(test.seconds)
    return f"{test.rate:.1%} ({test.flakes:,} of {counted(test.runs, 'run')})"


def document(tests: Sequence[FlakyTest | SlowTest]) -> dict[str, Any]:
    """Return the JSON of `history --flaky` or `--slow`."""
    return {"schema": 1, "tests": [test._asdict() for test in tests]}


def add_to_page(recorder: Recorder, run_id: str, messages: Messages) -> None:
    """Put the start of both rankings on a run's page, and in the CI job's summary."""
    from tfci.report import pages

    with recorder.errors_as_warnings():
        history = ProjectHistory.read(recorder.config, recorder.history, recorder.history.entries(), messages)
        flakiest, slowest = rankings.flakiest(history), rankings.slowest(history)
        ranked = {"Flakiest tests": flakiest[:_ROWS_ON_PAGE], "Slowest tests": slowest[:_ROWS_ON_PAGE]}
        shown = {title: tests for title, tests in ranked.items() if tests}
        html = pages.render("rankings.html", Path(), rankings=shown, figure=figure)
        additions.fill_section(recorder, run_id, "rankings", html)
        messages.screen.host.add_summary([html.decode()] if shown else [])
