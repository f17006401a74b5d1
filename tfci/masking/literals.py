"""Searching for many fixed strings at once."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import hyperscan

Span = tuple[int, int]
# Work is counted in bytes that a plain search reads. Starting one costs as much as this many.
_CALL = 200
# A call of Hyperscan costs this much, and loading it about that much. Most runs never print enough.
_QUICKER_BY_HAND, _WORTH_LOADING = 4000, 50_000_000
# Hyperscan limits a string's length, so it gets only the end of each.
_END = 64


class Literals:
    """Fixed strings with no NUL. They are searched for one by one, until that has become slow."""

    def __init__(self, strings: Iterable[bytes]) -> None:
        self._strings = list(strings)
        self._work = 0
        self._database: hyperscan.Database | None = None
        self._with_end: list[list[bytes]] = []  # The strings that each of the database's entries stands for.
        self._lock = threading.Lock()  # A database has room for one search.

    def spans(self, data: bytes) -> list[Span]:
        """Return the start and end of every occurrence, overlapping ones too, in no special order."""
        work = len(self._strings) * (len(data) + _CALL)
        if work > _QUICKER_BY_HAND:
            self._work += work
            if self._work > _WORTH_LOADING:
                return self._in_one_pass(data)
        found = []
        for string in self._strings:
            start = data.find(string)
            while start >= 0:
                found.append((start, start + len(string)))
                start = data.find(string, start + 1)
        return found

    def _in_one_pass(self, data: bytes) -> list[Span]:
        found: list[Span] = []

        def on_match(index: int, _start: int, end: int, _flags: int, _context: object) -> None:
            for string in self._with_end[index]:
                if data.endswith(string, 0, end):
                    found.append((end - len(string), end))

        with self._lock:
            self._database = self._database or self._compile()
            self._database.scan(data, match_event_handler=on_match)
        return found

    def _compile(self) -> "hyperscan.Database":
        import hyperscan

        by_end: dict[bytes, list[bytes]] = {}
        for string in self._strings:
            by_end.setdefault(string[-_END:], []).append(string)
        self._with_end = list(by_end.values())
        database = hyperscan.Database()
        database.compile(list(by_end), ids=list(range(len(by_end))), literal=True)
        return database
