"""A project's own values, which `[vars]` declares and `${vars.NAME}` reads."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfci.profiles.layers import Assignment
from tfci.profiles.values import as_text, split_words

PREFIX = "vars."
Value = str | tuple[str, ...]


def is_var(key: str) -> bool:
    return key.startswith(PREFIX)


def keys_in(assignments: Iterable[Assignment]) -> set[str]:
    """Return the keys of the variables that some assignments set."""
    return {assignment.key for assignment in assignments if is_var(assignment.key)}


def holds_list(assignments: Sequence[Assignment]) -> bool:
    """Return whether a variable is a list of words. It is one if any file gives it a list."""
    return any(isinstance(assignment.value, list) for assignment in assignments)


def validate(value: Any, *, is_list: bool) -> Value:
    """Return a variable's value as text, or as words."""
    if not is_list:
        return as_text(value)
    return tuple(map(as_text, value) if isinstance(value, list) else split_words(as_text(value)))
