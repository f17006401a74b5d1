"""Starting, finding and stopping processes on this machine."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from tfci.system import command_lines, signals

if sys.platform == "win32":
    from tfci.system import windows

if TYPE_CHECKING:
    from psutil import Process

# Each signal, and the seconds to wait after it. On INT, Bazel cancels its build and keeps its server.
_STOP_SEQUENCE = (("INT", 3.0), ("TERM", 2.0), ("KILL", 2.0))
# How long output is still read after a command has ended. A child of it may hold the pipe for ever.
_GRACE_SECONDS = 2
_MARKER = "__TFCI_RUN"
_SERVERS_FLAG = "--workspace_directory="  # Bazel starts its server with it.


def start_session(argv: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program in a session of its own, with Popen's options. It has no terminal, and so no Ctrl-C."""
    if sys.platform == "win32":
        return windows.start_session(**_for_windows(list(map(str, argv)), options))
    return subprocess.Popen(argv, start_new_session=True, **options)


def start_attached(argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program in tfci's own session, with Popen's options."""
    if sys.platform == "win32":
        return subprocess.Popen(**_for_windows(argv, options))
    return subprocess.Popen(argv, **options)


def _for_windows(argv: Sequence[str], options: dict[str, Any]) -> dict[str, Any]:
    folder = Path(options.get("cwd") or Path.cwd())
    given = options.get("env") or os.environ
    line, env = command_lines.for_windows(argv, given, folder)
    if sys.platform == "win32":
        env = windows.as_spelled(env, given)
    return options | {"args": line, "env": env}


def wait(process: "subprocess.Popen[bytes]") -> int:
    """Wait for a program, and return its exit code as a shell would give it."""
    while os.name != "posix" and process.returncode is None:  # There, no signal ends a wait.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    return shell_exit_code(process.wait())


def stream(start: Callable[[], "subprocess.Popen[bytes]"], sink: Callable[[bytes], None]) -> int:
    """Start a session, send what comes down its one pipe to `sink`, and return its exit code.

    An exception stops the whole session.
    """
    process = None
    try:
        with signals.shielded():
            process = start()
        with signals.stopping_first(partial(_stop_session, process.pid)):
            with cast(IO[bytes], process.stdout or process.stderr) as pipe:
                for chunk in _chunks(process, pipe.fileno()):
                    sink(chunk)
            code = wait(process)
        if process.returncode > code:
            sink(f"\nWindows gave the exit code {process.returncode:#x}.\n".encode())
        return code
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
    """Wait a while for a pipe to have data or to close."""
    if sys.platform == "win32":
        return windows.is_readable(pipe, seconds)
    return bool(select.select([pipe], [], [], seconds)[0])


def shell_exit_code(returncode: int) -> int:
    """Convert Python's negative code for a signal, and Windows' long codes, of which sh keeps one byte."""
    return 128 - returncode if returncode < 0 else min(returncode, 255)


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

    def send_signal(name: str) -> bool:
        members = _in_sessions({leader})
        if sys.platform == "win32" and name == "INT" and members:
            windows.press_ctrl_c([process.pid for process in members])
            return True
        return _signal_each(members, name)

    stop(send_signal)


def stop_ended_sessions(marker_file: Path, leaders: Sequence[int]) -> None:
    """Stop what is left in the sessions of this run's earlier commands."""
    marker = _read_marker(marker_file)

    def left() -> list["Process"]:
        # On POSIX the ID of an empty session can be used again, so only processes with the marker count.
        return [one for one in _in_sessions(set(leaders)) if os.name != "posix" or _has_marker(one, marker)]

    stop(lambda name: _signal_each(left(), name))


def stop_tree(pid: int) -> None:
    """Stop a process and its descendants, for a command that shares tfci's own session and terminal."""
    family = {process.pid for process in _in_trees({pid})}
    stop(lambda name: _signal_each(_find(lambda process: process.pid in family), name))


def stop_bazel_servers(workspace: Path) -> None:
    """Stop the Bazel servers of a workspace."""
    flag = os.path.normcase(f"{_SERVERS_FLAG}{workspace}")
    servers = {one.pid for one in _find(lambda process: flag in map(os.path.normcase, process.cmdline()))}
    family = _in_trees(servers) if servers else []
    _signal_each(family, "TERM")  # On INT, they would only cancel their work.
    stop(lambda name: _signal_each(_find(lambda process: process in family), name))


def signal_group(leader: "subprocess.Popen[bytes]", name: str) -> None:
    """Send a signal, such as "TERM", to a program from `start_session` and to its helpers."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            windows.end_session(leader.pid)
        else:
            os.killpg(leader.pid, signal.Signals[f"SIG{name}"])


def is_group_alive(group: int) -> bool:
    """Return whether any process is left in a process group, apart from tfci itself."""
    return bool(_find(lambda process: os.getpgid(process.pid) == group))


@contextlib.contextmanager
def marking_children(marker_file: Path) -> Iterator[None]:
    """Give the processes started meanwhile a marker, by which the next run finds them after a kill."""
    outer = os.environ.get(_MARKER)
    marker = os.urandom(12).hex()
    marker_file.write_text(marker, encoding="utf-8")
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
        return marker_file.read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""


def _find(matches: Callable[["Process"], bool]) -> list["Process"]:
    import psutil

    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and matches(process) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _in_trees(roots: set[int]) -> list["Process"]:
    return _find(lambda process: any(one.pid in roots for one in (process, *process.parents())))


def _in_sessions(leaders: set[int]) -> list["Process"]:
    if sys.platform == "win32":
        members = windows.members(leaders)
        found = _find(lambda process: process.pid in members) if members else []
        # Elsewhere Bazel's server leaves the session by itself, and takes its workers along.
        servers = {process.pid for process in found if _is_bazel_server(process)}
        spared = _in_trees(servers) if servers else []
        return [process for process in found if process not in spared]
    return _find(lambda process: os.getsid(process.pid) in leaders)


def _is_bazel_server(process: "Process") -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        words = process.cmdline()
        return "--batch" not in words and any(word.startswith(_SERVERS_FLAG) for word in words)
    return False


def _has_marker(process: "Process", marker: str) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return marker in process.environ().get(_MARKER, "").split()
    return False


def _started_under(marker: str) -> list["Process"]:
    marked = _find(lambda process: _has_marker(process, marker))
    # A child that cleared its environment is still in its step's session. Windows has forgotten those.
    around = _in_sessions if os.name == "posix" else _in_trees
    return list({*marked, *around({process.pid for process in marked})})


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
