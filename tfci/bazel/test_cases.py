"""A test's cases across its shards, runs and attempts, read from JUnit XML of any size in little memory."""

import json
import mmap
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from xml.parsers import expat

from tfci.result import Attempt, Case, Failure, Target
from tfci.util import log
from tfci.util.units import format_size

_Key = tuple[object, ...]

LARGEST_FILE = 512 << 20
_CHUNK = 1 << 20
_LONGEST_TEXT = 64 << 10
# XML forbids most control characters, but test runners write them. Each travels through the parser as a
# private-use character, so that a colour code can be recognised afterwards.
_CONTROL = [number for number in range(32) if chr(number) not in "\t\n\r"]
_HIDE = {number: 0xE000 + number for number in _CONTROL} | {0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD}
_REVEAL = {0xE000 + number: number for number in _CONTROL}
_REFERENCE = re.compile(r"&#(?:x0*([0-9a-fA-F]{1,2})|0*([0-9]{1,2}));")
_UNFINISHED_REFERENCE = re.compile(r"&#?\w*\Z")
# A declaration that can be read as ASCII is not in UTF-16, whatever it says.
_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["'](?!utf-?16)([\w.-]+)""", re.IGNORECASE)
_ROOTS = ("testsuites", "testsuite", "testcase", "testrun")
_FAILURES = ("failure", "error")
# Surefire's tags for the attempts that failed before one passed.
_FLAKY_FAILURES = ("flakyFailure", "flakyError")
_SKIPPED_STATUSES = ("notrun", "disabled", "skipped", "ignored")
_FAILED_STATUSES = ("fail", "failed", "error")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")


def failed_attempts(test: Target) -> list[Attempt]:
    """Return the last attempts that failed, or for a flaky test, the ones that were retried."""
    failed = [attempt for attempt in test.attempts if not attempt.passed]
    return [attempt for attempt in failed if attempt.is_last] or failed


def has_flaky_cases(test: Target) -> bool:
    """Return whether a test's own runner says that it retried a case."""
    paths = (attempt.xml for attempt in test.attempts if may_have_flaky_cases(attempt.xml))
    return any(case.flaky_failures for path in paths for case in read_cases(path))


def spread(test: Target) -> str:
    """Say how much of a test failed, such as "4 of 4 shards" or "1 of 3 runs"."""
    failed = failed_attempts(test)
    parts = []
    for noun, some, every in (
        ("shards", {one.shard for one in failed}, {one.shard for one in test.attempts}),
        ("runs", {one.run for one in failed}, {one.run for one in test.attempts}),
    ):
        if some and len(every) > 1:
            parts.append(f"{len(some)} of {len(every)} {noun}")
    return ", ".join(parts)


def numbered(cases: Iterable[Case]) -> Iterator[Case]:
    """Yield a file's cases, each with its repetition, so that no two have one identity."""
    counts: Counter[int] = Counter()  # By hash, since there may be a million.
    for case in cases:
        key = hash(case.identity)
        case.repetition = counts[key]
        counts[key] += 1
        yield case


def final_cases(test: Target) -> Iterator[Case]:
    """Yield each case once, as its last attempt left it. Over several runs, one failure fails it."""
    attempts = [attempt for attempt in test.attempts if attempt.is_last and attempt.xml]
    runs = len({attempt.run for attempt in attempts})
    if runs <= 1:
        for path in dict.fromkeys(attempt.xml for attempt in attempts):
            yield from read_cases(path)
        return
    failed = _failures_over_runs(attempts, runs)
    seen = set()
    for attempt in attempts:
        for case in numbered(read_cases(attempt.xml)):
            key = _key(attempt, case)
            if key not in seen:
                seen.add(key)
                yield failed.get(key, case)


