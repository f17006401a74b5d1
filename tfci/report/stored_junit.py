"""Finding the suites in a junit.xml that tfci wrote, perhaps elsewhere, so that they can be copied unread."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.parsers import expat

_CHUNK = 1 << 20
_LONGEST_ELEMENT = 32 << 20
# The elements that tfci writes, by their depth.
_ELEMENTS = (("testsuites",), ("testsuite",), ("testcase",), ("failure", "error", "skipped", "flakyFailure"))
COUNTS = ("tests", "failures", "errors", "skipped")
_MOST_OPEN_FILES = 100


@dataclass(slots=True)
class StoredSuite:
    """A suite, and the bytes of a file that hold its cases."""

    name: str
    seconds: float
    file: Path
    start: int = 0
    end: int = 0
    tests: int = 0
    failures: int = 0
    errors: int = 0
    skipped: int = 0
    package: str = ""  # The cell that ran it, in a file for several.

    @property
    def is_red(self) -> bool:
        return bool(self.failures or self.errors)

    @property
    def counts(self) -> tuple[int, int, int, int]:
        """The values of its `COUNTS`."""
        return self.tests, self.failures, self.errors, self.skipped


def with_cases(suites: Iterable[StoredSuite]) -> Iterator[tuple[StoredSuite, Iterator[bytes]]]:
    """Yield each suite with the XML of its cases, which must be read before the next."""
    files: dict[Path, IO[bytes]] = {}
    with ExitStack() as stack:
        for suite in suites:
            if suite.file not in files:
                if len(files) == _MOST_OPEN_FILES:
                    stack.close()
                    files.clear()
                files[suite.file] = stack.enter_context(suite.file.open("rb"))
            files[suite.file].seek(suite.start)
            sizes = (min(_CHUNK, suite.end - at) for at in range(suite.start, suite.end, _CHUNK))
            yield suite, map(files[suite.file].read, sizes)


def suites_in(path: Path) -> list[StoredSuite]:
    """Return a file's suites. Raise ValueError unless it is whole, and has the form that tfci gives it."""
    reader = _Reader(path)
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                reader.parser.Parse(chunk)
                if file.tell() - reader.last_start > _LONGEST_ELEMENT:
                    raise ValueError("an element is too long")
        reader.parser.Parse(b"", True)
    except expat.ExpatError as error:
        raise ValueError(str(error)) from None
    return reader.suites


class _Reader:
    def __init__(self, path: Path) -> None:
        self.suites: list[StoredSuite] = []
        self.last_start = 0
        self._path = path
        self._depth = 0
        self._stated: dict[str, str] = {}  # The attributes of the open suite.
        self._has_outcome = False  # Whether the open case has been counted as more than a test.
        self.parser = expat.ParserCreate("utf-8")
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.StartDoctypeDeclHandler = self._refuse_doctype

    def _refuse_doctype(self, *_: object) -> None:
        raise ValueError("it declares entities")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if self._depth == len(_ELEMENTS) or tag not in _ELEMENTS[self._depth]:
            raise ValueError(f"it has a <{tag:.20}> where tfci writes none")
        self._depth += 1
        self.last_start = self.parser.CurrentByteIndex
        if tag == "testcase":
            suite = self.suites[-1]
            suite.tests += 1
            suite.start, self._has_outcome = suite.start or self.last_start, False
        elif tag == "testsuite":
            self._stated, seconds = attributes, float(attributes.get("time", ""))
            if not math.isfinite(seconds):
                raise ValueError("a suite has no time")
            self.suites.append(StoredSuite(attributes.get("name", ""), seconds, self._path))
        elif tag in ("failure", "error", "skipped") and not self._has_outcome:
            suite, self._has_outcome = self.suites[-1], True
            suite.failures += tag == "failure"
            suite.errors += tag == "error"
            suite.skipped += tag == "skipped"

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if tag == "testsuite":
            suite = self.suites[-1]
            suite.end = self.parser.CurrentByteIndex
            if not suite.tests or list(map(self._stated.get, COUNTS)) != list(map(str, suite.counts)):
                raise ValueError("a suite does not have the cases that it counts")
