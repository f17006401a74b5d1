"""Breaking a host's markers with a backslash, wherever the chunks of a stream are cut."""

import re

_MOST_HELD = 1024


class InlineMarkers:
    """Breaks markers that count anywhere in a line, before their last byte. So nothing is held back."""

    def __init__(self, *markers: bytes) -> None:
        self._markers = markers
        self._longest = max(map(len, markers))
        self._written = b""

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return it escaped."""
        text = self.escape(self._written + chunk)
        start, self._written = len(self._written), text[-self._longest :]
        return text[start:]

    def escape(self, text: bytes) -> bytes:
        """Escape a text that is whole."""
        for marker in self._markers:
            text = text.replace(marker, marker[:-1] + b"\\" + marker[-1:])
        return text


class LeadingMarkers:
    """Breaks markers that count at the start of a line, in front of the line."""

    def __init__(self, marker: bytes, *, unfinished: bytes, line_ends: bytes = b"\n") -> None:
        """`marker` is a pattern, and `unfinished` one for each start of a line that may yet become it."""
        self._before_marker = re.compile(b"([%s])(?=%s)" % (line_ends, marker))
        self._unfinished = re.compile(unfinished)
        self._line_ends = line_ends
        # An unfinished start, after the line end that has been written already. Empty further into a line.
        self._held = b"\n"

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return what is known to be harmless."""
        text, written = self._held + chunk, len(self._held[:1])
        self._held = rest = b""
        start = max(map(text.rfind, self._line_ends)) + 1
        if start and self._unfinished.fullmatch(text, start):
            text, line = text[:start], text[start:]
            if len(line) <= _MOST_HELD:
                self._held = b"\n" + line
            else:
                rest = b"\\" + line
        return self._before_marker.sub(rb"\1\\", text)[written:] + rest
