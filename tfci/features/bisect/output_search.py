"""Looking for a pattern in a command's output, or in a log, a line at a time."""

import contextlib
import re

from tfci.masking import without_escapes

_LONGEST_LINE = 1 << 20


class OutputSearch:
    """Searches a stream. It stops at the first match, unless it is to `find_all`."""

    def __init__(self, pattern: str, *, find_all: bool = False) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._find_all = find_all
        self._rest = b""
        self.last: re.Match[str] | None = None
        self.count = 0

    @property
    def found(self) -> bool:
        """Whether the pattern has matched. An empty one always has."""
        return bool(self.count) or not self._pattern.pattern

    def feed(self, chunk: bytes) -> None:
        if self.found and not self._find_all:
            return
        lines, _, rest = (self._rest + chunk).rpartition(b"\n")
        self._rest = rest[-_LONGEST_LINE:]
        if not lines:
            return
        text = without_escapes(lines.decode(errors="replace")).replace("\r\n", "\n").removesuffix("\r")
        for match in self._pattern.finditer(text):
            self.last, self.count = match, self.count + 1

    def finish(self) -> None:
        """Search the last line, which may have no line break."""
        self.feed(b"\n")

    def feed_file(self, path: str) -> None:
        """Search a whole file, if it can be read."""
        with contextlib.suppress(OSError), open(path, "rb") as file:
            while (self._find_all or not self.found) and (chunk := file.read(_LONGEST_LINE)):
                self.feed(chunk)
        self.finish()
