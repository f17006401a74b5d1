"""The errors that tfci raises on purpose, each with its exit code. Any other exception is a bug."""

import errno
import signal
from collections.abc import Iterable
from typing import Self

_MOST_PROBLEMS_SHOWN = 50
_OS_ERROR_HINTS = {
    errno.ENOSPC: "Free some space; `tfci clean --all --dry-run` shows what tfci keeps.",
    errno.EROFS: "Make it writable, or choose another folder.",
    errno.EACCES: "Fix its permissions, or choose another folder.",
}


class TfciError(Exception):
    """An expected error: a message that names the cause, and a hint that says what to do next."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class CheckFailed(TfciError):
    """A check of an artifact failed."""

    exit_code = 1


class UsageError(TfciError):
    """The command line, a profile or an input file is wrong."""

    exit_code = 2


class ConfigErrors(UsageError):
    """Several problems in the configuration, reported together."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(dict.fromkeys(problems))
        if len(self.problems) == 1:
            super().__init__(self.problems[0])
        else:
            listed = "".join(f"\n  - {problem}" for problem in self.problems[:_MOST_PROBLEMS_SHOWN])
            super().__init__(f"{len(self.problems)} mistakes:{listed}")


class CannotRun(TfciError):
    """The engine, the image, storage or the machine kept tfci from doing the work."""

    exit_code = 125

    @classmethod
    def from_os_error(cls, error: OSError) -> Self:
        """Describe a failed system call, with a hint for the common causes."""
        path = f"{error.filename}: " if error.filename else ""
        return cls(f"{path}{error.strerror or error}", _OS_ERROR_HINTS.get(error.errno or 0, ""))


class OutOfMemory(CannotRun):
    """A command failed in a container that ran out of memory, and that still runs."""

    def __init__(self, command_code: int) -> None:
        super().__init__(
            f"The container ran out of memory, and the step ended with code {command_code}.",
            "Give it more, with --memory in docker.args, or run fewer jobs at once, with Bazel's --jobs.",
        )
        self.command_code = command_code


class CommandFailed(TfciError):
    """A command ended with a code other than 0, which becomes tfci's own."""

    def __init__(self, message: str, exit_code: int, hint: str = "") -> None:
        super().__init__(message, hint)
        self.exit_code = exit_code


class Interrupted(KeyboardInterrupt):
    """A signal asked tfci to stop. It is not an Exception, so that no library swallows it."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__("interrupted" if number == signal.SIGINT else "terminated")
        self.exit_code = 128 + number


class DeadlinePassed(Interrupted):
    """The time that `--timeout` allows has passed."""

    def __init__(self, limit: str) -> None:
        self.args = (f"stopped at the deadline of {limit}",)
        self.exit_code = 124


def closest_match(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that is most like `name`, if any is close."""
    import difflib

    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a suggestion to append to a message, or an empty string."""
    match = closest_match(name, known)
    return f" Did you mean '{match}'?" if match else ""


class Unsure(Exception):
    """A shortcut cannot be shown to be safe, so the caller must do without it. The message says why."""
