"""A terminal's escape sequences, which can stand inside a secret without being seen."""

import re
from collections.abc import Iterable

ESC = b"\x1b"
_LONGEST = 4096
# `tput sgr0` ends with a shift-in on some terminals.
_CONTROL = r"\[[0-?]{0,256}+[ -/]{0,8}+[@-~]\x0f?"
_OPEN_STRING = rf"[\]PX^_][^\x07\x1b\n]{{0,{_LONGEST}}}+"
# ECMA-48's three forms: a control sequence, a string such as a link, and a short one such as `ESC ( B`.
_SEQUENCE = rf"\x1b(?:{_CONTROL}|{_OPEN_STRING}(?:\x07|\x1b\\)|[ -/]{{1,8}}+[0-~]|[0-OQ-WYZ\\`-~])"
_UNFINISHED = rf"\x1b(?:\[[0-?]{{0,256}}+[ -/]{{0,8}}+|{_OPEN_STRING}\x1b?|[ -/]{{0,8}}+)\Z".encode()
_BYTES_SEQUENCE = _SEQUENCE.encode()


def without_escapes(text: str) -> str:
    """Remove terminal escape sequences."""
    return re.sub(_SEQUENCE, "", text) if "\x1b" in text else text


def control_sequences(data: bytes) -> bytes:
    """Return only the sequences that set colours or move the cursor. They hold no text."""
    return b"".join(re.findall(rf"\x1b{_CONTROL}".encode(), data)) if ESC in data else b""


def unfinished_from(data: bytes) -> int:
    """Return where a sequence starts that the data cuts short, or else the data's length."""
    start = data.find(ESC, max(data.rfind(b"\n"), len(data) - _LONGEST - 3, 0))
    match = re.compile(_UNFINISHED).search(data, start) if start >= 0 else None
    return match.start() if match else len(data)


def outside_sequence(data: bytes, position: int) -> int:
    """Return a position, or the start of the sequence that it is inside."""
    start = data.rfind(ESC, 0, position)
    match = re.compile(_BYTES_SEQUENCE).match(data, start) if start >= 0 else None
    return start if match and match.end() > position else position


class VisibleText:
    """Output without its escape sequences, and the way back to positions in that output."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.text = re.sub(_BYTES_SEQUENCE, b"", data) if ESC in data else data
        self.has_escapes = len(self.text) < len(data)

    def raw_positions(self, positions: Iterable[int]) -> dict[int, int]:
        """Return where some bytes of the text are in the output."""
        found, removed = {}, 0
        sequences = re.finditer(_BYTES_SEQUENCE, self._data)
        sequence = next(sequences, None)
        for position in sorted(positions):
            while sequence and sequence.start() <= position + removed:
                removed += len(sequence[0])
                sequence = next(sequences, None)
            found[position] = position + removed
        return found

    def raw_position_near_end(self, position: int) -> int:
        """Return where one byte is in the output, reading only from its line on. No sequence spans lines."""
        start = len(self._data)
        for _ in range(self.text.count(b"\n", position) + 1):
            start = self._data.rfind(b"\n", 0, start)
        in_line = position - self.text.rfind(b"\n", 0, position) - 1
        return start + 1 + VisibleText(self._data[start + 1 :]).raw_positions([in_line])[in_line]
