"""The few lines of a log that say what went wrong, and helpers for cutting them out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

MOST_LINES = 12
# How far from its first line a recognizer looks. It keeps a scan linear.
WINDOW = 64 << 10
# The file and line with which googletest starts a failure in its XML.
_LEADING_PLACE = re.compile(r"\s*([^\s:][^:\n]*\.\w+):(\d{1,9})\b")
# Before 1.73, Rust put the message in front of the place.
_PANIC_PLACE = re.compile(r"\s*thread '[^\n]*? panicked at (?:'.*?', )?([^\s:']+\.rs):(\d{1,9})", re.DOTALL)


@dataclass(frozen=True)
class Excerpt:
    """An error, with its place in the source and its test case where the log tells them."""

    text: str
    file: str = ""
    line: int | None = None
    case: str = ""
    position: int = 0  # In the text that was searched.
    whole: str = ""  # What `text` was cut from, for comparing it with another failure.


def leading_place(text: str) -> re.Match[str] | None:
    """Find the file and the line with which a failure starts."""
    if " panicked at " in text[:1000]:
        return _PANIC_PLACE.match(text)
    return _LEADING_PLACE.match(text[:1000])


def shortened(lines: Iterable[str], most: int = MOST_LINES) -> str:
    """Join the first lines that are not blank, and say how many are left out."""
    kept = [line.rstrip() for line in lines if line.strip()]
    if len(kept) > most:
        kept[most - 1 :] = [f"... ({len(kept) - most + 1:,} more lines)"]
    return "\n".join(kept)


def section(text: str, start: int, end: re.Pattern[str]) -> str:
    """Return the text from a position to the next match of `end`."""
    found = end.search(text, start, start + WINDOW)
    return text[start : found.start() if found else start + WINDOW]


def is_project_file(path: str) -> bool:
    """Return whether a path, as a scan has made it relative, is not the system's or a dependency's."""
    return not (path.startswith(("/", "..", "<", "external/", "bazel-out/")) or "site-packages/" in path)
