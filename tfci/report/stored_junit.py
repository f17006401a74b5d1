"""Finding the suites in a junit.xml that tfci wrote, perhaps elsewhere, so that they can be copied unread."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.parsers import expat

_CHUNK = 1 << 20
_LONGEST_ELEMENT = 32 << 20
# The elements that tfci writes, by their depth.
_ELEMENTS = (("testsuites",), ("testsuite",), ("testcase",), ("failure", "error", "skipped", "flakyFailure"))
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


@dataclass(slots=True)
class StoredSuite:
    """A suite, and the bytes of a file that hold its cases."""

    name: str
    seconds: float
    file: Path
    start: int = 0
    end: int = 0
    passed: int = 0
    failure: int = 0
    error: int = 0
    skipped: int = 0
    package: str = ""  # The cell that ran it, in a file for several.

    @property
    def outcomes(self) -> Counter[str]:
        """The number of cases by the tag of their outcome, which is empty for a pass."""
        return Counter(
            {"": self.passed, "failure": self.failure, "error": self.error, "skipped": self.skipped}
        )

    @property
    def is_red(self) -> bool:
        return bool(self.failure or self.error)

    def copy_cases(self, target: IO[bytes]) -> None:
        with self.file.open("rb") as source:
            source.seek(self.start)
            for at in range(self.start, self.end, _CHUNK):
                target.write(source.read(min(_CHUNK, self.end - at)))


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
        self._outcome = ""  # Of the open case.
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
            self._outcome = "passed"
            self.suites[-1].start = self.suites[-1].start or self.last_start
        elif tag == "testsuite":
            self._stated, seconds = attributes, float(attributes.get("time", ""))
            if not math.isfinite(seconds):
                raise ValueError("a suite has no time")
            self.suites.append(StoredSuite(attributes.get("name", ""), seconds, self._path))
        elif tag in _COUNTS.values() and self._outcome not in ("failure", "error"):
            self._outcome = tag

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if tag == "testcase":
            suite = self.suites[-1]
            setattr(suite, self._outcome, getattr(suite, self._outcome) + 1)
        elif tag == "testsuite":
            suite = self.suites[-1]
            suite.end = self.parser.CurrentByteIndex
            counts = {name: getattr(suite, outcome) for name, outcome in _COUNTS.items()}
            counts["tests"] = suite.passed + sum(counts.values())
            if not suite.start or any(self._stated.get(name) != str(count) for name, count in counts.items()):
                raise ValueError("a suite does not have the cases that it counts")
