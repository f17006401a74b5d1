"""The outcome of one check, for wheel checks and `doctor` alike."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from tfci.masking import UNMASKED
from tfci.util import log
from tfci.util.units import format_size, format_size_change

# A label and its bytes.
Row = tuple[str, int]

_PROBLEMS_SHOWN = 10
_LONGEST_PROBLEM = 500
_ROWS_SHOWN = 10
_BAR_WIDTH = 20


class Status(StrEnum):
    """How a check ended. A check that does not apply is skipped, never passed."""

    PASSED = "passed"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Chart:
    """A bar chart of sizes, or of changes in size if it is signed."""

    title: str
    rows: Sequence[Row]
    signed: bool = False

    @classmethod
    def of_largest(cls, title: str, rows: Sequence[Row], signed: bool = False) -> Self:
        """Chart the largest rows, and the rest as one."""
        largest = heapq.nlargest(_ROWS_SHOWN, rows, key=lambda row: abs(row[1]))
        if rest := len(rows) - len(largest):
            largest.append((f"({rest:,} more)", total_size(rows) - total_size(largest)))
        return cls(title, largest, signed)

    def cells(self, block: str = "#") -> Iterator[tuple[str, str, str]]:
        """Yield the amount, bar and label of each row. The label is last, so a long one need not be cut."""
        scale = max((abs(size) for _, size in self.rows), default=0) or 1
        for label, size in self.rows:
            amount = format_size_change(size) if self.signed else format_size(size)
            bar = block * round(_BAR_WIDTH * abs(size) / scale)
            yield amount.rjust(11), bar.ljust(_BAR_WIDTH), printable(label)


@dataclass(frozen=True)
class Finding:
    """What one check found, and what to do about it."""

    check: str = field(metadata=UNMASKED)
    status: Status = field(metadata=UNMASKED)
    message: str
    details: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    fix: str = ""

    @classmethod
    def of_problems(cls, check: str, problems: Sequence[str], status: Status = Status.FAILED) -> Self:
        """Summarize any number of problems, showing the first few."""
        shown = [_shortened(problem) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) == 1:
            return cls(check, status, shown[0])
        if len(problems) > _PROBLEMS_SHOWN:
            shown.append(f"and {len(problems) - _PROBLEMS_SHOWN:,} more")
        return cls(check, status, f"{len(problems):,} problems", shown)


def printable(text: str) -> str:
    """Escape the line breaks and control characters that a terminal or a CI log would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def total_size(rows: Sequence[Row]) -> int:
    return sum(size for _, size in rows)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_PROBLEM else log.masker.part(text, 0, _LONGEST_PROBLEM) + "..."
