"""The calls of git that reach a remote. They never prompt, and each has a time limit."""

import contextlib
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfci.errors import CannotRun
from tfci.system import processes
from tfci.util import log
from tfci.workspace import git

_REMOTE_SECONDS, _CHECK_SECONDS = 600, 0.1
_LONGEST_REASON = 1000


def remote_commit(folder: Path, remote: str, ref: str) -> str | None:
    """Ask a remote which commit a ref has, if it has that ref."""
    return Remote(folder, remote, _REMOTE_SECONDS).commit_of(ref)


def fetch(folder: Path, remote: str, commits: list[str], depth: int | None) -> None:
    """Fetch commits by their hashes, and change no ref."""
    Remote(folder, remote, _REMOTE_SECONDS).fetch(commits, *([f"--depth={depth}"] if depth else []))


@dataclass(frozen=True)
class Remote:
    """A remote, by name or URL. git never prompts for it, and CannotRun is raised if a call fails."""

    folder: Path
    name: str
    seconds: float  # For each call.
    variables: Mapping[str, str] = field(default_factory=dict)
    check: Callable[[], None] = lambda: None  # It is called while git runs, and stops it by raising.

    def __str__(self) -> str:
        return f"'{_without_addresses(self.name)}'"

    def commit_of(self, ref: str) -> str | None:
        rows = (line.split("\t") for line in self.ask(["ls-remote"], [ref]).splitlines())
        return next((row[0] for row in rows if row[1:] == [ref]), None)

    def fetch(self, names: list[str], *options: str) -> None:
        quiet = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc")
        self.ask(["fetch", *quiet, *options], names)

    def ask(self, command: list[str], names: list[str]) -> str:
        """Run a command that reaches the remote, and return its output."""
        argv = ["git", "-C", str(self.folder), *command, "--", self.name, *names]
        env = git.environment() | {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", **self.variables}
        pipe = subprocess.PIPE
        with log.timed(shlex.join(argv)) as call:
            # In a session of its own, ssh has no terminal to ask on.
            process = processes.start_session(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
            )
            try:
                out, err = (data.decode(errors="replace") for data in self._wait_for(process))
            finally:
                _stop(process)
            call.exit_code = process.returncode
        if process.returncode:
            failure = "git could not push to" if command[0] == "push" else "git could not fetch from"
            reason = log.masker.text(_without_addresses(" ".join(err.split())))
            raise CannotRun(f"{failure} {self}: {reason[:_LONGEST_REASON]}")
        return out

    def _wait_for(self, process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
        deadline = time.monotonic() + self.seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=_CHECK_SECONDS)
            self.check()
        raise CannotRun(f"git got no answer from {self} in {self.seconds} seconds.")


def _without_addresses(text: str) -> str:
    """Take the addresses out of a text, since any part of one may be a token."""
    return re.sub(r"(?<!\S)\S*(://|@)\S*", "(address)", text)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End git and its helpers, if it still runs. On this signal git removes its lock files."""
    if process.poll() is None:
        processes.signal_group(process, "TERM")
        process.wait()
