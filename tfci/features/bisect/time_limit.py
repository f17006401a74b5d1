"""Stopping a probe's run that takes longer than --probe-timeout."""

from tfci.events import Listener
from tfci.result import Result, StepResult
from tfci.system import signals


class TimeLimit(Listener):
    """Stops a run some seconds after its first command starts. Getting the image does not count."""

    def __init__(self, seconds: float | None) -> None:
        self._timer = signals.RunTimer(seconds) if seconds else None

    @property
    def has_expired(self) -> bool:
        return bool(self._timer and self._timer.has_fired)

    def step_started(self, step: StepResult) -> None:
        if self._timer and step.argv:
            self._timer.start()

    def run_finished(self, result: Result) -> None:
        if self._timer:
            self._timer.cancel()
