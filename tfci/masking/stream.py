"""Masking output that comes in chunks."""

from tfci.masking import escapes
from tfci.masking.escapes import VisibleText
from tfci.masking.masker import Masker, replace_spans

_MOST_ESCAPES_HELD = 16 << 10


class MaskedStream:
    """Masks output that comes in chunks, holding back only an ending that could begin a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = b""
        self._covered = 0  # This much of what is held is the end of a secret whose mask has been sent.

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return the masked output that is safe to show so far."""
        if self._masker.is_empty and not self._held:
            return chunk
        data, search = self._held + chunk, self._masker.search
        whole = data[: escapes.unfinished_from(data)]
        visible = VisibleText(whole)
        safe = min(len(whole), search.undecided_from(data))
        if whole != data or visible.has_escapes:
            undecided = search.undecided_from(visible.text)
            if undecided < len(visible.text):
                safe = min(safe, visible.raw_position_near_end(undecided))
            safe = escapes.outside_sequence(data, safe)
        masked = self._release(data, visible, safe)
        if len(self._held) > _MOST_ESCAPES_HELD:
            self._drop_endless_escapes()
        return masked

    def finish(self) -> bytes:
        """Return what was held back."""
        return self._release(self._held, VisibleText(self._held), len(self._held))

    def _release(self, data: bytes, visible: VisibleText, safe: int) -> bytes:
        """Return the data before `safe`, masked, and hold the rest."""
        spans = [span for span in self._masker.search.spans(data, visible) if span[0] < safe]
        masked = replace_spans(data[:safe], spans, self._covered)
        self._held = data[safe:]
        self._covered = max([safe, self._covered, *(end for _, end in spans)]) - safe
        return masked

    def _drop_endless_escapes(self) -> None:
        """Keep the held output short, if what may begin a secret is followed only by escape sequences."""
        end = escapes.unfinished_from(self._held)
        text = VisibleText(self._held[:end]).text
        if end - len(text) > _MOST_ESCAPES_HELD:
            self._covered = len(VisibleText(self._held[: self._covered]).text)
            self._held = text + self._held[end:]
