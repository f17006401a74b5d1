"""tfci's own input, output and terminal, and lending them to a program."""

import contextlib
import os
import select
import signal
import stat
import sys
from collections.abc import Iterator

from tfci.system import processes

if sys.platform == "win32":
    from tfci.system import windows

STDIN, STDOUT, STDERR = 0, 1, 2


def prepare_terminal() -> None:
    """Make the terminal, if there is one, show UTF-8 and colours."""
    if sys.platform == "win32":
        for fd in filter(os.isatty, (STDOUT, STDERR)):
            windows.prepare_console(fd)


def wait_until_writable(fd: int) -> None:
    select.select([], [fd], [])


def has_input() -> bool:
    """Return whether standard input is a file, or a pipe that has data or may yet get some."""
    try:
        mode = os.fstat(STDIN).st_mode
    except OSError:
        return False
    if stat.S_ISFIFO(mode):
        has_data, is_closed = _pipe_state(STDIN)
        return has_data or not is_closed
    return stat.S_ISREG(mode)


def input_may_never_end() -> bool:
    """Return whether standard input is a pipe that its writer still holds open."""
    if not stat.S_ISFIFO(os.fstat(STDIN).st_mode):
        return False
    _, is_closed = _pipe_state(STDIN)
    return not is_closed


def _pipe_state(fd: int) -> tuple[bool, bool]:
    """Return whether a pipe is known to have data, and whether its writer is known to have closed it."""
    if sys.platform == "win32":
        return windows.pipe_state(fd)
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    events = dict(poller.poll(0)).get(fd, 0)
    return bool(events & select.POLLIN), bool(events & select.POLLHUP)


def has_keyboard() -> bool:
    """Return whether standard input is a terminal that tfci may read. A shell's background job may not."""
    return os.name == "posix" and os.isatty(STDIN) and _foreground_group() in (None, os.getpgrp())


def _foreground_group() -> int | None:
    """Return the process group that gets the keys, or None if the terminal is not that of tfci's session."""
    try:
        return os.tcgetpgrp(STDIN)
    except OSError:
        return None


@contextlib.contextmanager
def lending_terminal() -> Iterator[None]:
    """Leave Ctrl-C and Ctrl-\\ to the program that the block runs, and restore the terminal after it."""
    import termios

    modes = termios.tcgetattr(STDIN)
    # A handler that does nothing, since the program would inherit SIG_IGN.
    handlers = {key: signal.signal(key, lambda *_: None) for key in (signal.SIGINT, signal.SIGQUIT)}
    try:
        yield
    finally:
        with contextlib.suppress(OSError, termios.error):  # Its window may have been closed.
            _take_back_foreground()
            termios.tcsetattr(STDIN, termios.TCSANOW, modes)
        for key, handler in handlers.items():
            signal.signal(key, handler)


def _take_back_foreground() -> None:
    """Take the terminal back from a process group that has ended, such as a killed debugger's program."""
    group = _foreground_group()
    if group is None or group == os.getpgrp() or processes.is_group_alive(group):
        return
    # Outside the foreground, a change to the terminal would suspend tfci.
    handler = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    try:
        os.tcsetpgrp(STDIN, os.getpgrp())
    finally:
        signal.signal(signal.SIGTTOU, handler)
