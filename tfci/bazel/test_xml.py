"""Reading the cases in a test's JUnit XML, in little memory whatever its size."""

import os
import re
from collections.abc import Callable, Iterator
from xml.parsers import expat

from tfci.result import Case, Failure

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


def is_too_large(path: str) -> bool:
    try:
        return os.stat(path).st_size > LARGEST_FILE
    except OSError:
        return False


def read_cases(path: str, on_damage: Callable[[Exception], None] | None = None) -> Iterator[Case]:
    """Yield a file's cases. A damaged file gives those before the damage, and a missing or huge one none."""
    if is_too_large(path):
        return
    reader, rest = _Reader(), ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            while chunk := file.read(_CHUNK):
                text = rest + chunk
                unfinished = _UNFINISHED_REFERENCE.search(text[-12:])
                rest = unfinished[0] if unfinished else ""
                reader.parser.Parse(_hide_controls(text.removesuffix(rest)))
                yield from reader.take_cases()
        reader.parser.Parse(rest, True)
    except (OSError, ValueError, expat.ExpatError) as error:
        if on_damage:
            on_damage(error)
    del reader.parser  # Its handlers refer to the reader, and a cycle would keep its buffers for long.
    yield from reader.take_cases()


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
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self._finished: list[Case] = []
        self._case: Case | None = None
        self._text = ""

    def take_cases(self) -> list[Case]:
        cases, self._finished = self._finished, []
        return cases

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        get, case = attributes.get, self._case
        if tag == "testcase":
            time, line = get("time"), get("line")
            self._case = case = Case(get("name", ""), get("classname", ""), 0.0, get("file", ""))
            if time:
                case.seconds = _seconds(time)
            if line:
                case.line = _line(line)
            if get("status") == "notrun":
                case.skipped = ""
            if not case.classname:
                # Bazel writes one such case for a test that wrote no XML of its own.
                case.is_placeholder = "duration" in attributes
            if not (case.name.isascii() and case.classname.isascii()):
                case.name, case.classname = _revealed(case.name), _revealed(case.classname)
        elif case and tag == "skipped":
            case.skipped = _revealed(_shortened(get("message", "")))
        elif case and tag in ("failure", "error"):
            message = _revealed(_shortened(get("message", "")))
            case.failures.append(Failure(message, "", get("file", ""), _line(get("line", ""))))
            self._text = ""
            self.parser.CharacterDataHandler = self._add_text

    def _add_text(self, text: str) -> None:
        self._text = _shortened(self._text + text)

    def _end(self, tag: str) -> None:
        if self._case is None:
            return
        if tag == "testcase":
            self._finished.append(self._case)
            self._case = None
        elif tag in ("failure", "error") and self._case.failures:
            self.parser.CharacterDataHandler = None
            self._case.failures[-1].text = _revealed(self._text)


def _shortened(text: str) -> str:
    """Keep the start and the end, in whole lines, since half a secret could not be masked."""
    if len(text) <= _LONGEST_TEXT:
        return text
    start = text[: _LONGEST_TEXT // 2].rpartition("\n")[0] or text[: _LONGEST_TEXT // 2].rpartition(" ")[0]
    end = text[-_LONGEST_TEXT // 4 :].partition("\n")[2]
    return f"{start}\n...\n{end}"


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if 0 <= seconds < 1e9 else 0.0


def _line(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None
