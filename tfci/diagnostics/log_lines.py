"""Picking the lines of a log that tell how a test or an action failed.

A line counts unless it is known to say nothing of that, as one about a check that passed.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

# A recognised error, another line, or the place where a runner stopped before its end.
LogLine = tuple[Literal["error", "output", "stop"], str]

_FAILED_CHECK = re.compile(r"not ok\b|(?:--- )?FAIL(?:ED)?[: ]|.*\berror: ")
_FATAL = re.compile(
    r"Assertion `.*' failed|Check failed: |terminate called |panicked at |\w+Sanitizer: |Segmentation fault"
)
_FAILURE_WORDS = (
    *("fail", "error", "assert", "expected", "panic", "mismatch", "differ", "not ok", "not met", "undefined"),
    *("fatal", "exception", "sanitizer", "segmentation", "abort", "killed", "terminate"),
)
_DIFFERENCE = ("< ", "> ", "@@ ")
_GTEST_RUN = "[ RUN      ]"
# A check that has begun, or has passed.
_PROGRESS = re.compile(
    r"ok \d|\[ RUN      \]|\[       OK \]|\[  SKIPPED \]|=== RUN|(?:--- )?PASS(?:ED)?\b(?!.*FAIL\w*\W+\d)"
    r"|.* \.\.\. ok$|.* PASSED +\[ *\d+%\]$"
)
# How a runner ends. Its counts change with every test that is added or mended.
_SUMMARY = re.compile(
    r"Ran \d+ tests? in |FAILED \(\w+=\d|(?:=+ )?\d+ (?:failed|passed|errors?)\b.* in [\d.]+s|Tests run: \d"
    r"|\[=+\] \d+ tests? .* ran\.|\[  (?:PASSED|FAILED)  \] \d+ tests?\b|\d+ FAILED TESTS?$|test result: "
    r"|(?:Tests|Test Suites): +\d.* total$|YOU HAVE \d+ DISABLED"
)
_FAILURE_COUNT = re.compile(r"[1-9]\d* (?:fail|error)\w*|(?:fail|error)\w*[:=] ?[1-9]\d*", re.IGNORECASE)
_FRAMING = re.compile(
    r"exec \$\{PAGER|Executing tests from |\[[-=]{10}\]|[-=_]+$|running \d+ tests?$|collect\w+.* \d+ items?"
    r"|[.FEsx]+$|(?:\S+\.py )?[.FEsxX]+ +\[ *\d+%\]$"
)
_TAP_PLAN = re.compile(r"1\.\.(\d{1,9})$")
# What a runner puts around a check's name: its number, its time, and how far the run has got.
_AROUND_NAME = re.compile(r"(?<=^not ok) \d+(?= \S)| \([\d.]+ ?m?s\)$| +\[ *\d+%\]$")
_COMPILERS_MARGIN = re.compile(r"^\d+ +\|")
_MOST_BARE_WORDS = 2


def of_test(lines: Iterable[str], *, has_cases: bool, has_report: bool) -> Iterator[LogLine]:
    """Yield what counts in a test's log.

    With a report of its failed cases, that is only what speaks of a failure or follows the runner's summary.
    """
    previous = unfinished = ""
    has_ended, planned, checks = False, None, 0
    for line in lines:
        checks += line.startswith(("ok ", "not ok "))
        if plan := _TAP_PLAN.match(line):
            planned = int(plan[1])
        elif _SUMMARY.match(line):
            has_ended, unfinished = True, ""
            if not has_cases:
                yield from (("output", count) for count in _FAILURE_COUNT.findall(line))
        elif _PROGRESS.match(line):
            has_ended, unfinished = False, line
        elif not _FRAMING.match(line) and (has_ended or not has_report or _speaks_of_failure(line)):
            is_error = _FATAL.search(line) or (_FAILED_CHECK.match(line) and not has_cases)
            # A bare "FAILED" is about the line before it.
            is_bare = not has_cases and len(line.split()) <= _MOST_BARE_WORDS and _speaks_of_failure(line)
            text = _AROUND_NAME.sub("", line)
            yield ("error" if is_error else "output"), f"{previous} {text}" if is_bare else text
        previous = line
    if unfinished.startswith(_GTEST_RUN) or (planned is not None and checks < planned):
        yield "stop", _AROUND_NAME.sub("", unfinished)
    elif unfinished and planned is None and not has_report:
        yield "output", _AROUND_NAME.sub("", unfinished)  # It may have stopped there without a word.


def of_action(lines: Iterable[str], *, has_errors: bool) -> Iterator[LogLine]:
    """Yield what counts in an action's output. Beside a compiler's errors, its warnings come and go."""
    for line in lines:
        if _FAILED_CHECK.match(line):
            yield "error", _COMPILERS_MARGIN.sub("", line)
        elif not has_errors:
            yield "output", line
        elif _speaks_of_failure(line) and "warning: " not in line:
            yield "output", _COMPILERS_MARGIN.sub("", line)


def _speaks_of_failure(line: str) -> bool:
    lower = line.lower()
    return line.startswith(_DIFFERENCE) or any(word in lower for word in _FAILURE_WORDS)
