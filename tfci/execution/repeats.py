"""Calling Bazel again within one step, so that a test's runs follow each other as ordinary runs.

`--runs_per_test` will not do. It starts a test's copies together, and gives each of them a seed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tfci.plan import Command
from tfci.result import TARGET_STATUSES, Result, Target


@dataclass(frozen=True)
class Repeats:
    """A step, and what to call after each of its calls, given the result so far."""

    step: Command
    next_call: Callable[[Result], Command | None]


def merged(tests: Sequence[Target]) -> list[Target]:
    """Return each test once, with the runs of all of its calls."""
    by_label: dict[str, Target] = {}
    for test in tests:
        earlier = by_label.get(test.label)
        by_label[test.label] = _joined(earlier, test) if earlier else test
    return list(by_label.values())


def _joined(earlier: Target, later: Target) -> Target:
    if later.status == "skipped":
        return earlier
    last_run = max((attempt.run for attempt in earlier.attempts), default=0)
    attempts = [
        *(replace(attempt, xml="") for attempt in earlier.attempts),  # The later call has written over it.
        *(replace(attempt, run=last_run + attempt.run) for attempt in later.attempts),
    ]
    return replace(
        min(earlier, later, key=lambda test: TARGET_STATUSES.index(test.status)),
        attempts=attempts,
        seconds=earlier.seconds + later.seconds,
        symptoms=Counter(earlier.symptoms) + Counter(later.symptoms),
    )
