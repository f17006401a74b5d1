"""Locating known secrets in output, whether or not escape sequences split them."""

import bisect
from collections.abc import Iterable

from tfci.masking.escapes import VisibleText
from tfci.masking.literals import Literals, Span

SHORTEST = 4  # Shorter values would shred the output, and protect nothing.


class SecretSearch:
    """A search for a fixed set of secrets, none of them shorter than SHORTEST."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._sorted = sorted(secrets)
        self._longest = max(map(len, self._sorted), default=0)
        self.literals = Literals(self._sorted)
        self._heads = Literals({secret[:SHORTEST] for secret in self._sorted})

    def spans(self, data: bytes, visible: VisibleText) -> list[Span]:
        """Return in order where the secrets are in the data. They may overlap."""
        spans = self.literals.spans(data)  # One can be inside a sequence too, as in the address of a link.
        if visible.has_escapes and (seen := self.literals.spans(visible.text)):
            raw = visible.raw_positions(position for start, end in seen for position in (start, end - 1))
            spans += ((raw[start], raw[end - 1] + 1) for start, end in seen)
        return sorted(spans)

    def undecided_from(self, data: bytes) -> int:
        """Return where the longest ending starts that more data could make a secret, or else the length."""
        offset = max(0, len(data) - self._longest)
        ending = data[offset:]
        starts = sorted(start for start, _ in self._heads.spans(ending))
        starts += range(max(0, len(ending) - SHORTEST + 1), len(ending))
        return offset + next((at for at in starts if self._begins_a_secret(ending[at:])), len(ending))

    def _begins_a_secret(self, text: bytes) -> bool:
        index = bisect.bisect_right(self._sorted, text)
        return index < len(self._sorted) and self._sorted[index].startswith(text)
