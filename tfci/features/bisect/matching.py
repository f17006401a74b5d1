"""Looking for a pattern, such as that of --match, in a run's output and in its tests' logs."""

import contextlib
import re

from tfci.events import Listener
from tfci.masking import without_escapes
from tfci.result import Result, Target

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


class Matcher(Listener):
    """Looks for --match in what commands print, before it is masked, and never in tfci's own lines."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._output = OutputSearch(pattern)
        self._logs: dict[str, bool] = {}
        self._in_any_log = False

    @property
    def found(self) -> bool:
        return self._output.found or self._in_any_log

    def unmasked_output(self, chunk: bytes) -> None:
        self._output.feed(chunk)

    def run_finished(self, result: Result) -> None:
        self._output.finish()
        if self._pattern:
            logs = (log for target in result.failures for log in _logs_of(target))
            self._logs = {log: self._is_in_file(log) for log in logs}
            self._in_any_log = any(self._logs.values())

    def matching_runs(self, test: Target) -> int:
        """Return how many of a test's failed runs have the text. If no log has it, Bazel's output decides."""
        if not self._in_any_log:
            return test.failed_runs if self.found else 0
        runs = {
            attempt.run for attempt in test.attempts if not attempt.passed and self._logs.get(attempt.log)
        }
        return len(runs) or int(self._logs.get(test.log or "", False))

    def _is_in_file(self, log: str) -> bool:
        finder = OutputSearch(self._pattern)
        finder.feed_file(log)
        return finder.found


def _logs_of(target: Target) -> list[str]:
    """Return Bazel's own logs of the failed runs, and tfci's masked copy."""
    return list(
        filter(None, [*(attempt.log for attempt in target.attempts if not attempt.passed), target.log])
    )
