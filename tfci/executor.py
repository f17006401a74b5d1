"""The interface for running commands. `execution` has one class for the host and one for a container."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tfci.errors import CommandFailed
from tfci.system.memory import MemoryLimit

Sink = Callable[[bytes], None]


class Executor(Protocol):
    """Runs commands in the checkout's root. Exit codes are those that a shell would give."""

    location: str  # For messages, such as "in the image".
    python: str  # The interpreter that has auditwheel.

    @property
    def hostname(self) -> str:
        """The machine's name as commands see it, if another checkout's commands see another."""

    @property
    def memory_kills(self) -> float:
        """How many processes the kernel killed for memory during the last command.

        They need not have been the command's. It is infinite if there were some, and nothing counts them.
        """

    def memory_limit(self) -> MemoryLimit:
        """Return the memory that commands can use."""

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
        """Run a command, and stream its output to `sink`. An exception stops all that it started.

        With `stdout`, standard output goes to that file, and the sink gets only standard error. The command
        reads tfci's own standard input if `with_input` is set, and otherwise has none.
        """

    def attach(self, argv: Sequence[str], env: Mapping[str, str], *, holds_lock: bool) -> int:
        """Run a command with tfci's own input and output. `holds_lock` is about the checkout's lock."""

    def interact(self, argv: Sequence[str], env: Mapping[str, str], terminal: int) -> int:
        """Run a step's command on tfci's terminal, with both of its outputs on that file descriptor."""

    def read_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return every variable that a command would see if it were given `env`."""

    def tool_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to `env`, so that `python` finds the programs that came with it."""

    def stop_background_work(self) -> None:
        """Stop what earlier commands left running."""


@dataclass(frozen=True)
class BoundExecutor:
    """An executor with a step's variables and output, for code that only chooses the commands."""

    executor: Executor
    env: Mapping[str, str]
    sink: Sink

    def run(self, *argv: str) -> int:
        """Run a command, and return its exit code."""
        return self.executor.run(argv, self.env, self.sink)

    def check(self, description: str, *argv: str) -> None:
        """Run a command, and raise CommandFailed unless it succeeds."""
        if code := self.run(*argv):
            raise CommandFailed(f"{description} failed with code {code}.", code)
