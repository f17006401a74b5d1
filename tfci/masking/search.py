"""Locating known secrets in output, in time that is linear in its length."""

import bisect
from collections.abc import Iterable, Iterator, Sequence

from tfci.masking.escapes import VisibleText

Span = tuple[int, int]
SHORTEST = 4  # Shorter values would shred the output, and protect nothing.

# Costs are counted in bytes that `bytes.find` reads in the same time.
_FIND_CALL_COST = 400
_FILTER_CALL_COST, _FILTER_BYTE_COST = 100_000, 5
_NUMPY_IMPORT_COST = 400_000_000

_WORD = 4  # In bytes.
_WORDS_CHECKED = 4
_HASH_FACTOR = 2654435761  # Knuth's multiplicative hash, for 32 bits.
_MOST_HASH_BITS = 24


class SecretSearch:
    """A search for a fixed set of secrets, none of them shorter than SHORTEST."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._sorted = sorted(secrets)
        self._longest = max(map(len, self._sorted), default=0)
        self._heads = {secret[:SHORTEST] for secret in self._sorted}
        self._filter: _WordFilter | None = None
        self._missed_savings = 0

    def spans(self, data: bytes, visible: VisibleText) -> list[Span]:
        """Return in order where the secrets are, even if escape sequences split them. Spans may overlap."""
        # A secret can be inside a sequence too, as in the address of a link.
        spans = find_all(data, self._candidates(data))
        if visible.has_escapes and (seen := find_all(visible.text, self._candidates(visible.text))):
            raw = visible.raw_positions(position for start, end in seen for position in (start, end - 1))
            spans += ((raw[start], raw[end - 1] + 1) for start, end in seen)
        return sorted(spans)

    def undecided_from(self, data: bytes) -> int:
        """Return where the longest ending starts that more data could make a secret, or else the length."""
        offset = max(0, len(data) - self._longest)
        ending = data[offset:]
        starts = list(range(max(0, len(ending) - SHORTEST + 1), len(ending)))
        for head in self._heads:
            start = ending.find(head)
            while start >= 0:
                starts.append(start)
                start = ending.find(head, start + 1)
        return offset + next((at for at in sorted(starts) if self._begins_a_secret(ending[at:])), len(ending))

    def _begins_a_secret(self, text: bytes) -> bool:
        index = bisect.bisect_right(self._sorted, text)
        return index < len(self._sorted) and self._sorted[index].startswith(text)

    def _candidates(self, data: bytes) -> Sequence[bytes]:
        """Return the secrets to look for. Most runs never print enough for a filter to repay its import."""
        unfiltered_cost = len(self._sorted) * (_FIND_CALL_COST + len(data))
        saving = unfiltered_cost - _FILTER_CALL_COST - _FILTER_BYTE_COST * len(data)
        if saving <= 0:
            return self._sorted
        if self._filter is None:
            self._missed_savings += saving
            if self._missed_savings < _NUMPY_IMPORT_COST:
                return self._sorted
            self._filter = _WordFilter(self._sorted)
        return self._filter.candidates(data)


def find_all(data: bytes, strings: Iterable[bytes]) -> list[Span]:
    """Return spans that cover every occurrence of some strings. Overlapping ones may share a span."""
    spans = []
    for string in strings:
        start = data.find(string)
        while start >= 0:
            end = start + len(string)
            following = data.find(string, start + 1)
            if 0 <= following < end:
                # The string repeats itself, as `abab` does. Cross a long run of it in doubling steps.
                step = string[start - following :]
                while data.startswith(step, end):
                    end += len(step)
                    step += step
                following = data.find(string, end - len(string) + 1)
            spans.append((start, end))
            start = following
    return spans


class _WordFilter:
    """Rules out most of the strings that some data does not hold, in one pass however many they are.

    It cuts the data into words of four bytes, and notes their hashes. A string can lie across those words in
    four ways. It is absent if, in each of them, one of its own words has a hash that was not noted.
    """

    def __init__(self, strings: Sequence[bytes]) -> None:
        import numpy as np

        # A shorter string may cover no whole word.
        self._long = [string for string in strings if len(string) >= 2 * _WORD - 1]
        self._short = [string for string in strings if len(string) < 2 * _WORD - 1]
        words = b"".join(word for string in self._long for word in _sample_words(string))
        hashes = np.frombuffer(words, np.uint32) * np.uint32(_HASH_FACTOR)
        self._hashes = hashes.reshape(len(self._long), _WORD, _WORDS_CHECKED).T.copy()

    def candidates(self, data: bytes) -> list[bytes]:
        """Return every string that the data holds, and perhaps others."""
        import numpy as np

        bits = min(len(data).bit_length() + 1, _MOST_HASH_BITS)  # Most of the table stays empty.
        shift = np.uint32(32 - bits)
        hashes = np.frombuffer(data, np.uint32, len(data) // _WORD) * np.uint32(_HASH_FACTOR)
        is_noted = np.zeros(1 << bits, bool)
        is_noted[(hashes >> shift).astype(np.intp)] = True
        may_occur = is_noted.take(self._hashes >> shift).all(axis=0).any(axis=0)
        return self._short + [self._long[index] for index in np.flatnonzero(may_occur)]


def _sample_words(string: bytes) -> Iterator[bytes]:
    """Yield, for each way in which a string can be aligned, some of its words from the first to the last."""
    for alignment in range(_WORD):
        starts = range(alignment, len(string) - _WORD + 1, _WORD)
        for number in range(_WORDS_CHECKED):
            start = starts[number * (len(starts) - 1) // (_WORDS_CHECKED - 1)]
            yield string[start : start + _WORD]
