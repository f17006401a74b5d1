"""JUnit XML: one file of test cases, and the shell's file of Bazel invocations.

Cases are written as they are read, since a test may have hundreds of thousands.
"""

import re
import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from tfci.bazel.test_cases import final_cases
from tfci.diagnostics.excerpt import leading_place
from tfci.masking import Masker, without_escapes
from tfci.report import stored_junit
from tfci.report.stored_junit import StoredSuite
from tfci.report.text import last_lines, plain
from tfci.result import Case, Failure, Result, StepResult, Target

JOB_SUITE = "tfci"  # It stands for the whole job.
_OUTCOMES = {"failed": "failure", "timeout": "error", "unbuilt": "error", "skipped": "skipped"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_IN_MEMORY = 4 << 20
_CASES_PER_WRITE = 100
_NAMES_CACHED = 16
_LONGEST_MESSAGE = 1000
_ENTITIES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
)
_NEEDS_ESCAPING = re.compile(r"[^ !#-%'-;=?-~]")


# The XML of a case, and the tag of its outcome, which is empty for a pass.
_Entry = tuple[str, str]


class _Suite(NamedTuple):
    name: str
    seconds: float
    entries: Iterable[_Entry]


def write_tests(file: IO[bytes], result: Result, masker: Masker) -> None:
    """Write junit.xml, with a suite for each target. The masker is for the tests' own XML."""

    @lru_cache(_NAMES_CACHED)  # Neighbouring cases have the same class and file.
    def escape(name: str) -> str:
        return _escaped(masker.text(without_escapes(name) if "\x1b" in name else name))

    targets = (*result.build_failures, *result.tests)
    suites = [_Suite(target.label, target.seconds, _entries(target, masker, escape)) for target in targets]
    # A run can fail with no test to blame, and a reader of this file must still see red.
    is_red = result.verdict != "passed" and not result.failures
    if is_red or not suites:
        suites.append(_job_suite(result, is_red=is_red))
    _write(file, suites)


def write_joined(file: IO[bytes], stored: Sequence[StoredSuite], result: Result, *, is_red: bool) -> None:
    """Write junit.xml from the suites of other such files. `is_red` adds the result's message as an error."""
    _write(file, [_job_suite(result, is_red=is_red)] if is_red or not stored else [], stored)


def _job_suite(result: Result, *, is_red: bool) -> _Suite:
    job = Case(result.job, JOB_SUITE, result.seconds)
    output = result.failed_step.log_tail if result.failed_step else ""
    entry = _entry_with(job, "error", result.message, output) if is_red else _entry(job, "", "")
    return _Suite(JOB_SUITE, result.seconds, [entry])


def write_invocations(file: IO[bytes], result: Result) -> None:
    """Write sponge_log.xml, with a case for each Bazel command."""
    steps = (step for step in result.steps if step.bazel_verb and step.status != "skipped")
    _write(file, [_Suite("Bazel Invocations", result.seconds, map(_invocation, steps))])


def _invocation(step: StepResult) -> _Entry:
    name = step.links[-1].rpartition("/")[2] if step.links else f"'{step.name}'"
    case = Case(f"{step.bazel_verb.title()} invocation {name}", "bazel", step.seconds)
    facts = {"bazel_command": shlex.join(step.argv), "description": " ".join(step.links)}
    rows = (f'<property name="{key}" value="{_escaped(value)}"/>' for key, value in facts.items() if value)
    body, tag = f"<properties>{''.join(rows)}</properties>", ""
    if step.status != "passed":
        tag = "failure" if step.exit_code == 3 else "error"
        output = _tail("\n".join([step.log_tail, *step.links]))
        body += _outcome(tag, Failure(f"Bazel invocation {name} failed.", output))
    return _entry(case, tag, body)


def _entries(target: Target, masker: Masker, escape: Callable[[str], str]) -> Iterator[_Entry]:
    """Yield a test's own cases. Bazel's verdict wins over them, since a test can die after writing them."""
    verdict = _OUTCOMES.get(target.status)
    flaky = {case.name: case.message for case in target.failed_cases} if target.status == "flaky" else {}
    any_case = explained = False
    for case in _cases(target):
        tag = body = ""
        name = masker.text(case.full_name) if flaky else ""
        if case.failures and verdict:
            tag, explained = "failure", True
            body = "".join(_outcome(tag, _masked(one, masker, target)) for one in case.failures)
        elif case.skipped is not None:
            tag, body = "skipped", _outcome("skipped", Failure(masker.text(case.skipped), ""))
        elif case.flaky_failures:
            explained |= not verdict
            body = "".join(
                _outcome("flakyFailure", _masked(one, masker, target)) for one in case.flaky_failures
            )
        elif name in flaky:
            explained, body = True, _outcome("flakyFailure", Failure("It failed, then passed.", flaky[name]))
        case.classname = case.classname or target.label
        any_case = True
        yield _entry(case, tag, body, escape)

    whole = Case(target.label, target.label, target.seconds, target.file, target.line)
    if not explained and (verdict or target.status == "flaky"):
        yield _entry_with(whole, verdict or "flakyFailure", target.status, target.error or target.log_tail)
    elif not any_case:
        yield _entry(whole, "", "")


