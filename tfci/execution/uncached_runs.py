"""What a triage and a bisection share when they run some tests again: the flags, and reading the result."""

import contextlib
import re
from pathlib import Path

from tfci.bazel import exit_codes
from tfci.plan import TESTING_VERBS
from tfci.result import Result

# A cached result is no repeat, a retry stops at the first pass, and a run that fails must count as one.
EVERY_RUN_COUNTS = ("--nocache_test_results", "--flaky_test_attempts=1", "--noruns_per_test_detects_flakes")
# One target's failure does not stop the others.
KEEP_GOING = ("--keep_going", "--test_keep_going")
# A package of another repository may only have failed to download.
_NO_SUCH_TARGET = re.compile(r"Skipping '([^']+)': no such (?:target|package '(?!@+[^@/]))")
_ERROR_IN_BUILD_FILE = re.compile(r'(?:ERROR: |\s*File ")(.*?/BUILD)(?:\.bazel)?(?::\d|", line)')


def reached_targets(result: Result) -> bool:
    """Return whether a run got as far as the targets of its last build or test."""
    if result.verdict == "passed":
        return True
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
    with contextlib.suppress(OSError), log.open(errors="replace") as lines:
        for line in lines:
            if "Skipping '" in line:
                if not any(f" defined by {file}" in line for file in broken):
                    missing.update(_NO_SUCH_TARGET.findall(line))
            elif "/BUILD" in line and (error := _ERROR_IN_BUILD_FILE.match(line)):
                broken.add(error[1])
    return missing
