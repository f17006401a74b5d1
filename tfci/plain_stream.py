"""Turning output that was meant for a terminal into what stays on that terminal, as plain text."""

import re

_LINE_UP = b"\x1b[1A"
_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\r")
# Bazel's progress is never taller than this.
_LINES_HELD = 50
_BYTES_HELD = 64 << 10


class PlainStream:
    """Removes colours, and the lines of progress that Bazel erases again. Other output passes unchanged."""

    def __init__(self) -> None:
        self._held = b""
        self._is_styled = False

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return the text that can no longer be erased."""
        self._is_styled = self._is_styled or b"\x1b" in chunk
        if not self._is_styled:
            return chunk
        first, *others = (self._held + chunk).split(_LINE_UP)
        screen = bytearray(first)
        for part in others:
            end_of_line_above = max(screen.rfind(b"\n"), 0)
            del screen[screen.rfind(b"\n", 0, end_of_line_above) + 1 :]
            screen += part
        settled, *last_lines = screen.rsplit(b"\n", _LINES_HELD)
        cut = max(len(settled) if len(last_lines) == _LINES_HELD else 0, len(screen) - _BYTES_HELD)
        self._held = bytes(screen[cut:])
        return _ESCAPES.sub(b"", screen[:cut])

    def finish(self) -> bytes:
        """Return what was held back."""
        held, self._held, self._is_styled = self._held, b"", False
        return _ESCAPES.sub(b"", held)
