"""The executor for commands in a container.

The engine can neither stop a command nor report a streamed one's exit code. So a small shell wrapper
notes the command's session for tfci to signal, and sends the code down the stream.
"""

import contextlib
import math
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfci import masking
from tfci.errors import CannotRun, CommandFailed, OutOfMemory
from tfci.execution.containers import alterations
from tfci.execution.containers.endpoint import require_program
from tfci.execution.containers.engine import Engine
from tfci.executor import Sink
from tfci.system import machine, memory, processes, search_path, signals, stdio
from tfci.util import log
from tfci.workspace.checkout import Checkout

ROOT = "0:0"
# A stop that comes too early to find the session leaves a file, and then the command never starts.
_BEGIN = 'echo $$ >"$0" && [ ! -e "$0.stop" ] || exit'
# It waits for a line, since output that comes with the HTTP header can be lost. The exit code goes
# down the stream, because a cut connection looks like a normal end.
# The count of kills for memory comes with it, from before and after, which saves two calls of the engine.
_END = '_tfci_code=$?; count_kills; echo "kills $_tfci_before $_tfci_kills exit $_tfci_code" >&2'
# With the trap it outlasts a command that is stopped, since the engine ends the stream when it ends.
_COUNTED = f"{_BEGIN}; {memory.COUNT_KILLS}; count_kills; _tfci_before=$_tfci_kills; trap : INT TERM"
_STEP = f'read -r _ || exit; {_COUNTED}; (exec "$@") </dev/null 2>&1; {_END}'
_STEP_WITH_INPUT = f'{_COUNTED}; (exec "$@") 2>&1; {_END}'
_ATTACHED = f'{_BEGIN}; exec "$@"'
_REDIRECT = 'exec "$@" >"$0"'
# Signals a whole session. Bazel's server has left it, and so lives on.
_SIGNAL = """
session=$1 signal=$2 none=1
for file in /proc/[0-9]*/stat; do
  read -r stat 2>/dev/null <"$file" || continue
  set -- ${stat##*) }
  if [ "$4" = "$session" ] && [ "$1" != Z ]; then kill "-$signal" "${stat%% *}" 2>/dev/null && none=0; fi
done
exit $none
"""
_STILL_RUNS = 'read -r pid <"$1" && kill -0 "$pid"'
# It first makes sure that a folder of the caller's really has that owner here.
_CHOWN = """
owner=$1 own=$2; shift 2
[ -n "$(find "$own" -prune -user "${owner%:*}")" ] && find "$@" -xdev -user 0 -exec chown -h "$owner" {} +
"""
_PATHS_PER_CALL = 500
_KILLED = 137
_WRAPPER_OUTPUT_BYTES = 2000
# The prefixes of the variables that change what the docker or podman program does.
_ENGINE_VARIABLES = ("DOCKER_", "CONTAINER", "PODMAN_", "STORAGE_", "XDG_", "TMPDIR")


