"""Starting, finding and stopping processes on this machine."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from tfci.system import signals

if TYPE_CHECKING:
    from psutil import Process

# Each signal, and the seconds to wait after it. On INT, Bazel cancels its build and keeps its server.
_STOP_SEQUENCE = (("INT", 3.0), ("TERM", 2.0), ("KILL", 2.0))
# How long output is still read after a command has ended. A child of it may hold the pipe for ever.
_GRACE_SECONDS = 2
_MARKER = "__TFCI_RUN"


def start_session(argv: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program in a session of its own, with Popen's options. It has no terminal, and so no Ctrl-C."""
    return subprocess.Popen(argv, start_new_session=True, **options)


def stream(start: Callable[[], "subprocess.Popen[bytes]"], sink: Callable[[bytes], None]) -> int:
    """Start a session, send what comes down its one pipe to `sink`, and return its exit code.

    An exception stops the whole session.
    """
    process = None
    try:
        with signals.shielded():
            process = start()
        with cast(IO[bytes], process.stdout or process.stderr) as pipe:
            for chunk in _chunks(process, pipe.fileno()):
                sink(chunk)
        return shell_exit_code(process.wait())
    except BaseException:
        if process is not None:
            with signals.shielded():
                _stop_session(process.pid)
                process.poll()
        raise


def _chunks(process: "subprocess.Popen[bytes]", pipe: int) -> Iterator[bytes]:
    """Yield a command's output until the pipe closes, or until soon after the command ends."""
    ended = None
    while True:
        ready = is_readable(pipe, 0.2)
        if ended is None and process.poll() is not None:
            ended = time.monotonic()
            ready = ready or is_readable(pipe, 0)
        overdue = ended is not None and time.monotonic() - ended > _GRACE_SECONDS
        if ready:
            if not (chunk := os.read(pipe, 1 << 20)):
                return
            yield chunk
        if overdue:
            return


def is_readable(pipe: int, seconds: float) -> bool:
    """Wait a while for a pipe to have data or to close. Windows cannot tell, so there the read must wait."""
    return os.name != "posix" or bool(select.select([pipe], [], [], seconds)[0])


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


def _stop_session(leader: int) -> None:
    """Stop every process in the session of a command that is still running."""
    stop(lambda name: _signal_each(_in_sessions({leader}), name))


def stop_ended_sessions(marker_file: Path, leaders: Sequence[int]) -> None:
    """Stop what is left in the sessions of this run's earlier commands."""
    # The ID of an empty session can be used again, so only processes with this run's marker count.
    marker = _read_marker(marker_file)
    stop(lambda name: _signal_each([p for p in _in_sessions(set(leaders)) if _has_marker(p, marker)], name))


def stop_tree(pid: int) -> None:
    """Stop a process and its descendants, for a command that shares tfci's own session and terminal."""
    family = {process.pid for process in _in_trees({pid})}
    stop(lambda name: _signal_each(_find(lambda process: process.pid in family), name))


def stop_those_with(argument: str) -> None:
    """Stop the servers that were started with some argument."""
    servers = {process.pid for process in _find(lambda process: argument in process.cmdline())}
    family = _in_trees(servers) if servers else []
    _signal_each(family, "TERM")  # On INT, they would only cancel their work.
    stop(lambda name: _signal_each(_find(lambda process: process in family), name))


def signal_group(leader: "subprocess.Popen[bytes]", name: str) -> None:
    """Send a signal, such as "TERM", to a program from `start_session` and to its helpers."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if os.name == "posix":
            os.killpg(leader.pid, signal.Signals[f"SIG{name}"])
        else:
            leader.kill()


def is_group_alive(group: int) -> bool:
    """Return whether any process is left in a process group, apart from tfci itself."""
    return bool(_find(lambda process: os.getpgid(process.pid) == group))


@contextlib.contextmanager
def marking_children(marker_file: Path) -> Iterator[None]:
    """Give the processes started meanwhile a marker, by which the next run finds them after a kill."""
    outer = os.environ.get(_MARKER)
    marker = os.urandom(12).hex()
    marker_file.write_text(marker)
    os.environ[_MARKER] = f"{outer} {marker}" if outer else marker
    try:
        yield
    finally:
        if outer:
            os.environ[_MARKER] = outer
        else:
            del os.environ[_MARKER]
        marker_file.unlink(missing_ok=True)


def lasting_environment() -> dict[str, str]:
    """Return the environment for a program whose helpers serve later runs too.

    It lacks the marker by which the next run would take them for what a killed run left.
    """
    return {name: value for name, value in os.environ.items() if not name.startswith("__TFCI")}


def is_nested_in(marker_file: Path) -> bool:
    """Return whether this process was started by the run whose marker a file holds."""
    return _read_marker(marker_file) in os.environ.get(_MARKER, "").split()


def stop_leftovers(marker_file: Path) -> bool:
    """Stop what a killed run left running on the host. Return whether there was anything."""
    marker = _read_marker(marker_file)
    if not marker:
        return False
    return stop(lambda name: _signal_each(_started_under(marker), name))


def _read_marker(marker_file: Path) -> str:
    try:
        return marker_file.read_text()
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
