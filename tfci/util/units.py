"""Parsing and formatting sizes, durations, dates and lists of names."""

import contextlib
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache

# Bare letters are binary, as for `find -size`.
_BYTES = {"b": 1, "c": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?) ?([a-z]*)")


def parse_size(text: str) -> int:
    """Return the bytes in a size such as 260M, 260MiB or 260MB."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or (match[2] or "b") not in _BYTES:
        raise ValueError(f"'{text}' is not a size; write 260M or 260MiB (binary), 260MB (decimal), or bytes")
    return int(Decimal(match[1]) * _BYTES[match[2] or "b"])


def format_exact_size(size: int) -> str:
    """Format a size exactly, in a form that both `parse_size` and `find -size` take."""
    for letter, power in (("G", 3), ("M", 2), ("k", 1)):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power}{letter}"
    return f"{size}c"


def format_size(size: int) -> str:
    """Format a size for people, to one decimal."""
    for unit, power in (("GiB", 3), ("MiB", 2), ("KiB", 1)):
        if abs(size) >= 1024**power:
            return f"{size / 1024**power:.1f} {unit}"
    return f"{size} B"


def format_size_change(change: int) -> str:
    """Format a difference of sizes, with its sign."""
    return f"+{format_size(change)}" if change > 0 else format_size(change)


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as 90s, 45m or 2h."""
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in _SECONDS or not float(match[1]):
        raise ValueError(f"'{text}' is not a duration; write 90s, 45m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def format_duration(seconds: float) -> str:
    """Format a duration for people, in at most two units."""
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s"
    return f"{minutes // 60}h {minutes % 60:02}m"


def parse_date(text: str) -> str:
    """Return a date as YYYYMMDD. It may be written with hyphens."""
    if re.fullmatch(r"[0-9]{8}|[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        with contextlib.suppress(ValueError):
            return date.fromisoformat(text).isoformat().replace("-", "")
    raise ValueError(f"'{text}' is not a date; write YYYYMMDD")


@cache
def today() -> str:
    """Return the date in UTC. It is fixed on first use, or a nightly that crosses midnight would get two."""
    return datetime.now(UTC).strftime("%Y%m%d")


def format_names(names: Sequence[str], most: int = 3) -> str:
    """List the first few names, and say how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
