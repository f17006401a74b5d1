"""The tests that flake most, and those that take longest."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tfci.bazel.names import label_key
from tfci.runs.project_history import ProjectHistory
from tfci.runs.timeline import timelines

_RUNS_TIMED = 10


class FlakyTest(NamedTuple):
    """A test's flakes. The field names are keys of `history --flaky`."""

    label: str
    flakes: int
    runs: int  # Without those of a steady failure.

    @property
    def rate(self) -> float:
        return self.flakes / self.runs


class SlowTest(NamedTuple):
    """A test's median time. The field names are keys of `history --slow`."""

    label: str
    seconds: float


def flakiest(history: ProjectHistory, patterns: Sequence[str] = ()) -> list[FlakyTest]:
    """Return the tests that have flaked, by their share of failed runs."""
    labels = [label for label in history.failed_tests() if _is_chosen(label, patterns)]
    entries = [entry for entry in history.entries if entry.kind != "import"]
    found = []
    for label, timeline in timelines(history, labels, entries).items():
        runs = timeline.apart_from_steady_failures
        if flakes := sum(one.outcome.failed_runs for one in runs):
            found.append(FlakyTest(label, flakes, sum(one.outcome.runs for one in runs)))
    return sorted(found, key=lambda test: (-test.rate, -test.flakes, test.label))


def slowest(history: ProjectHistory, patterns: Sequence[str] = ()) -> list[SlowTest]:
    """Return the tests by their time in the latest runs, and in the latest whole run of each job."""
    runs = [entry for entry in history.entries if entry.kind == "run" and entry.has_ended]
    whole = {(run.job, run.profiles): run for run in reversed(runs) if run.scope == "whole"}
    times = defaultdict(list)
    for record in filter(None, map(history.record_of, {*runs[:_RUNS_TIMED], *whole.values()})):
        for label, test in record.tests.items():
            if test.is_built:
                times[label].append(test.seconds)
    chosen = (label for label in times if _is_chosen(label, patterns))
    found = [SlowTest(label, round(statistics.median(times[label]), 3)) for label in chosen]
    return sorted(found, key=lambda test: (-test.seconds, test.label))


def _is_chosen(label: str, patterns: Sequence[str]) -> bool:
    """Apply absolute target patterns in order, as Bazel does. Those that only exclude start from all tests."""
    is_chosen = all(pattern.startswith("-") for pattern in patterns)
    for pattern in patterns:
        if _matches(label_key(label), label_key(pattern.removeprefix("-"))):
            is_chosen = not pattern.startswith("-")
    return is_chosen


def _matches(label: str, pattern: str) -> bool:
    package, _, name = pattern.partition(":")
    own_package = label.partition(":")[0]
    if package.endswith("/..."):
        return f"{own_package}/".startswith(package.removesuffix("..."))
    return own_package == package if name in ("all", "*", "all-targets") else label == pattern