def _cases(target: Target) -> Iterator[Case]:
    in_xml = final_cases(target) if target.status in ("passed", "flaky", "failed") else iter(())
    if not target.cases:
        return in_xml
    # What the log says of a failure is better than a placeholder.
    return chain((case for case in in_xml if not case.is_placeholder), target.cases)


def _masked(failure: Failure, masker: Masker, target: Target) -> Failure:
    message, text = (masker.text(without_escapes(text)) for text in (failure.message, failure.text))
    place = leading_place(text)
    if place and not failure.file:
        return Failure(message, text, place[1], int(place[2]))
    return Failure(
        message, text or target.error or _tail(target.log_tail), masker.text(failure.file), failure.line
    )


def _tail(log: str) -> str:
    return "\n".join(last_lines(log, 200))


def _entry_with(case: Case, tag: str, message: str, log: str) -> _Entry:
    return _entry(case, tag, _outcome(tag, Failure(message, _tail(log))))


def _entry(case: Case, outcome: str, body: str, escape: Callable[[str], str] | None = None) -> _Entry:
    escape = escape or _escaped
    file = f' file="{escape(case.file)}"' if case.file else ""
    line = "" if case.line is None else f' line="{case.line}"'
    end = f">{body}</testcase>" if body else "/>"
    names = f'name="{escape(case.name)}" classname="{escape(case.classname)}"'
    return f'    <testcase {names} time="{case.seconds:.3f}"{file}{line}{end}\n', outcome


def _outcome(tag: str, failure: Failure) -> str:
    message = _escaped(failure.message[:_LONGEST_MESSAGE])
    text = _escaped(failure.text).replace("&#10;", "\n")
    return f'<{tag} message="{message}"{_place(failure)}>{text}</{tag}>'


def _place(failure: Failure) -> str:
    file = f' file="{_escaped(failure.file)}"' if failure.file else ""
    return file if failure.line is None else f'{file} line="{failure.line}"'


def _escaped(text: str) -> str:
    return plain(text).translate(_ENTITIES) if _NEEDS_ESCAPING.search(text) else text


def _write(file: IO[bytes], suites: Iterable[_Suite], stored: Sequence[StoredSuite] = ()) -> None:
    """Write a document. The counts come before what they count, so the cases wait in temporary files."""
    totals: Counter[str] = Counter()
    with SpooledTemporaryFile(_IN_MEMORY) as body:
        _copy(body, stored, totals)
        for suite in suites:
            with SpooledTemporaryFile(_IN_MEMORY) as cases:
                counts: Counter[str] = Counter()
                entries = iter(suite.entries)
                while batch := list(islice(entries, _CASES_PER_WRITE)):
                    counts.update([outcome for _, outcome in batch])
                    cases.write("".join([xml for xml, _ in batch]).encode())
                totals.update(counts)
                attributes = f'name="{_escaped(suite.name)}" {_counts(counts)} time="{suite.seconds:.3f}"'
                _wrap(body, f"  <testsuite {attributes}>\n", cases, "  </testsuite>\n")
        head = f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {_counts(totals)}>\n'
        _wrap(file, head, body, "</testsuites>\n")


def _copy(file: IO[bytes], suites: Sequence[StoredSuite], totals: Counter[str]) -> None:
    """Write some stored suites, and add their outcomes to the totals."""
    counts = " ".join(f'{name}="%d"' for name in stored_junit.COUNTS)
    for suite, cases in stored_junit.with_cases(suites):
        package = f' package="{_escaped(suite.package)}"' if suite.package else ""
        head = f'name="{_escaped(suite.name)}"{package} {counts % suite.counts} time="{suite.seconds:.3f}"'
        file.write(f"  <testsuite {head}>\n    ".encode())
        for chunk in cases:
            file.write(chunk)
        file.write(b"</testsuite>\n")
    outcomes = {tag: sum(getattr(suite, name) for suite in suites) for name, tag in _COUNTED.items()}
    totals.update(outcomes | {"": sum(suite.tests for suite in suites) - sum(outcomes.values())})


def _counts(outcomes: Counter[str]) -> str:
    by_outcome = "".join(f' {name}="{outcomes[tag]}"' for name, tag in _COUNTED.items())
    return f'tests="{outcomes.total()}"{by_outcome}'


def _wrap(file: IO[bytes], start: str, content: IO[bytes], end: str) -> None:
    file.write(start.encode())
    content.seek(0)
    shutil.copyfileobj(content, file)
    file.write(end.encode())