@dataclass
class ContainerExecutor:
    """Runs commands in a checkout's container."""

    location = "in the image"
    python = "python3"

    engine: Engine
    container_id: str
    checkout: Checkout
    caller: str = ROOT  # The UID:GID that the calling user has in the container.
    always_root: bool = False
    home: Path = Path("/root")
    shared_folders: Sequence[Path] = ()  # Where the files that root makes must end up the caller's.
    own_path: str = ""  # The container's own PATH.
    kept_results: alterations.KeptResults | None = None
    memory_kills: float = 0
    _ended_sessions: list[str] = field(default_factory=list)

    @property
    def hostname(self) -> str:
        return self.container_id[:12]

    def memory_limit(self) -> memory.MemoryLimit:
        _, listing = self.engine.run_script(self.container_id, memory.PRINT_LIMITS, (), user=ROOT)
        return memory.limit_in(listing)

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
        argv, self.memory_kills = self._prepared(argv), 0
        if root and not self.always_root and not self._caller_is_root:
            # Bazel refuses an output folder that another user owns, so root keeps its own, inside.
            env = {**env, "HOME": "/root", "USER": "root", "GIT_CONFIG_GLOBAL": str(self.home / ".gitconfig")}
        env = search_path.resolved(env, self.own_path)
        redirect = [_shell(env), "-c", _REDIRECT, str(stdout)] if stdout else []
        with (
            log.timed(f"container: {shlex.join(argv)}") as call,
            self._stoppable(self.checkout.step_pid_file, as_root=root or self.always_root),
        ):
            started = time.time()
            stream = self._stream_with_input if with_input else self._stream
            with signals.stopping_first(lambda: self.stop(self.checkout.step_pid_file)):
                wrapper_output = stream([*redirect, *argv], env, sink, ROOT if root else "")
            call.exit_code = self._reported_code(wrapper_output, started)
            return call.exit_code

    def attach(self, argv: Sequence[str], env: Mapping[str, str], *, holds_lock: bool) -> int:
        # The next run stops whatever the step's file names, so a command outside the lock needs its own.
        pid_file = self.checkout.step_pid_file
        if not holds_lock:
            pid_file = self.checkout.run_dir / f"shell-{os.getpid()}.pid"
        return self._attach(argv, env, pid_file, None)

    def interact(self, argv: Sequence[str], env: Mapping[str, str], terminal: int) -> int:
        started, self.memory_kills = time.time(), 0
        if code := self._attach(argv, env, self.checkout.step_pid_file, terminal):
            self._check_container(started, code)
        return code

    def read_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        chunks: list[bytes] = []
        if code := self.run(["env"], env, chunks.append):
            raise CommandFailed(f"env failed with code {code}.", code)
        return _parse_env(os.fsdecode(b"".join(chunks)))

    def tool_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        return {}

    def stop_background_work(self) -> None:
        for session in self._ended_sessions:
            self._stop_session(session)

    def stop(self, pid_file: Path) -> bool:
        """Stop the command whose session a file names. Return whether it was running."""
        with contextlib.suppress(OSError):  # A full disk must not keep the work running.
            _stop_file(pid_file).touch()
        session = pid_file.read_text(encoding="utf-8").strip() if pid_file.exists() else ""
        stopped = session.isdigit() and self._stop_session(session)
        pid_file.unlink(missing_ok=True)
        return stopped

    def restore_ownership(self) -> None:
        """Give the caller the files that root left in the shared folders."""
        self.hand_back(path for path in self.shared_folders if path.exists() and machine.is_users_own(path))

    def hand_back(self, paths: Iterable[Path]) -> None:
        """Give the caller root's files at and below some paths, on the file systems that those are on."""
        if self._caller_is_root:
            return
        names = list(map(str, paths))
        for start in range(0, len(names), _PATHS_PER_CALL):
            some = names[start : start + _PATHS_PER_CALL]
            self.run_root_script(_CHOWN, self.caller, str(self.checkout.run_dir), *some, is_long=True)

    def run_root_script(self, script: str, *arguments: str, is_long: bool = False) -> bool:
        """Run a shell script as root, and return whether it succeeded. With no container, it does not."""
        container = self.engine.container(self.container_id)
        if not container or container.state != "running":
            return False
        code, _ = self.engine.run_script(self.container_id, script, arguments, user=ROOT, is_long=is_long)
        return code == 0

    @property
    def _caller_is_root(self) -> bool:
        return self.caller.startswith("0:")

    def _prepared(self, argv: Sequence[str]) -> Sequence[str]:
        """Keep a command from the results of another container's tools, and note that it may change these."""
        if self.kept_results:
            argv = self.kept_results.guarded(argv)
        alterations.note_command(self.checkout, self.container_id, argv)
        return argv

    def _stream(self, argv: Sequence[str], env: Mapping[str, str], sink: Sink, user: str) -> bytes:
        """Run a command through the engine's API, and return the last of what its wrapper printed."""
        wrapped = [_shell(env), "-c", _STEP, str(self.checkout.step_pid_file), *argv]
        wrapper_output = b""
        attached = self.engine.exec_attached(
            self.container_id, wrapped, env, user=user, folder=self.checkout.root
        )
        with attached as (exec_id, connection):
            for stdout, stderr in self.engine.read_output(exec_id, connection):
                sink(stdout)
                wrapper_output = (wrapper_output + stderr)[-_WRAPPER_OUTPUT_BYTES:]
        return wrapper_output

    def _stream_with_input(self, argv: Sequence[str], env: Mapping[str, str], sink: Sink, user: str) -> bytes:
        """Do the same through the engine's program, which can end the input over any kind of connection."""
        docker_exec, docker_env = self._docker_exec(env, [f"--user={user}"] if user else [])
        wrapped = [*docker_exec, _shell(env), "-c", _STEP_WITH_INPUT, str(self.checkout.step_pid_file), *argv]
        with tempfile.TemporaryFile() as errors:
            processes.stream(
                lambda: processes.start_session(
                    wrapped, env=docker_env, stdout=subprocess.PIPE, stderr=errors
                ),
                sink,
            )
            errors.seek(0)
            return errors.read()[-_WRAPPER_OUTPUT_BYTES:]

    def _attach(self, argv: Sequence[str], env: Mapping[str, str], pid_file: Path, output: int | None) -> int:
        argv = self._prepared(argv)
        has_terminal = os.isatty(stdio.STDIN) and os.isatty(output or stdio.STDOUT)
        docker_exec, docker_env = self._docker_exec(
            search_path.resolved(env, self.own_path), ["--tty"] if has_terminal else []
        )
        with (
            log.timed(f"container: {shlex.join(argv)}") as call,
            self._stoppable(pid_file, as_root=self.always_root),
        ):
            with signals.stopping_first(lambda: self.stop(pid_file)):
                done = subprocess.run(
                    [*docker_exec, _shell(env), "-c", _ATTACHED, pid_file, *argv],
                    env=docker_env,
                    stdout=output,
                    stderr=output,
                )
            # The docker program can end first, even with 0, when it loses its output or its engine.
            if self.run_root_script(_STILL_RUNS, str(pid_file)):
                if done.returncode == 0:
                    raise CannotRun("The connection to the command was cut before it ended.")
                self.stop(pid_file)
            call.exit_code = processes.shell_exit_code(done.returncode)
            return call.exit_code

    def _reported_code(self, wrapper_output: bytes, started: float) -> int:
        """Return the exit code that a step's wrapper printed. Raise if the container is to blame."""
        reported = re.search(rb"exit (\d+)\n", wrapper_output)
        if not reported:
            time.sleep(0.5)  # The engine notes a container's death a moment after its streams close.
            try:
                self._check_container(started, _KILLED)
            except OutOfMemory as error:  # The command may still run, so nothing may follow it.
                raise CannotRun(error.message, error.hint) from None
            cause = (
                wrapper_output.decode(errors="replace").strip() or "it was killed, or its connection was cut"
            )
            raise CannotRun(
                f"The step ended with no exit code: {cause}.",
                f"Check {self.engine.title}, and run again.",
            )
        code = int(reported[1])
        if counts := re.search(rb"kills (\d+) (\d+) exit", wrapper_output):
            self.memory_kills = max(0, int(counts[2]) - int(counts[1]))
        if code:
            self._check_container(started, code)
        return code

    def _check_container(self, since: float, code: int) -> None:
        """Raise if a command failed because of what happened to its container."""
        events = self.engine.events_since(self.container_id, since)
        container = self.engine.container(self.container_id)
        if "oom" in events:
            self.memory_kills = self.memory_kills or math.inf
            error = OutOfMemory(code)
            raise (
                error if container and container.state == "running" else CannotRun(error.message, error.hint)
            )
        hint = "Run again, and tfci starts a new one."
        if container is None or container.state == "removing":
            raise CannotRun("The container was removed during the step.", hint)
        if container.state not in ("running", "paused") or events & {"kill", "die"}:
            raise CannotRun("The container was killed or stopped during the step.", hint)

    def _docker_exec(
        self, env: Mapping[str, str], options: Sequence[str]
    ) -> tuple[list[str], dict[str, str]]:
        """Return the start of a `docker exec` that passes on `env`, and the environment to run it in."""
        argv = [
            require_program(self.engine.program),
            "exec",
            "--interactive",
            f"--workdir={self.checkout.root}",
            *options,
        ]
        environ = dict(os.environ)
        for name, value in env.items():
            # Values go through the environment, which `ps` does not show, unless the program reads them.
            if name in ("HOME", "PATH") or name.startswith(_ENGINE_VARIABLES):
                argv.append(f"--env={name}={value}")
            else:
                argv.append(f"--env={name}")
                environ[name] = value
        return [*argv, self.container_id], environ

    def _stop_session(self, session: str) -> bool:
        return processes.stop(lambda name: self.run_root_script(_SIGNAL, session, name))

    @contextlib.contextmanager
    def _stoppable(self, pid_file: Path, *, as_root: bool) -> Iterator[None]:
        """Stop the block's command if the block raises, and clean up after it either way."""
        _stop_file(pid_file).unlink(missing_ok=True)
        try:
            yield
            if pid_file.exists():
                self._ended_sessions += pid_file.read_text(encoding="utf-8").split()
                pid_file.unlink(missing_ok=True)
        except BaseException:
            # If the engine is out of reach, the file stays, and the next run does the stopping.
            with signals.shielded(), contextlib.suppress(CannotRun):
                self.stop(pid_file)
            raise
        finally:
            if as_root:
                with signals.shielded(), contextlib.suppress(CannotRun):
                    self.restore_ownership()


def _shell(env: Mapping[str, str]) -> str:
    """Return the shell for tfci's wrappers, which must start even if a project's PATH leaves it out."""
    return "/bin/sh" if "PATH" in env else "sh"


def _stop_file(pid_file: Path) -> Path:
    return pid_file.with_name(f"{pid_file.name}.stop")


def _parse_env(listing: str) -> dict[str, str]:
    """Parse the output of `env`, in which a value may span lines."""
    variables: dict[str, str] = {}
    name = ""
    for line in listing.splitlines():
        head, equals, value = line.partition("=")
        # A key's last line of base64 can look like an assignment with nothing after it.
        continues = masking.is_secret_name(name) and not value.strip("=") and not head.isupper()
        if equals and head.isidentifier() and not continues:
            name = head
            variables[name] = value
        elif name:
            variables[name] += f"\n{line}"
    return variables
