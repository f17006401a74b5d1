"""Reading test cases from output in the Test Anything Protocol, which bats prints."""

import re

from tfci.masking import without_escapes
from tfci.result import Case, Failure
from tfci.util import log

_RESULT = re.compile(r"(not )?ok \d+ (.*?)(?: in (\d+)ms)?(?: # (skip|timeout) ?(.*))?")
_PLACE = re.compile(r"in test file (.+?), line (\d{1,9})")
_LONGEST_TEXT = 64 << 10
_LONGEST_RESULT = 2000


class TapReader:
    """Collects the cases in output that comes in chunks."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._rest = b""

    def feed(self, chunk: bytes) -> None:
        *lines, rest = (self._rest + chunk).split(b"\n")
        self._rest = rest[: 2 * _LONGEST_TEXT]  # A secret that starts in what is kept of a line stays whole.
        for line in lines:
            text = without_escapes(line.decode(errors="replace")).rstrip()
            longest = _LONGEST_TEXT if text.startswith("#") else _LONGEST_RESULT
            self._read(text if len(text) <= longest else log.masker.part(text, 0, longest))

    def _read(self, line: str) -> None:
        if result := _RESULT.fullmatch(line):
            failed, name, milliseconds, directive, reason = result.groups()
            case = Case(name, "", int(milliseconds or 0) / 1000)
            if failed:
                case.failures.append(Failure("not ok", ""))
            elif directive == "skip":
                case.skipped = reason
            self.cases.append(case)
        elif line.startswith("#") and self.cases and self.cases[-1].failures:
            failure = self.cases[-1].failures[0]
            if len(failure.text) < _LONGEST_TEXT:
                failure.text += f"{line[2:]}\n"
            if place := _PLACE.search(line):
                failure.file, failure.line = place[1], int(place[2])
