"""The executor for commands on this machine."""

import contextlib
import os
import select
import shlex
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, cast

from tfci.errors import CommandFailed
from tfci.execution import processes
from tfci.executor import Sink
from tfci.system import search_path, signals
from tfci.util import log
from tfci.workspace.checkout import Checkout

# How long output is still read after a command has ended. A child of it may hold the pipe for ever.
_GRACE_SECONDS = 2


class HostExecutor:
    """Runs each command in a session of its own, so that all that it starts can be stopped."""

    location = "on this machine"
    python = sys.executable
    hostname = ""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._sessions: list[int] = []

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        sink: Sink,
        *,
        root: bool = False,
        stdout: Path | None = None,
    ) -> int:
        """Run a command as the calling user: `root` means the container's root, and has no effect here."""
        with (
            log.timed(shlex.join(argv)) as call,
            stdout.open("wb") if stdout else contextlib.nullcontext() as file,
        ):
            call.exit_code = self._stream(argv, env, sink, file)
            return call.exit_code

    def attach(self, argv: Sequence[str], env: Mapping[str, str], *, holds_lock: bool) -> int:
        with log.timed(shlex.join(argv)) as call:
            try:
                process = subprocess.Popen(argv, cwd=self._checkout.root, env=self._full_environment(env))
            except OSError as error:
                raise CommandFailed(f"{argv[0]}: {error.strerror}.", _cannot_start_code(error)) from None
            try:
                call.exit_code = processes.shell_exit_code(process.wait())
            except KeyboardInterrupt:
                processes.stop_tree(process.pid)
                raise
            return call.exit_code

    def read_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {**os.environ, **search_path.resolved(env, os.environ.get("PATH", os.defpath))}

    def tool_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        # tfci's environment is on no PATH if it was installed with pipx or uv.
        path = self.read_environment(env).get("PATH", os.defpath)
        return {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{path}"}

    def stop_background_work(self) -> None:
        if self._sessions:
            processes.stop_ended_sessions(self._checkout, self._sessions)

    def _stream(
        self, argv: Sequence[str], env: Mapping[str, str], sink: Sink, stdout: IO[bytes] | None
    ) -> int:
        process = None
        try:
            with signals.shielded():
                try:
                    process = subprocess.Popen(
                        argv,
                        cwd=self._checkout.root,
                        env=self._full_environment(env),
                        stdin=subprocess.DEVNULL,
                        stdout=stdout or subprocess.PIPE,
                        stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
                        start_new_session=True,
                    )
                except OSError as error:
                    sink(os.fsencode(f"{argv[0]}: {error.strerror}\n"))
                    return _cannot_start_code(error)
            self._sessions.append(process.pid)
            with cast(IO[bytes], process.stdout or process.stderr) as pipe:
                for chunk in _chunks(process, pipe.fileno()):
                    sink(chunk)
            return processes.shell_exit_code(process.wait())
        except BaseException:
            if process is not None:
                with signals.shielded():
                    processes.stop_session(process.pid)
                    process.poll()
            raise

    def _full_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {**self.read_environment(env), "PWD": str(self._checkout.root)}


def _cannot_start_code(error: OSError) -> int:
    return 127 if isinstance(error, FileNotFoundError) else 126


def _chunks(process: "subprocess.Popen[bytes]", pipe: int) -> Iterator[bytes]:
    """Yield a command's output until the pipe closes, or until soon after the command ends."""
    ended = None
    while True:
        ready = os.name != "posix" or select.select([pipe], [], [], 0.2)[0]
        if ended is None and process.poll() is not None:
            ended = time.monotonic()
            ready = ready or select.select([pipe], [], [], 0)[0]
        overdue = ended is not None and time.monotonic() - ended > _GRACE_SECONDS
        if ready:
            if not (chunk := os.read(pipe, 1 << 20)):
                return
            yield chunk
        if overdue:
            return