def _failures_over_runs(attempts: Sequence[Attempt], runs: int) -> dict[_Key, Case]:
    """Return each case that failed, as it first did, with a message that says how often."""
    cases: dict[_Key, Case] = {}
    failed_runs: dict[_Key, set[int]] = {}
    for attempt in (attempt for attempt in attempts if not attempt.passed):
        for case in (case for case in numbered(read_cases(attempt.xml)) if case.failures):
            first = cases.setdefault(_key(attempt, case), case)
            first.failures += [failure for failure in case.failures if failure not in first.failures]
            failed_runs.setdefault(_key(attempt, case), set()).add(attempt.run)
    for key, case in cases.items():
        case.failures[0].message = f"{len(failed_runs[key])} of {runs} runs: {case.failures[0].message}"
    return cases


def _key(attempt: Attempt, case: Case) -> _Key:
    # A placeholder's name may tell the run.
    return (attempt.shard,) if case.is_placeholder else (attempt.shard, *case.identity)


def is_too_large(path: str) -> bool:
    try:
        return os.stat(path).st_size > LARGEST_FILE
    except OSError:
        return False


def may_have_flaky_cases(path: str) -> bool:
    """Return whether a file has the tag of a flaky case. It is far quicker than parsing."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find("<flaky".encode(codec)[:11]) >= 0 for codec in ("ascii", "utf-16-le"))
    except (OSError, ValueError):  # An empty file cannot be mapped.
        return False


def read_cases(path: str, on_damage: Callable[[str], None] | None = None) -> Iterator[Case]:
    """Yield a file's cases, as far as they can be read. If some may be missing, `on_damage` is told why."""
    reader, rest = _Reader(), ""
    try:
        if is_too_large(path):
            raise ValueError(f"it is over the limit of {format_size(LARGEST_FILE)}")
        with open(path, encoding=_encoding_of(path), errors="replace") as file:
            while chunk := file.read(_CHUNK):
                text = rest + chunk
                unfinished = _UNFINISHED_REFERENCE.search(text[-12:])
                rest = unfinished[0] if unfinished else ""
                reader.parser.Parse(_hide_controls(text.removesuffix(rest)))
                yield from reader.take_cases()
        reader.parser.Parse(rest, True)
    except (OSError, ValueError, LookupError, expat.ExpatError) as error:
        if on_damage:
            on_damage(str(error))
    del reader.parser  # Its handlers refer to the reader, and a cycle would keep its buffers for long.
    yield from reader.take_cases()


def _encoding_of(path: str) -> str:
    """Return a file's encoding. The parser cannot be given bytes, since it stops at a colour code."""
    with open(path, "rb") as file:
        start = file.read(200)
    declared = _ENCODING.match(start)
    return declared[1].decode() if declared else json.detect_encoding(start)


def _hide_controls(text: str) -> str:
    def hide(reference: re.Match[str]) -> str:
        number = int(reference[1], 16) if reference[1] else int(reference[2])
        return chr(_HIDE[number]) if number in _HIDE else reference[0]

    text = _REFERENCE.sub(hide, text)
    # Searching for each character is many times quicker than one pattern for all.
    for number, stand_in in _HIDE.items():
        text = text.replace(chr(number), chr(stand_in))
    return text


def _revealed(text: str) -> str:
    return text if text.isascii() else text.translate(_REVEAL)


