"""Running commands on this machine, and stopping all that they started."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from tfci.checkout import Checkout
from tfci.execution import signals

Sink = Callable[[bytes], None]
# Bazel cancels its build on INT, and so keeps its server and analysis cache.
STOP_SEQUENCE = (("INT", 3.0), ("TERM", 2.0), ("KILL", 2.0))
_MARK = "__TFCI_RUN"


def run(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    sink: Sink,
    stdout: IO[bytes] | None = None,
    sessions: list[int] | None = None,
) -> int:
    """The exit code, as a shell would give it. With `stdout`, the sink gets only standard error."""
    process = None
    try:
        with signals.shielded():
            try:
                process = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env=environment(cwd, env),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout or subprocess.PIPE,
                    stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                sink(os.fsencode(f"{argv[0]}: {error.strerror}\n"))
                return cannot_start_code(error)
        if sessions is not None:
            sessions.append(process.pid)
        with cast(IO[bytes], process.stdout or process.stderr) as pipe:
            for chunk in _chunks(process, pipe.fileno()):
                sink(chunk)
        return shell_code(process.wait())
    except BaseException:
        if process is not None:
            with signals.shielded():
                stop(lambda name: _signal_each(_session({process.pid}), name))
                process.poll()
        raise


def environment(cwd: Path, env: Mapping[str, str]) -> dict[str, str]:
    return {**os.environ, **env, "PWD": str(cwd)}


def cannot_start_code(error: OSError) -> int:
    return 127 if isinstance(error, FileNotFoundError) else 126


def shell_code(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def _chunks(process: "subprocess.Popen[bytes]", pipe: int) -> Iterator[bytes]:
    """Until the pipe closes, or soon after the command ends: a child may hold the pipe for ever."""
    ended = None
    while True:
        ready = os.name != "posix" or select.select([pipe], [], [], 0.2)[0]
        if ended is None and process.poll() is not None:
            ended = time.monotonic()
            ready = ready or select.select([pipe], [], [], 0)[0]
        overdue = ended is not None and time.monotonic() - ended > 2
        if ready:
            if not (chunk := os.read(pipe, 1 << 20)):
                return
            yield chunk
        if overdue:
            return


def stop(send: Callable[[str], bool]) -> bool:
    """`send` signals the work and tells whether there was any. Returns whether there was at first."""
    for index, (name, patience) in enumerate(STOP_SEQUENCE):
        if not send(name):
            return index > 0
        limit = time.monotonic() + patience
        while time.monotonic() < limit:
            time.sleep(0.05)
            if not send("0"):
                return True
    return True


def stop_sessions(checkout: Checkout, sessions: Sequence[int]) -> None:
    """A session's number can be used again once it is empty, so only this run's processes are taken."""
    mark = _read_mark(checkout)
    stop(lambda name: _signal_each([p for p in _session(set(sessions)) if _carries(p, mark)], name))


def stop_tree(pid: int) -> None:
    """For a command that shares tfci's own session, and so its terminal."""
    family = {process.pid for process in _tree({pid})}
    stop(lambda name: _signal_each(_processes(lambda p: p.pid in family), name))


@contextlib.contextmanager
def marked(checkout: Checkout) -> Iterator[None]:
    """Processes started meanwhile inherit a mark, by which the next run finds them after a kill."""
    outer = os.environ.get(_MARK)
    mark = os.urandom(12).hex()
    _mark_file(checkout).write_text(mark)
    os.environ[_MARK] = f"{outer} {mark}" if outer else mark
    try:
        yield
    finally:
        os.environ.update({_MARK: outer}) if outer else os.environ.pop(_MARK)
        _mark_file(checkout).unlink(missing_ok=True)


def is_nested_in(checkout: Checkout) -> bool:
    return _read_mark(checkout) in os.environ.get(_MARK, "").split()


def stop_leftovers(checkout: Checkout) -> bool:
    if not (mark := _read_mark(checkout)):
        return False
    return stop(lambda name: _signal_each(_with_mark(mark), name))


def _mark_file(checkout: Checkout) -> Path:
    return checkout.run_dir / "mark"


def _read_mark(checkout: Checkout) -> str:
    try:
        return _mark_file(checkout).read_text()
    except FileNotFoundError:
        return ""


def _processes(wanted: Callable[[Any], bool]) -> list[Any]:
    import psutil

    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE and wanted(process):
                found.append(process)
    return found


def _tree(roots: set[int]) -> list[Any]:
    return _processes(lambda p: any(one.pid in roots for one in (p, *p.parents())))


def _session(leaders: set[int]) -> list[Any]:
    return _processes(lambda p: os.getsid(p.pid) in leaders) if os.name == "posix" else _tree(leaders)


def _carries(process: Any, mark: str) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return mark in process.environ().get(_MARK, "").split()
    return False


def _with_mark(mark: str) -> list[Any]:
    carriers = _processes(lambda p: _carries(p, mark))
    # A child that cleared its environment is still in its step's session.
    return [*{*carriers, *_session({process.pid for process in carriers})}]


def _signal_each(processes: list[Any], name: str) -> bool:
    import psutil

    for process in processes if name != "0" else ():
        with contextlib.suppress(psutil.Error):
            process.send_signal(getattr(signal, f"SIG{name}")) if os.name == "posix" else process.kill()
    return bool(processes)
