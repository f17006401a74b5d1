"""Helpers for text: styled lines, tables, counts, and making a build's output safe to show."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfci.masking import without_escapes

# A line is its (text, style) parts. Nothing in a text is ever read as markup.
Line = list[tuple[str, str]]

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_BAZEL_PREAMBLE = re.compile(r"\Aexec \$\{PAGER.*\nExecuting tests from .*\n-+\n")


def plain(text: str) -> str:
    """Remove colours, and replace control characters and anything else that XML and UTF-8 cannot hold."""
    return _UNPRINTABLE.sub("\ufffd", without_escapes(re.sub(r"\r\n?", "\n", text)))


def last_lines(log: str, count: int, width: int = 400) -> list[str]:
    """Return the end of a log as plain lines, without the header that Bazel gives a test's."""
    lines = plain(_BAZEL_PREAMBLE.sub("", log)).strip("\n").split("\n")[-count:] if log.strip() else []
    return [line if len(line) <= width else f"{line[:width]}..." for line in lines]


def short_path(path: Path | str) -> str:
    """Make a path relative if it is inside the current folder."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, such as "1 test" or "2,000 tests"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def table(rows: Sequence[Line], gap: int = 2) -> Iterator[Line]:
    """Yield rows with their columns lined up."""
    widths = [max(len(text) for text, _ in column) + gap for column in zip(*rows, strict=True)]
    for row in rows:
        last = max((index for index, (text, _) in enumerate(row) if text), default=0)
        yield [
            *((text.ljust(width), style) for (text, style), width in zip(row[:last], widths, strict=False)),
            row[last],
        ]


def unstyled(lines: Iterable[Line]) -> str:
    """Return lines as plain text."""
    return "".join(plain("".join(text for text, _ in line)) + "\n" for line in lines)
