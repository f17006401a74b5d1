"""Running commands in a container, and stopping them there. The engine itself cannot stop an exec."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfci.checkout import Checkout
from tfci.errors import CannotRun
from tfci.execution import host, signals
from tfci.execution.engine import Engine, program
from tfci.execution.turns import step_file

# A stop that comes too early to find the session leaves a file, and then the command never starts.
_BEGIN = 'echo $$ >"$0" && [ ! -e "$0.stop" ] || exit'
# It waits for a line, since output that comes with the HTTP header can be lost. The exit code goes
# down the stream, because a cut connection looks like a normal end.
_STEP = f'read -r _ || exit; {_BEGIN}; (exec "$@") </dev/null 2>&1; echo "exit $?" >&2'
_ATTACHED = f'{_BEGIN}; exec "$@"'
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
_GIVE_BACK = 'owner=$1; shift; find "$@" -user 0 -exec chown -h "$owner" {} +'
CALLER_LABEL = "tfci.caller"
_STDOUT = 1
_LONGEST_SILENCE = 5.0


def name_of(checkout: Checkout) -> str:
    return f"tfci-{checkout.key}"


@dataclass(frozen=True)
class Container:
    engine: Engine
    id: str
    checkout: Checkout
    caller: str = "0:0"
    always_root: bool = False
    home: Path = Path("/root")
    folders: Sequence[Path] = ()  # where files must end up the caller's
    sessions: list[str] = field(default_factory=list)  # of the commands that have ended

    def run(self, argv: Sequence[str], env: Mapping[str, str], sink: host.Sink, *, root: bool = False) -> int:
        began = time.time()
        if root and not self.always_root and self.caller != "0:0":
            # Bazel refuses an output folder that another user owns, so root keeps its own, inside.
            env = {**env, "HOME": "/root", "USER": "root", "GIT_CONFIG_GLOBAL": str(self.home / ".gitconfig")}
        with self._stoppable(step_file(self.checkout), root or self.always_root):
            with self.engine.calling():
                exec_id = self.engine.api.exec_create(
                    self.id,
                    ["sh", "-c", _STEP, str(step_file(self.checkout)), *argv],
                    stdin=True,
                    environment=dict(env),
                    user="0:0" if root else "",
                    workdir=str(self.checkout.root),
                )["Id"]
                stream = self.engine.api.exec_start(exec_id, socket=True)
            trailer = b""
            with contextlib.closing(stream):
                for output, remarks in self._read(stream, exec_id):
                    sink(output)
                    trailer = (trailer + remarks)[-2000:]
            if not (code := re.search(rb"exit (\d+)\n$", trailer)):
                raise self._why_no_exit_code(began, trailer.decode(errors="replace").strip())
            if int(code[1]) and (fault := self._fault(began, int(code[1]))):
                raise fault
            return int(code[1])

    def attach(self, argv: Sequence[str], env: Mapping[str, str], pid_file: Path) -> int:
        """Run with this process's own input and output."""
        tty = ["--tty"] if sys.stdin and sys.stdin.isatty() and sys.stdout.isatty() else []
        # Values go through the environment, where `ps` does not show them, unless docker itself reads them.
        plain = {
            name: value
            for name, value in env.items()
            if name in ("HOME", "PATH") or name.startswith("DOCKER_")
        }
        flags = [f"--env={name}={plain[name]}" if name in plain else f"--env={name}" for name in env]
        docker_exec = [
            program(),
            "exec",
            "--interactive",
            f"--workdir={self.checkout.root}",
            *tty,
            *flags,
            self.id,
        ]
        environ = os.environ | {name: value for name, value in env.items() if name not in plain}
        with self._stoppable(pid_file, self.always_root):
            code = subprocess.run(
                [*docker_exec, "sh", "-c", _ATTACHED, pid_file, *argv], env=environ
            ).returncode
            # The docker program can end first, even with 0, when it loses its output or its engine.
            if self.quietly_as_root(_STILL_RUNS, str(pid_file)):
                if code == 0:
                    raise CannotRun("The connection to the command was cut before it ended.")
                self.stop(pid_file)
            return host.shell_code(code)

    def stop(self, pid_file: Path) -> bool:
        """Whether there was anything to stop."""
        with contextlib.suppress(OSError):  # A full disk must not keep the work running.
            _stop_file(pid_file).touch()
        session = pid_file.read_text().strip() if pid_file.exists() else ""
        stopped = session.isdigit() and self.stop_session(session)
        pid_file.unlink(missing_ok=True)
        return stopped

    def stop_session(self, session: str) -> bool:
        return host.stop(lambda name: self.quietly_as_root(_SIGNAL, session, name))

    def quietly_as_root(self, script: str, *arguments: str) -> bool:
        """Whether it succeeded. In a container that has gone, it does not."""
        found = self.engine.container(self.id)
        if not found or found["State"]["Status"] != "running":
            return False
        with self.engine.calling():
            exec_id = self.engine.api.exec_create(
                self.id, ["sh", "-c", script, "sh", *arguments], user="0:0"
            )["Id"]
            self.engine.api.exec_start(exec_id, detach=True)
            pause = 0.005
            while (state := self.engine.api.exec_inspect(exec_id))["ExitCode"] is None or state["Running"]:
                time.sleep(pause := min(2 * pause, 0.2))
        return bool(state["ExitCode"] == 0)

    @contextlib.contextmanager
    def _stoppable(self, pid_file: Path, as_root: bool) -> Iterator[None]:
        _stop_file(pid_file).unlink(missing_ok=True)
        try:
            yield
            self.sessions.extend(pid_file.read_text().split() if pid_file.exists() else ())
            pid_file.unlink(missing_ok=True)
        except BaseException:
            # If the engine is out of reach, the file stays, and the next run does the stopping.
            with signals.shielded(), contextlib.suppress(CannotRun):
                self.stop(pid_file)
            raise
        finally:
            if as_root:
                with signals.shielded(), contextlib.suppress(CannotRun):
                    self.give_back()

    def give_back(self) -> None:
        """Make the files that root left the caller's."""
        if self.caller != "0:0":
            mine = (
                str(folder)
                for folder in self.folders
                if folder.exists() and folder.stat().st_uid == os.getuid()
            )
            self.quietly_as_root(_GIVE_BACK, self.caller, *mine)

    def _read(self, stream: Any, exec_id: str) -> Iterator[tuple[bytes, bytes]]:
        """The command's output and the wrapper's own, as they come."""
        connection = getattr(stream, "_sock", stream)
        connection.settimeout(min(_LONGEST_SILENCE, self.engine.timeout))
        with contextlib.suppress(OSError):  # The read below then finds the end.
            connection.sendall(b"\n")
        rest, ended = b"", False
        while True:
            try:
                data = connection.recv(1 << 20)
            except TimeoutError:
                if ended:
                    return
                with self.engine.calling():
                    ended = not self.engine.api.exec_inspect(exec_id)["Running"]
                continue
            except OSError:
                return
            if not data:
                return
            output, remarks, rest = _frames(rest + data)
            yield output, remarks

    def _why_no_exit_code(self, began: float, remarks: str) -> CannotRun:
        time.sleep(0.5)  # The engine notes a container's death a moment after its streams close.
        return self._fault(began, 137) or CannotRun(
            f"The step ended with no exit code: {remarks or 'it was killed, or its connection was cut'}.",
            f"Check the Docker engine at {self.engine.endpoint}, and run again.",
        )

    def _fault(self, began: float, code: int) -> CannotRun | None:
        """What happened to the container during a command that failed, if anything."""
        now = time.time()
        with self.engine.calling():
            window: dict[str, Any] = {
                "since": int(began) - 1,
                "until": f"{now:.6f}",
                "filters": {"container": self.id},
            }
            events = self.engine.api.events(decode=True, **window)
            seen = {event.get("Action") for event in events if event.get("timeNano", 0) >= began * 1e9}
        if "oom" in seen:
            return CannotRun(
                f"The container ran out of memory, and the step ended with code {code}.",
                "Give it more, with --memory in docker.args, or run fewer jobs at once, with Bazel's --jobs.",
            )
        found = self.engine.container(self.id)
        if found is None or not found["State"]["Running"] or seen & {"kill", "die"}:
            gone = found is None or found["State"]["Status"] == "removing"
            return CannotRun(
                f"The container was {'removed' if gone else 'killed or stopped'} during the step.",
                "Run again, and tfci starts a new one.",
            )
        return None


def _stop_file(pid_file: Path) -> Path:
    return pid_file.with_name(f"{pid_file.name}.stop")


def _frames(data: bytes) -> tuple[bytes, bytes, bytes]:
    """Split Docker's stream into the two outputs, and a last frame that is not whole yet."""
    view, at = memoryview(data), 0
    output: list[memoryview] = []
    remarks: list[memoryview] = []
    while at + 8 <= len(data) and (end := at + 8 + int.from_bytes(view[at + 4 : at + 8], "big")) <= len(data):
        (output if data[at] == _STDOUT else remarks).append(view[at + 8 : end])
        at = end
    return b"".join(output), b"".join(remarks), data[at:]


def stop_leftovers(checkout: Checkout) -> bool:
    try:
        engine, name = Engine(), name_of(checkout)
        caller = (engine.container(name) or {"Config": {"Labels": {}}})["Config"]["Labels"].get(
            CALLER_LABEL, "0:0"
        )
        container = Container(engine, name, checkout, caller, folders=(checkout.root, checkout.run_dir))
        stopped = container.stop(step_file(checkout))
        container.give_back()
        return stopped
    except CannotRun:
        return False  # If this run needs the engine, it will say what is wrong with it.
