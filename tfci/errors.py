"""Every way that tfci stops on purpose, with its exit code. Any other exception is a bug."""

import errno
import signal
from collections.abc import Iterable


class TfciError(Exception):
    """A cause, and what to do next."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class CheckFailed(TfciError):
    """What was checked is not as it must be."""

    exit_code = 1


class UsageError(TfciError):
    """Bad usage, profile or input."""

    exit_code = 2


class Mistakes(UsageError):
    """Several mistakes, told at once."""

    def __init__(self, problems: Iterable[str]) -> None:
        unique = self.problems = list(dict.fromkeys(problems))
        listed = "".join(f"\n  - {problem}" for problem in unique[:50])
        super().__init__(unique[0] if len(unique) == 1 else f"{len(unique)} mistakes:{listed}")


class CannotRun(TfciError):
    """The engine, the image, storage or the machine kept tfci from doing the work."""

    exit_code = 125


class CommandFailed(TfciError):
    """A command ended with a code other than 0, which becomes tfci's own."""

    def __init__(self, message: str, exit_code: int, hint: str = "") -> None:
        super().__init__(message, hint)
        self.exit_code = exit_code


class Interrupted(KeyboardInterrupt):
    """A signal asked tfci to stop. Not an Exception, so that no library swallows it."""

    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__("interrupted" if number == signal.SIGINT else "terminated")
        self.exit_code = 128 + number


class DeadlinePassed(Interrupted):
    def __init__(self, limit: str) -> None:
        self.args = (f"stopped at the deadline of {limit}",)
        self.exit_code = 124


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def machine_fault(error: OSError) -> CannotRun:
    place = f"{error.filename}: " if error.filename else ""
    hints = {
        errno.ENOSPC: "Free some space; `tfci clean --all --dry-run` shows what tfci keeps.",
        errno.EROFS: "Make it writable, or choose another folder.",
        errno.EACCES: "Fix its permissions, or choose another folder.",
    }
    return CannotRun(f"{place}{error.strerror or error}", hints.get(error.errno or 0, ""))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing."""
    match = nearest(name, known)
    return f" Did you mean '{match}'?" if match else ""
