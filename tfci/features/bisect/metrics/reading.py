"""Reading a metric's number from one run."""

import re
from dataclasses import replace
from pathlib import Path

from tfci.events import Listener, Notifier
from tfci.features.bisect.output_search import OutputSearch
from tfci.features.bisect.result import Probe, ProbeOutcome
from tfci.features.bisect.values import SECONDS, WHEEL_SIZE
from tfci.masking import Masker
from tfci.request import kind_of
from tfci.result import Result, StepResult

_GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d+)?")
# Squares of larger numbers would overflow.
_LARGEST = 1e100
_LINES_QUOTED = 20


class NoNumber(Exception):
    """A run gave no number. The message says why."""


class Meter(Listener):
    """Watches one run, and then gives its number."""

    def __init__(self, metric: str, notifier: Notifier, masker: Masker) -> None:
        self._metric, self._notifier, self._masker = metric, notifier, masker
        self._finder = None if metric in (SECONDS, WHEEL_SIZE) else OutputSearch(metric, find_all=True)
        self._tail = b""

    def step_started(self, step: StepResult) -> None:
        if self._finder:
            self._finder.finish()

    def unmasked_output(self, chunk: bytes) -> None:
        if self._finder:
            self._finder.feed(chunk)

    def output(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-4000:]

    def add_number(self, probe: Probe, result: Result) -> Probe:
        """Return the probe of a run with its number, or as a skip if it has none."""
        try:
            # A crash cuts a time or a wheel short. A printed number may be why the run failed.
            if probe.outcome != "good" and not (probe.outcome == "bad" and self._finder):
                raise NoNumber(probe.reason)
            value = self._read(result)
        except NoNumber as reason:
            tail = "\n".join(self._tail.decode(errors="replace").strip().split("\n")[-_LINES_QUOTED:])
            outcome: ProbeOutcome = "hang" if probe.outcome == "hang" else "skip"
            return replace(probe, outcome=outcome, reason=str(reason), error=tail)
        if probe.outcome == "bad":
            return replace(probe, failed_values=(value,))
        return replace(probe, values=(value,))

    def _read(self, result: Result) -> float:
        if self._finder:
            return self._printed_number(self._finder, result)
        if self._metric == WHEEL_SIZE:
            if wheel := wheel_of(result):
                return wheel.stat().st_size
            raise NoNumber("it made no wheel")
        if result.tests:
            return sum(test.seconds for test in result.tests)
        assert result.record
        steps = zip(result.steps, result.record.steps, strict=True)
        return sum(step.seconds for step, own in steps if _is_timed(step) and kind_of(own.id) != "optional")

    def _printed_number(self, in_output: OutputSearch, result: Result) -> float:
        """Return the last match in the tests' logs, or else in the output."""
        in_output.finish()
        in_logs = OutputSearch(self._metric, find_all=True)
        for test in result.tests:
            for attempt in sorted(test.attempts, key=lambda attempt: (attempt.run, attempt.shard)):
                in_logs.feed_file(attempt.log)
        finder = in_logs if in_logs.found else in_output
        if finder.last is None:
            raise NoNumber("the --metric pattern is not in its output")
        if finder.count > 1:
            self._notifier.warn(
                "The --metric pattern matches more than once in a run. The last match counts."
            )
        match = finder.last
        group = next((number for number, text in enumerate(match.groups(), 1) if text), None)
        start, end = match.span(group) if group else (0, 0)
        try:
            return parse_number(match.string[start:end])
        except ValueError:
            shown = self._masker.part(match.string, start, end).strip()[
                :80
            ]  # The pattern too may cut a secret.
            raise NoNumber(f"the --metric pattern captured '{shown}', which is no finite number") from None


def wheel_of(result: Result) -> Path | None:
    """Return the largest wheel that a run made."""
    wheels = [artifact for artifact in result.artifacts if artifact.path.endswith(".whl")]
    return Path(max(wheels, key=lambda wheel: wheel.size).path) if wheels else None


def parse_number(text: str) -> float:
    """Return a number as programs print it, with or without commas between its thousands."""
    text = text.strip()
    value = float(text.replace(",", "") if _GROUPED_DIGITS.fullmatch(text) else text)
    if not abs(value) < _LARGEST:
        raise ValueError("it is no finite number")
    return value


def _is_timed(step: StepResult) -> bool:
    # Bazel does not build again what it has built, so a build's time says nothing.
    return bool(step.argv) and step.bazel_verb in ("", "run")
