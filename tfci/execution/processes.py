"""Finding and stopping processes on this machine."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfci.workspace.checkout import Checkout

if TYPE_CHECKING:
    from psutil import Process

# Each signal, and the seconds to wait after it. On INT, Bazel cancels its build and keeps its server.
_STOP_SEQUENCE = (("INT", 3.0), ("TERM", 2.0), ("KILL", 2.0))
_MARKER = "__TFCI_RUN"


def shell_exit_code(returncode: int) -> int:
    """Convert Python's negative code for a signal to the one that a shell gives."""
    return 128 - returncode if returncode < 0 else returncode


def stop(send_signal: Callable[[str], bool]) -> bool:
    """Send ever stronger signals until some processes have ended. Return whether there were any.

    `send_signal` takes a signal's name, or "0" only to look, and returns whether any process is left.
    """
    for index, (name, seconds) in enumerate(_STOP_SEQUENCE):
        if not send_signal(name):
            return index > 0
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(0.05)
            if not send_signal("0"):
                return True
    return True


def stop_session(leader: int) -> None:
    """Stop every process in the session of a command that is still running."""
    stop(lambda name: _signal_each(_in_sessions({leader}), name))


def stop_ended_sessions(checkout: Checkout, leaders: Sequence[int]) -> None:
    """Stop what is left in the sessions of this run's earlier commands."""
    # The ID of an empty session can be used again, so only processes with this run's marker count.
    marker = _read_marker(checkout)
    stop(lambda name: _signal_each([p for p in _in_sessions(set(leaders)) if _has_marker(p, marker)], name))


def stop_tree(pid: int) -> None:
    """Stop a process and its descendants, for a command that shares tfci's own session and terminal."""
    family = {process.pid for process in _in_trees({pid})}
    stop(lambda name: _signal_each(_find(lambda process: process.pid in family), name))


@contextlib.contextmanager
def marking_children(checkout: Checkout) -> Iterator[None]:
    """Give the processes started meanwhile a marker, by which the next run finds them after a kill."""
    outer = os.environ.get(_MARKER)
    marker = os.urandom(12).hex()
    _marker_file(checkout).write_text(marker)
    os.environ[_MARKER] = f"{outer} {marker}" if outer else marker
    try:
        yield
    finally:
        if outer:
            os.environ[_MARKER] = outer
        else:
            del os.environ[_MARKER]
        _marker_file(checkout).unlink(missing_ok=True)


def is_nested_in(checkout: Checkout) -> bool:
    """Return whether this process was started by the run that holds the checkout's lock."""
    return _read_marker(checkout) in os.environ.get(_MARKER, "").split()


def stop_leftovers(checkout: Checkout) -> bool:
    """Stop what a killed run left running on the host. Return whether there was anything."""
    marker = _read_marker(checkout)
    if not marker:
        return False
    return stop(lambda name: _signal_each(_started_under(marker), name))


def _marker_file(checkout: Checkout) -> Path:
    return checkout.run_dir / "mark"


def _read_marker(checkout: Checkout) -> str:
    try:
        return _marker_file(checkout).read_text()
    except FileNotFoundError:
        return ""


def _find(matches: Callable[["Process"], bool]) -> list["Process"]:
    import psutil

    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE and matches(process):
                found.append(process)
    return found


def _in_trees(roots: set[int]) -> list["Process"]:
    return _find(lambda process: any(one.pid in roots for one in (process, *process.parents())))


def _in_sessions(leaders: set[int]) -> list["Process"]:
    if os.name != "posix":
        return _in_trees(leaders)
    return _find(lambda process: os.getsid(process.pid) in leaders)


def _has_marker(process: "Process", marker: str) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return marker in process.environ().get(_MARKER, "").split()
    return False


def _started_under(marker: str) -> list["Process"]:
    marked = _find(lambda process: _has_marker(process, marker))
    # A child that cleared its environment is still in its step's session.
    return list({*marked, *_in_sessions({process.pid for process in marked})})


def _signal_each(processes: list["Process"], name: str) -> bool:
    import psutil

    if name == "0":
        return bool(processes)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if os.name == "posix":
                process.send_signal(signal.Signals[f"SIG{name}"])
            else:
                process.kill()
    return bool(processes)
