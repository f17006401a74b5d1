"""A terminal's escape sequences, which can stand inside a secret without being seen."""

import re

ESC = b"\x1b"
_LONGEST = 4096
# `tput sgr0` ends with a shift-in on some terminals.
_CONTROL = r"\[[0-?]{0,256}+[ -/]{0,8}+[@-~]\x0f?"
_OPEN_STRING = rf"[\]PX^_][^\x07\x1b\n]{{0,{_LONGEST}}}+"
# ECMA-48's three forms: a control sequence, a string such as a link, and a short one such as `ESC ( B`.
_SEQUENCE = rf"\x1b(?:{_CONTROL}|{_OPEN_STRING}(?:\x07|\x1b\\)|[ -/]{{1,8}}+[0-~]|[0-OQ-WYZ\\`-~])"
_UNFINISHED = rf"\x1b(?:\[[0-?]{{0,256}}+[ -/]{{0,8}}+|{_OPEN_STRING}\x1b?|[ -/]{{0,8}}+)\Z".encode()
SEQUENCE = f"({_SEQUENCE})".encode()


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
    match = re.compile(SEQUENCE).match(data, start) if start >= 0 else None
    return start if match and match.end() > position else position


class VisibleText:
    """Output without its escape sequences, and the way back to positions in that output."""

    def __init__(self, data: bytes) -> None:
        self._parts = re.split(SEQUENCE, data) if ESC in data else [data]  # Text and sequences, in turn.
        self.text = b"".join(self._parts[::2])
        self.has_escapes = len(self._parts) > 1
        # The part that was last asked about, and where it starts in the text and in the output.
        self._index = len(self._parts) - 1
        self._start = len(self.text) - len(self._parts[-1])
        self._raw_start = len(data) - len(self._parts[-1])

    def raw_position(self, position: int) -> int:
        """Return where a byte of the text is in the output. It is quick near the last one, or the end."""
        parts = self._parts
        while position < self._start:
            self._index -= 2
            self._start -= len(parts[self._index])
            self._raw_start -= len(parts[self._index]) + len(parts[self._index + 1])
        while position >= self._start + len(parts[self._index]):
            self._start += len(parts[self._index])
            self._raw_start += len(parts[self._index]) + len(parts[self._index + 1])
            self._index += 2
        return self._raw_start + position - self._start
