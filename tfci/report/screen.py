"""Writing to the user: raw output, styled lines, and on a terminal a status line below them."""

import contextlib
import os
import select
import sys
import threading
import time
from collections.abc import Callable

from tfci.report.text import Line, plain

STDOUT, STDERR = 1, 2
_ERASE = b"\r\x1b[2K"


class Screen:
    def __init__(self, fd: int = STDOUT) -> None:
        self.fd = fd
        self.live = os.isatty(fd) and os.environ.get("TERM") != "dumb"
        self._closed: set[int] = set()
        self._lock = threading.RLock()
        self._status: Callable[[], str] | None = None
        self._status_shown = False
        self._mid_line = False
        if self.live:
            threading.Thread(target=self._tick, daemon=True).start()

    @property
    def width(self) -> int:
        with contextlib.suppress(OSError):
            return os.get_terminal_size(self.fd).columns or 80
        return 80

    def output(self, data: bytes, fd: int | None = None) -> None:
        with self._lock:
            self._erase_status()
            self._write(fd or self.fd, data)
            self._mid_line = not data.endswith(b"\n")

    def lines(self, lines: list[Line], *, aside: bool = False) -> None:
        """`aside` sends them to standard error."""
        fd = STDERR if aside else self.fd
        colour = os.isatty(fd) and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")
        text = "".join("".join(_styled(*part, colour) for part in line) + "\n" for line in lines)
        with self._lock:
            if self._mid_line:
                self.output(b"\n")
            if text:
                self.output(text.encode(sys.getfilesystemencoding(), "replace"), fd)

    def status(self, text: Callable[[], str] | None) -> None:
        with self._lock:
            self._status = text
            self._erase_status()

    def _tick(self) -> None:
        from rich.cells import set_cell_size

        while True:
            time.sleep(0.2)
            with self._lock:
                if self._status and not self._mid_line:
                    text = set_cell_size(" ".join(plain(self._status()).split("\n")), self.width - 1).rstrip()
                    styled = _styled(text, "cyan", not os.environ.get("NO_COLOR"))
                    self._write(self.fd, _ERASE + styled.encode(errors="replace"))
                    self._status_shown = True

    def _erase_status(self) -> None:
        if self._status_shown:
            self._write(self.fd, _ERASE)
            self._status_shown = False

    def _write(self, fd: int, data: bytes) -> None:
        view = memoryview(data)
        while view and fd not in self._closed:
            try:
                view = view[os.write(fd, view) :]
            except BlockingIOError:
                select.select([], [fd], [])
            except OSError as error:
                # Hours of work are not thrown away because a pager was closed.
                self._closed.add(fd)
                notice = (
                    f"tfci: cannot write to standard output ({error.strerror}); the work and its log go on.\n"
                )
                self._write(STDERR, notice.encode())


def _styled(text: str, style: str, colour: bool) -> str:
    if not (colour and style):
        return plain(text)
    from rich.style import Style

    return Style.parse(style).render(plain(text))
