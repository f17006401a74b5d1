"""The events through which a run tells the reports what is happening. They are masked on their way out."""

import re
from collections.abc import Sequence
from typing import Protocol

from tfci.masking import MaskedStream, Masker, without_escapes
from tfci.masking.announcements import Announcements
from tfci.result import Result, StepResult

_TAIL_BYTES = 16 * 1024

_LINE_UP = b"\x1b[1A"
_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\r")
# Bazel's progress is never taller than this.
_LINES_HELD = 50
_BYTES_HELD = 64 << 10


class Notifier(Protocol):
    """Takes messages for the user. Both a Listener and Events are one."""

    def info(self, text: str, /) -> None: ...

    def warn(self, text: str, /) -> None: ...


class Listener:
    """The base class of a report. It ignores every event, so a subclass overrides those that it needs."""

    wants_styles = False  # It gets Bazel's colours and in-place progress. Others get the text that remains.

    def run_started(self, result: Result) -> None:
        """The run holds the checkout's lock now, so the output folder may be written."""

    def step_started(self, step: StepResult) -> None: ...

    def output(self, chunk: bytes) -> None: ...

    def unmasked_output(self, chunk: bytes) -> None:
        """A command's output with its secrets. It is for searching, and must not be shown or kept."""

    def info(self, text: str, /) -> None: ...

    def warn(self, text: str, /) -> None: ...

    def progress(self, text: str) -> None:
        """The step has a new status to show, such as the bytes pulled so far."""

    def about_to_publish(self, listing: Sequence[str]) -> None:
        """The next steps publish what these lines list. Raising an error stops them."""

    def step_finished(self, step: StepResult) -> None: ...

    def run_finished(self, result: Result) -> None: ...


class Events:
    """Masks a run's events, and sends them to its listeners."""

    def __init__(self, listeners: Sequence[Listener], masker: Masker) -> None:
        self.listeners = listeners
        self.masker = masker
        self.warnings: list[str] = []
        self._announcements = Announcements(masker)
        self._is_styled = False  # How the output came that the announcements hold back.
        self._stream = MaskedStream(masker)
        self._styled_stream = MaskedStream(masker)
        self._plain_stream = PlainStream()
        self._after_styles = MaskedStream(masker)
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
        """Send a command's output as it is."""
        self._receive(chunk, is_styled=False)

    def styled_output(self, chunk: bytes) -> None:
        """Send output that may be meant for a terminal. Its plain form is masked on its own."""
        self._receive(chunk, is_styled=True)

    def flush(self) -> None:
        """Send the output that was held back. Call it when a command has ended."""
        self._mask_and_send(self._announcements.finish())
        rest = self._stream.finish()
        plain = self._after_styles.feed(self._plain_stream.finish()) + self._after_styles.finish()
        self._send_output(styled=rest + self._styled_stream.finish(), plain=rest + plain)

    def _receive(self, chunk: bytes, *, is_styled: bool) -> None:
        for listener in self.listeners:
            listener.unmasked_output(chunk)
        self._is_styled = is_styled
        self._mask_and_send(self._announcements.feed(chunk))

    def _mask_and_send(self, chunk: bytes) -> None:
        if self._is_styled:
            plain = self._after_styles.feed(self._plain_stream.feed(chunk))
            self._send_output(styled=self._styled_stream.feed(chunk), plain=plain)
        else:
            masked = self._stream.feed(chunk)
            self._send_output(styled=masked, plain=masked)

    def _send_output(self, *, styled: bytes, plain: bytes) -> None:
        self._tail = (self._tail + plain[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        for listener in self.listeners:
            if chunk := styled if listener.wants_styles else plain:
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

    def about_to_publish(self, listing: Sequence[str]) -> None:
        for listener in self.listeners:
            listener.about_to_publish(self.masker.data(listing))

    def step_finished(self, step: StepResult) -> None:
        masked = self.masker.data(step)
        for listener in self.listeners:
            listener.step_finished(masked)


class PlainStream:
    """Removes colours, and the lines of progress that Bazel erases again. Other output passes unchanged."""

    def __init__(self) -> None:
        self._held = b""
        self._is_styled = False

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return the text that can no longer be erased."""
        self._is_styled = self._is_styled or b"\x1b" in chunk
        if not self._is_styled:
            return chunk
        first, *others = (self._held + chunk).split(_LINE_UP)
        screen = bytearray(first)
        for part in others:
            end_of_line_above = max(screen.rfind(b"\n"), 0)
            del screen[screen.rfind(b"\n", 0, end_of_line_above) + 1 :]
            screen += part
        settled, *last_lines = screen.rsplit(b"\n", _LINES_HELD)
        cut = max(len(settled) if len(last_lines) == _LINES_HELD else 0, len(screen) - _BYTES_HELD)
        self._held = bytes(screen[cut:])
        return _ESCAPES.sub(b"", screen[:cut])

    def finish(self) -> bytes:
        """Return what was held back."""
        held, self._held, self._is_styled = self._held, b"", False
        return _ESCAPES.sub(b"", held)
