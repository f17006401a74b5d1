"""The listeners that show a run in the terminal."""

import time
from pathlib import Path

from tfci.events import Listener, Notifier
from tfci.report import summary
from tfci.report.screen import Screen
from tfci.report.text import Line
from tfci.result import Result, StepResult
from tfci.util.units import format_duration


def warning_line(text: str) -> Line:
    return [("Warning: ", "bold yellow"), (text, "")]


class Messages(Listener):
    """Shows only messages and output, for the commands that are not jobs."""

    wants_styles = True

    def __init__(self, screen: Screen) -> None:
        self.screen = screen

    def output(self, chunk: bytes) -> None:
        self.screen.output(chunk)

    def info(self, text: str, /) -> None:
        self.screen.say(text)

    def warn(self, text: str, /) -> None:
        self.screen.lines([warning_line(text)], to_stderr=True)


class DistinctWarnings(Listener):
    """Passes on each warning only once, since every probe or trial tends to give the same ones."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self._seen: set[str] = set()

    def warn(self, text: str, /) -> None:
        if text not in self._seen:
            self._seen.add(text)
            self._notifier.warn(text)


class Terminal(Messages):
    """Shows a run's steps and output as they come, and its summary at the end."""

    def __init__(self, screen: Screen, output: Path) -> None:
        super().__init__(screen)
        self.folder = output
        self._planned: list[tuple[str, list[str]]] = []
        self._number = 0
        self._progress = ""

    def run_started(self, result: Result) -> None:
        self._planned = [(step.name, step.argv) for step in result.steps]

    def step_started(self, step: StepResult) -> None:
        self._number = self._number_of(step)
        self._progress, started = "", time.monotonic()
        self.screen.lines(summary.step_heading(step))
        head = f"[{self._number}/{len(self._planned)}] {step.name}"
        self.screen.status(lambda: f"{head}  {format_duration(time.monotonic() - started)}  {self._progress}")

    def progress(self, text: str) -> None:
        """Show a text in the status line. An empty one takes that line away for the rest of the step."""
        self._progress = text
        if not text:
            self.screen.status(None)

    def step_finished(self, step: StepResult) -> None:
        self.screen.status(None)

    def run_finished(self, result: Result) -> None:
        self.screen.lines(summary.details(result, self.folder))
        self.screen.lines(summary.verdict(result), to_stderr=result.verdict != "passed")

    def _number_of(self, step: StepResult) -> int:
        """Return a step's number in the plan. After a failure, those before it may have been skipped."""
        try:
            return self._planned.index((step.name, step.argv), self._number) + 1
        except ValueError:  # A secret that was captured since the start has changed how it is masked.
            return self._number + 1
