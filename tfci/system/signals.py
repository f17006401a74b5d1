"""Turning signals and the deadline into one exception, which clean-up code can defer."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tfci.errors import DeadlinePassed, Interrupted, UsageError
from tfci.util.units import format_duration


@dataclass
class _State:
    shields: int = 0
    stop: Interrupted | None = None
    raised: bool = False
    run_limit: Interrupted | None = None  # It is due, and stops only the current run.


_state = _State()


def reset() -> None:
    """Forget what stopped an earlier command in this process."""
    global _state
    _state = _State()


def install() -> None:
    """Make SIGINT, SIGTERM and SIGHUP raise Interrupted."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # nohup means that a hang-up is to be ignored.
        if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):
            signal.signal(number, lambda number, _: _ask_to_stop(Interrupted(number)))


def set_deadline(seconds: float | None) -> None:
    """Raise DeadlinePassed after some seconds, unless that is None."""
    if seconds is None:
        return
    if not hasattr(signal, "setitimer"):
        raise UsageError("--timeout does not work on this system.")
    signal.signal(signal.SIGALRM, lambda *_: _ask_to_stop(DeadlinePassed(format_duration(seconds))))
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))


class RunTimer:
    """Stops one run after some seconds, as a signal would. tfci itself goes on."""

    def __init__(self, seconds: float) -> None:
        if not hasattr(signal, "pthread_kill"):
            raise UsageError("A time limit does not work on this system.")
        self.has_fired = False
        self._limit: Interrupted | None = DeadlinePassed(format_duration(seconds))
        target = (threading.main_thread().ident, signal.SIGUSR1)
        self._thread = threading.Timer(min(seconds, 1e8), signal.pthread_kill, target)
        self._thread.daemon = True

    def start(self) -> None:
        """Start the timer, unless it is running."""
        if not self._thread.ident:
            signal.signal(signal.SIGUSR1, lambda *_: self._fire())
            self._thread.start()

    def cancel(self) -> None:
        self._limit = _state.run_limit = None
        self._thread.cancel()

    def _fire(self) -> None:
        if self._limit:
            self.has_fired, _state.run_limit = True, self._limit
            _raise_if_due()


@contextmanager
def shielded() -> Iterator[None]:
    """Defer a signal's exception until the block has ended."""
    _state.shields += 1
    try:
        yield
    finally:
        _state.shields -= 1
    _raise_if_due()


def raise_if_stopped() -> None:
    """Raise the signal's exception again, after a run has turned it into its result."""
    if _state.stop:
        raise _state.stop


def interrupt() -> None:
    """Stop as on Ctrl-C, when that key went only to a program that had the terminal."""
    _ask_to_stop(Interrupted())


def _ask_to_stop(stop: Interrupted) -> None:
    _state.stop = _state.stop or stop
    _raise_if_due()


def _raise_if_due() -> None:
    """Raise at most once: a second Ctrl-C must not cut short the clean-up that the first began."""
    if _state.stop and not _state.shields and not _state.raised:
        _state.raised = True
        raise _state.stop
    if _state.run_limit and not _state.shields and not _state.stop:
        limit, _state.run_limit = _state.run_limit, None
        raise limit
