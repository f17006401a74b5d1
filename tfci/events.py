"""How a run tells the reports what is happening. Everything is masked on its way out."""

from collections.abc import Sequence

from tfci.masking import MaskedStream, Masker, without_escapes
from tfci.result import Result, StepResult

_TAIL_BYTES = 16 * 1024


class Listener:
    """Override what matters to the report."""

    def run_started(self, result: Result) -> None:
        """The checkout is ours now, so the output folder may be written."""

    def step_started(self, step: StepResult) -> None: ...

    def output(self, chunk: bytes) -> None: ...

    def info(self, text: str, /) -> None: ...

    def warn(self, text: str, /) -> None: ...

    def progress(self, text: str) -> None:
        """A passing state, such as the bytes pulled so far."""

    def step_finished(self, step: StepResult) -> None: ...

    def run_finished(self, result: Result) -> None: ...


class Events:
    def __init__(self, listeners: Sequence[Listener], masker: Masker) -> None:
        self.listeners = listeners
        self.masker = masker
        self.warnings: list[str] = []
        self._stream = MaskedStream(masker)
        self._tail = b""

    @property
    def tail(self) -> str:
        """The end of the current step's output."""
        return without_escapes(self._tail.decode(errors="replace"))

    def run_started(self, result: Result) -> None:
        masked = self.masker.data(result)
        for listener in self.listeners:
            listener.run_started(masked)

    def step_started(self, step: StepResult) -> None:
        self._tail = b""
        masked = self.masker.data(step)
        for listener in self.listeners:
            listener.step_started(masked)

    def output(self, chunk: bytes) -> None:
        self._pass_on(self._stream.feed(chunk))

    def flush(self) -> None:
        self._pass_on(self._stream.finish())

    def _pass_on(self, chunk: bytes) -> None:
        if chunk:
            self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            for listener in self.listeners:
                listener.output(chunk)

    def info(self, text: str, /) -> None:
        for listener in self.listeners:
            listener.info(self.masker.text(text))

    def warn(self, text: str, /) -> None:
        self.warnings.append(text)
        for listener in self.listeners:
            listener.warn(self.masker.text(text))

    def progress(self, text: str) -> None:
        for listener in self.listeners:
            listener.progress(self.masker.text(text))

    def step_finished(self, step: StepResult) -> None:
        masked = self.masker.data(step)
        for listener in self.listeners:
            listener.step_finished(masked)
