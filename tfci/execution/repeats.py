"""Joining the results of a step that calls Bazel again and again, to repeat tests as ordinary runs.

`--runs_per_test` will not do. It starts a test's copies together, and gives each of them a seed.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import execution_log
from tfci.bazel.names import label_key
from tfci.diagnostics.symptoms import exit_symptom
from tfci.record import TARGET_STATUSES
from tfci.result import Target


def add_exit_codes(tests: Sequence[Target], log: Path) -> None:
    """Add to some tests' symptoms the exit codes in the execution log of their latest call, and delete it."""
    if not log.exists():
        return
    by_key = {label_key(test.label): test for test in tests}
    for key, code in execution_log.failed_tests(log):
        if test := by_key.get(key):
            test.symptoms = Counter(test.symptoms) + Counter([exit_symptom(code)])
    log.unlink()  # It holds the environment.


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
