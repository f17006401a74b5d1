"""Reading test cases from output in the Test Anything Protocol, which bats prints."""

import re

from tfci.masking import without_escapes
from tfci.result import Case, Failure

_RESULT = re.compile(r"(not )?ok \d+ (.*?)(?: in (\d+)ms)?(?: # (skip|timeout) ?(.*))?")
_PLACE = re.compile(r"in test file (.+?), line (\d{1,9})")
_LONGEST_TEXT = 64 << 10


class TapReader:
    """Collects the cases in output that comes in chunks."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._rest = b""

    def feed(self, chunk: bytes) -> None:
        *lines, rest = (self._rest + chunk).split(b"\n")
        self._rest = rest[:_LONGEST_TEXT]
        for line in lines:
            self._read(without_escapes(line.decode(errors="replace")).rstrip())

    def _read(self, line: str) -> None:
        if result := _RESULT.fullmatch(line[:2000]):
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