class _Reader:
    """Collects cases from the parser's callbacks. It keeps no text but that of failures."""

    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start_root
        self.parser.EndElementHandler = self._end
        self._finished: list[Case] = []
        self._suites = [""]  # The path of each suite that is open.
        self._suite_name = ""
        self._case: Case | None = None
        self._status = ""
        self._failure: Failure | None = None

    def take_cases(self) -> list[Case]:
        cases, self._finished = self._finished, []
        return cases

    def _start_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag not in _ROOTS:
            raise ValueError(f"it starts with <{log.masker.part(tag, 0, 40)}>, which is not JUnit's XML")
        self.parser.StartElementHandler = self._start
        self._start(tag, attributes)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        get, case = attributes.get, self._case
        if tag == "testcase":
            if case:  # Node's runner puts a test's subtests inside it.
                self._finished.append(case)
            self._case = self._new_case(attributes)
        elif tag == "testsuite":
            self._suite_name = _revealed(get("name", ""))
            self._suites.append(f"{self._suites[-1]}/{self._suite_name}")
        elif case and tag == "skipped":
            case.skipped = _shortened(_revealed(get("message", "")))
            self._status = "todo" if get("type") == "todo" else self._status
        elif tag in _FAILURES or (case and tag in _FLAKY_FAILURES):
            if case is None:  # A suite's own, as from its set-up.
                case = self._new_case({"name": "(suite)"})
                self._finished.append(case)
            message = get("message", "")
            self._failure = Failure(
                _shortened(_revealed(message)), "", get("file", ""), _line(get("line", ""))
            )
            self._failure.type, self._failure.is_cut = get("type", ""), len(message) > _LONGEST_TEXT
            if tag in _FAILURES:
                case.failures.append(self._failure)
            else:
                case.flaky_failures = (*case.flaky_failures, self._failure)
            self.parser.CharacterDataHandler = self._add_text

    def _new_case(self, attributes: dict[str, str]) -> Case:
        get = attributes.get
        case = Case(get("name", ""), get("classname", ""), 0.0, get("file", ""), suite=self._suites[-1])
        if time := get("time"):
            case.seconds = _seconds(time)
        if line := get("line"):
            case.line = _line(line)
        self._status = get("status", "").lower()
        if self._status in _SKIPPED_STATUSES:
            case.skipped = ""
        if not case.classname:
            # Bazel writes one such case for a test that wrote no XML of its own.
            case.is_placeholder = "duration" in attributes and case.name == self._suite_name
            if not case.is_placeholder:
                case.classname = case.suite.lstrip("/")
        if not (case.name.isascii() and case.classname.isascii()):
            case.name, case.classname = _revealed(case.name), _revealed(case.classname)
        return case

    def _add_text(self, text: str) -> None:
        if failure := self._failure:
            failure.is_cut |= len(failure.text) + len(text) > _LONGEST_TEXT
            failure.text += text
            if (
                len(failure.text) > 2 * _LONGEST_TEXT
            ):  # Far more is held than is kept, so that masking sees whole secrets.
                failure.text = failure.text[:_LONGEST_TEXT] + failure.text[-_LONGEST_TEXT:]

    def _end(self, tag: str) -> None:
        if tag == "testcase" and self._case:
            if self._status in _FAILED_STATUSES and not self._case.failures:
                self._case.failures.append(Failure(f'status="{self._status}"', ""))
            elif self._status == "todo":  # Node lists its failure, which is expected.
                self._case.failures.clear()
            self._finished.append(self._case)
            self._case = None
        elif tag == "testsuite":
            self._suites.pop()
        elif self._failure and tag in (*_FAILURES, *_FLAKY_FAILURES):
            self.parser.CharacterDataHandler = None
            self._failure.text = _shortened(_revealed(self._failure.text))
            self._failure = None


def _shortened(text: str) -> str:
    """Keep the start and the end, in whole lines. They are masked here, since half a secret could not be."""
    if len(text) <= _LONGEST_TEXT:
        return text
    head = log.masker.part(text, 0, _LONGEST_TEXT // 2)
    start = head.rpartition("\n")[0] or head.rpartition(" ")[0]
    end = log.masker.part(text, len(text) - _LONGEST_TEXT // 4, len(text)).partition("\n")[2]
    return f"{start}\n...\n{end}"


def _seconds(text: str) -> float:
    # Surefire writes "1,024.12", and a runner in another locale "0,5".
    plain = text.replace(",", "." if _DECIMAL_COMMA.fullmatch(text) else "")
    try:
        seconds = float(plain)
    except ValueError:
        return 0.0
    return seconds if 0 <= seconds < 1e9 else 0.0


def _line(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None
