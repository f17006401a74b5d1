"""Turning signals and the deadline into one exception, which clean-up code can defer."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tfci.errors import DeadlinePassed, Interrupted
from tfci.util.units import format_duration

# A stopped command is killed after 5 s. A block that goes on may be writing to a pipe that nobody reads,
# and until it gives up its stream, Docker may run nothing else in that container.
_WIND_DOWN_SECONDS = 6


@dataclass
class _State:
    shields: int = 0
    stop: Interrupted | None = None
    raised: bool = False
    run_limit: Interrupted | None = None  # It is due, and stops only the current run.
    alarms: list[Callable[[], None]] = field(default_factory=list)  # Due, and for the main thread to call.
    wind_down: "_WindDown | None" = None


_state = _State()


def reset() -> None:
    """Forget what stopped an earlier command in this process."""
    global _state
    _state = _State()


def install() -> None:
    """Make SIGINT, SIGTERM, SIGHUP and Windows' Ctrl-Break raise Interrupted."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # nohup means that a hang-up is to be ignored.
        if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):
            signal.signal(number, lambda number, _: _ask_to_stop(Interrupted(number)))
    if sys.platform == "win32":
        from tfci.system import windows

        windows.heed_ctrl_c()
        signal.signal(signal.SIGBREAK, lambda *_: interrupt())
        signal.signal(signal.SIGINT, lambda *_: _call_alarms() if _state.alarms else interrupt())


def set_deadline(seconds: float | None) -> None:
    """Raise DeadlinePassed after some seconds, unless that is None."""
    if seconds is None:
        return
    passed = DeadlinePassed(format_duration(seconds))
    if sys.platform == "win32":
        _alarm(seconds, lambda: _ask_to_stop(passed)).start()
    else:
        signal.signal(signal.SIGALRM, lambda *_: _ask_to_stop(passed))
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))


def _alarm(seconds: float, function: Callable[[], None]) -> threading.Timer:
    """Return a timer that has the main thread call a function, as a signal's handler."""

    def ring() -> None:
        _state.alarms.append(function)
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)  # No other signal wakes a sleeping thread there.
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    if sys.platform != "win32":
        signal.signal(signal.SIGUSR1, lambda *_: _call_alarms())
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX, 1e8), ring)
    timer.daemon = True
    return timer


def _call_alarms() -> None:
    with shielded():
        while _state.alarms:
            _state.alarms.pop()()


class RunTimer:
    """Stops one run after some seconds, as a signal would. tfci itself goes on."""

    def __init__(self, seconds: float) -> None:
        self.has_fired = False
        self._limit: Interrupted | None = DeadlinePassed(format_duration(seconds))
        self._thread = _alarm(seconds, self._fire)

    def start(self) -> None:
        """Start the timer, unless it is running."""
        if not self._thread.ident:
            self._thread.start()

    def cancel(self) -> None:
        self._limit = _state.run_limit = None
        self._thread.cancel()

    def _fire(self) -> None:
        if self._limit:
            self.has_fired, _state.run_limit = True, self._limit


@contextmanager
def shielded() -> Iterator[None]:
    """Defer a signal's exception until the block has ended."""
    _state.shields += 1
    try:
        yield
    finally:
        _state.shields -= 1
    _raise_if_due()


@contextmanager
def stopping_first(stop_command: Callable[[], object]) -> Iterator[None]:
    """On a signal, call `stop_command` on a thread, and defer the exception while the block reads on.

    So a command's last output is kept, and its clean-up does not die of a closed pipe. Of nested blocks,
    the outer one counts.
    """
    if _state.wind_down:
        yield
        return
    wind_down = _WindDown(stop_command)
    try:
        _state.wind_down = wind_down
        yield
    finally:
        with shielded():
            wind_down.finish()


class _WindDown:
    """The stopping of one command, during which no signal raises."""

    def __init__(self, stop_command: Callable[[], object]) -> None:
        self._stop_command = stop_command
        self._thread = threading.Thread(target=self._stop, daemon=True)
        self._limit: threading.Timer | None = None

    def begin(self) -> None:
        if not self._limit:
            self._limit = _alarm(_WIND_DOWN_SECONDS, self._let_signals_raise)
            self._limit.start()
            self._thread.start()

    def finish(self) -> None:
        if self._limit:
            self._limit.cancel()
            self._thread.join()
        self._let_signals_raise()

    def _let_signals_raise(self) -> None:
        if _state.wind_down is self:
            _state.wind_down = None

    def _stop(self) -> None:
        with suppress(Exception):  # The caller stops its command again when the signal raises.
            self._stop_command()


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
    due = _state.stop or _state.run_limit
    if not due or _state.shields or _state.raised:
        return
    if _state.wind_down:
        _state.wind_down.begin()
        return
    if due is _state.stop:
        _state.raised = True
    else:
        _state.run_limit = None
    raise due
