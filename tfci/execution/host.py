"""The executor for commands on this machine."""

import contextlib
import os
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from tfci.errors import CommandFailed
from tfci.executor import Sink
from tfci.system import memory, processes, search_path
from tfci.util import log
from tfci.workspace.checkout import Checkout


class HostExecutor:
    """Runs each command in a session of its own, so that all that it starts can be stopped."""

    location = "on this machine"
    python = sys.executable
    hostname = ""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._sessions: list[int] = []
        self.memory_kills = 0.0

    def memory_limit(self) -> memory.MemoryLimit:
        return memory.limit_on_host()

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        sink: Sink,
        *,
        root: bool = False,
        stdout: Path | None = None,
        with_input: bool = False,
    ) -> int:
        """Run a command as the calling user: `root` means the container's root, and has no effect here."""
        with (
            log.timed(shlex.join(argv)) as call,
            self._counting_kills(),
            stdout.open("wb") if stdout else contextlib.nullcontext() as file,
        ):
            try:
                call.exit_code = processes.stream(lambda: self._start(argv, env, file, with_input), sink)
            except _CannotStart as error:
                sink(error.output)
                call.exit_code = error.exit_code
            return call.exit_code

    def attach(self, argv: Sequence[str], env: Mapping[str, str], *, holds_lock: bool) -> int:
        return self._attach(argv, env, None)

    def interact(self, argv: Sequence[str], env: Mapping[str, str], terminal: int) -> int:
        try:
            return self._attach(argv, env, terminal)
        except _CannotStart as error:
            os.write(terminal, error.output)
            return error.exit_code

    def read_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {**os.environ, **search_path.resolved(env, os.environ.get("PATH", os.defpath))}

    def tool_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        # tfci's environment is on no PATH if it was installed with pipx or uv.
        path = self.read_environment(env).get("PATH", os.defpath)
        return {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{path}"}

    def stop_background_work(self) -> None:
        if self._sessions:
            processes.stop_ended_sessions(self._checkout.marker_file, self._sessions)

    def _start(
        self, argv: Sequence[str], env: Mapping[str, str], stdout: IO[bytes] | None, with_input: bool
    ) -> "subprocess.Popen[bytes]":
        try:
            process = processes.start_session(
                argv,
                cwd=self._checkout.root,
                env=self._full_environment(env),
                stdin=None if with_input else subprocess.DEVNULL,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
            )
        except OSError as error:
            raise _CannotStart(argv[0], error) from None
        self._sessions.append(process.pid)
        return process

    def _attach(self, argv: Sequence[str], env: Mapping[str, str], output: int | None) -> int:
        """Run a command in tfci's own session, where it can use the terminal."""
        with log.timed(shlex.join(argv)) as call, self._counting_kills():
            try:
                process = processes.start_attached(
                    argv,
                    cwd=self._checkout.root,
                    env=self._full_environment(env),
                    stdout=output,
                    stderr=output,
                )
            except OSError as error:
                raise _CannotStart(argv[0], error) from None
            try:
                call.exit_code = processes.wait(process)
            except KeyboardInterrupt:
                processes.stop_tree(process.pid)
                raise
            return call.exit_code

    @contextlib.contextmanager
    def _counting_kills(self) -> Iterator[None]:
        before, self.memory_kills = memory.kills_on_host(), 0
        yield
        after = memory.kills_on_host()
        if before is not None and after is not None:
            self.memory_kills = max(0, after - before)

    def _full_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {**self.read_environment(env), "PWD": str(self._checkout.root)}


class _CannotStart(CommandFailed):
    """A program did not start. It has the exit code and the output that a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(
            f"{program}: {error.strerror}.", 127 if isinstance(error, FileNotFoundError) else 126
        )
        self.output = os.fsencode(f"{program}: {error.strerror}\n")
