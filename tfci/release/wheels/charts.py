"""Where the bytes are, as bars."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfci.units import format_size

Row = tuple[str, int]

_ROWS = 10
_BAR_WIDTH = 20
_FOLDER_DEPTH = 4


@dataclass(frozen=True)
class Chart:
    title: str
    rows: Sequence[Row]
    signed: bool = False

    @classmethod
    def of_largest(cls, title: str, rows: Sequence[Row], signed: bool = False) -> "Chart":
        largest = heapq.nlargest(_ROWS, rows, key=lambda row: abs(row[1]))
        if rest := len(rows) - len(largest):
            largest.append((f"({rest:,} more)", _total(rows) - _total(largest)))
        return cls(title, largest, signed)

    def cells(self, block: str = "#") -> Iterator[tuple[str, str, str]]:
        """Amount, bar and label for each row. The label is last so that a long one need not be cut."""
        scale = max((abs(size) for _, size in self.rows), default=0) or 1
        for label, size in self.rows:
            amount = format_change(size) if self.signed else format_size(size)
            bar = block * round(_BAR_WIDTH * abs(size) / scale)
            yield amount.rjust(11), bar.ljust(_BAR_WIDTH), printable(label)


def by_folder(files: Sequence[Row]) -> list[Row]:
    """Totals that do not overlap: `a/b/` is all below that folder, and `a/*` the files directly in it.

    A folder with over a third of the bytes is split, since most wheels have one top folder.
    """
    heavy = sum(abs(size) for _, size in files) / 3

    def split(prefix: str, rows: Sequence[Row], depth: int) -> Iterator[Row]:
        groups: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            end = row[0].find("/", len(prefix))
            groups[row[0][: end + 1] if end >= 0 else prefix + "*"].append(row)
        for label, group in groups.items():
            if label.endswith("/") and depth < _FOLDER_DEPTH and sum(abs(size) for _, size in group) > heavy:
                yield from split(label, group, depth + 1)
            else:
                yield label, _total(group)

    return [row for row in split("", files, 1) if row[1]]


def format_change(size: int) -> str:
    return f"+{format_size(size)}" if size > 0 else format_size(size)


def printable(text: str) -> str:
    """Text from a wheel, with no line break or escape sequence that a terminal or a CI log would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _total(rows: Sequence[Row]) -> int:
    return sum(size for _, size in rows)
