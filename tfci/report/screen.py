"""Writing to the user: raw output, styled lines, and on a terminal a status line below them."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable

from tfci.report import ci
from tfci.report.ci import NO_HOST, CiHost
from tfci.report.text import Line, plain
from tfci.request import TerminalSpec
from tfci.system import stdio

STDOUT, STDERR = 1, 2
_ERASE_LINE = b"\r\x1b[2K"
_FINAL_STYLES = re.compile(rb"(?:\x1b\[[\d;]*m)+\Z")
_REFRESH_SECONDS = 0.2


class Screen:
    """The one way to show anything to a person. Text is never read as markup, and a pipe gets no colour.

    In a CI job, all but `markers` is escaped for the host. `verbatim` is for output that a program reads.
    """

    # Standard output and standard error usually share a terminal, so one status line serves all screens.
    _lock = threading.RLock()
    _showing_status: "Screen | None" = None
    # A CI host may join them too, and then text on the one would go on in the other's line.
    _last_in_job_log: "Screen | None" = None

    def __init__(self, fd: int = STDOUT, *, verbatim: bool = False) -> None:
        self.fd = fd
        self.host: CiHost = NO_HOST if verbatim else ci.host_of(fd)
        self.is_job_log = self.host is not NO_HOST
        self._closed: set[int] = set()
        self._status: Callable[[], str] | None = None
        self._refresher: threading.Thread | None = None
        self._mid_line = False

    @staticmethod
    def reset() -> None:
        """Forget the CI host and the unfinished line of an earlier command in this process."""
        Screen._showing_status = Screen._last_in_job_log = None
        ci.host_of.cache_clear()

    def terminal(self) -> TerminalSpec | None:
        """Describe the terminal that this screen is, if it is one."""
        return TerminalSpec(self._width(), _has_colour(self.fd)) if self._can_redraw() else None

    def output(self, data: bytes, fd: int | None = None) -> None:
        """Write bytes with their colours."""
        fd = fd or self.fd
        with self._lock:
            self._erase_status()
            if self.is_job_log:
                self._write(fd, ci.host_of(fd).escape(data))
                Screen._last_in_job_log, ending = self, data  # Even a colour would spoil the next marker.
            else:
                self._write(fd, data)
                ending = _FINAL_STYLES.sub(b"", data[-32:])
            if ending:
                self._mid_line = not ending.endswith(b"\n")

    def lines(self, lines: Iterable[Line], *, to_stderr: bool = False) -> None:
        """Write styled lines, starting on a line of their own."""
        fd = STDERR if to_stderr else self.fd
        colour = _has_colour(fd)
        text = "".join("".join(_styled(*part, colour) for part in line) + "\n" for line in lines)
        with self._lock:
            self.end_line()
            if text:
                self.output(_encoded(text), fd)

    def end_line(self) -> None:
        """Finish the line, if output has stopped in the middle of one."""
        with self._lock:
            for screen in (Screen._last_in_job_log, self):
                if screen and screen._mid_line:
                    screen.output(b"\n")

    def markers(self, text: str) -> None:
        """Write lines that the CI host is to obey."""
        if text:
            with self._lock:
                self.end_line()
                self._write(self.fd, _encoded(text))

    def json(self, document: str) -> None:
        """Write a JSON document. Its value is the same in a CI job."""
        self._write(self.fd, self.host.escape_json(document).encode())

    def say(self, text: str, style: str = "") -> None:
        """Write one line in one style."""
        self.lines([[(text, style)]])

    def status(self, text: Callable[[], str] | None) -> None:
        """On a terminal, keep showing a function's text below the output, until this is called with None."""
        with self._lock:
            self._status = text
            self._erase_status()
            if text and not self._refresher and self._can_redraw():
                self._refresher = threading.Thread(target=self._refresh_status, daemon=True)
                self._refresher.start()

    def _can_redraw(self) -> bool:
        # Buildkite gives a job a terminal, but stores every redraw.
        return _is_terminal(self.fd) and not self.is_job_log

    def _refresh_status(self) -> None:
        from rich.cells import set_cell_size

        while True:
            time.sleep(_REFRESH_SECONDS)
            with self._lock:
                if self._status and not self._mid_line:
                    text = set_cell_size(plain(self._status()).replace("\n", " "), self._width() - 1).rstrip()
                    styled = _styled(text, "cyan", _has_colour(self.fd))
                    self._write(self.fd, _ERASE_LINE + styled.encode(errors="replace"))
                    Screen._showing_status = self

    def _erase_status(self) -> None:
        if screen := Screen._showing_status:
            screen._write(screen.fd, _ERASE_LINE)
            Screen._showing_status = None

    def _width(self) -> int:
        with contextlib.suppress(OSError):
            return os.get_terminal_size(self.fd).columns or 80
        return 80

    def _write(self, fd: int, data: bytes) -> None:
        view = memoryview(data)
        while view and fd not in self._closed:
            try:
                view = view[os.write(fd, view) :]
            except BlockingIOError:
                stdio.wait_until_writable(fd)
            except OSError as error:
                # Hours of work are not thrown away because a pager was closed.
                self._closed.add(fd)
                notice = f"tfci: cannot write to standard output ({error.strerror}); the command goes on.\n"
                self._write(STDERR, notice.encode())


def _encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "replace")


def _is_terminal(fd: int) -> bool:
    return os.isatty(fd) and os.environ.get("TERM") != "dumb"


def _has_colour(fd: int) -> bool:
    return _is_terminal(fd) and not os.environ.get("NO_COLOR")


def _styled(text: str, style: str, colour: bool) -> str:
    if not (colour and style):
        return plain(text)
    from rich.style import Style

    return Style.parse(style).render(plain(text))
