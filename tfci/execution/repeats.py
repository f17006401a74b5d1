"""Running tests again and again, for a triage or a bisection: the flags, and reading the results.

A triage calls Bazel once for each run, because `--runs_per_test` starts a test's copies together, and gives
each of them a seed.
"""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfci.bazel import exit_codes
from tfci.bazel.names import label_key
from tfci.diagnostics.symptoms import exit_symptom
from tfci.plan import TESTING_VERBS
from tfci.record import TARGET_STATUSES
from tfci.result import Result, Target

# A cached result is no repeat, a retry stops at the first pass, and a run that fails must count as one.
EVERY_RUN_COUNTS = ("--nocache_test_results", "--flaky_test_attempts=1", "--noruns_per_test_detects_flakes")
# One target's failure does not stop the others.
KEEP_GOING = ("--keep_going", "--test_keep_going")
# A package of another repository may only have failed to download.
_NO_SUCH_TARGET = re.compile(r"Skipping '([^']+)': no such (?:target|package '(?!@+[^@/]))")
_ERROR_IN_BUILD_FILE = re.compile(r'(?:ERROR: |\s*File ")(.*?/BUILD)(?:\.bazel)?(?::\d|", line)')

EXECUTION_LOG_FLAG = "--execution_log_json_file"
_FIELDS = ('  "mnemonic": ', '  "exitCode": ', '  "targetLabel": ')


def reached_targets(result: Result) -> bool:
    """Return whether a run got as far as the targets of its last build or test."""
    if result.verdict == "passed":
        return True
    if result.lacked_memory:
        return False
    is_in_order = result.verdict == "failed" and result.exit_code in exit_codes.ENDS_IN_ORDER
    has_results = bool(result.tests or result.build_failures) or result.exit_code == exit_codes.NO_TESTS
    calls = [step for step in result.steps if step.bazel_verb in ("build", *TESTING_VERBS)]
    return is_in_order and has_results and any(result.failed_step is last for last in calls[-1:])


def missing_labels(log: Path) -> set[str]:
    """Return the labels that name no target, by a run's log.

    Bazel says the same of every target in a BUILD file that has an error, so those do not count.
    """
    missing: set[str] = set()
    broken: set[str] = set()
    with contextlib.suppress(OSError), log.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if "Skipping '" in line:
                if not any(f" defined by {file}" in line for file in broken):
                    missing.update(_NO_SUCH_TARGET.findall(line))
            elif "/BUILD" in line and (error := _ERROR_IN_BUILD_FILE.match(line)):
                broken.add(error[1])
    return missing


def add_exit_codes(tests: Sequence[Target], log: Path) -> None:
    """Add to some tests' symptoms the exit codes in the execution log of their latest call, and delete it."""
    if not log.exists():
        return
    by_key = {label_key(test.label): test for test in tests}
    for key, code in _failed_tests(log):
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


def _failed_tests(path: Path) -> Iterator[tuple[str, int]]:
    """Yield the key of the label, and the exit code, of each test's process that failed."""
    fields: dict[str, Any] = {}
    # The log is a row of indented JSON objects, each with all the inputs of its process.
    with path.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if line.startswith(_FIELDS):
                fields |= json.loads(f"{{{line.strip().rstrip(',')}}}")
            elif line.startswith("}"):
                if fields.get("mnemonic") == "TestRunner" and fields.get("exitCode"):
                    yield label_key(fields.get("targetLabel", "")), fields["exitCode"]
                fields = {}
