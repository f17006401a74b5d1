"""Reading tfci's own stored JSON, which may be damaged or come from a later version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfci.errors import TfciError, UsageError


def parse(data: bytes, name: object, version: int, *, error: type[TfciError] = UsageError) -> dict[str, Any]:
    """Return a document that has some version as its `format`. Call this inside `refusing_damage`."""
    document: dict[str, Any] = json.loads(data, parse_constant=int)  # That refuses NaN and Infinity.
    if document["format"] != version:
        raise error(f"{name} has format {document['format']!s:.20}, from a later tfci.", "Upgrade tfci.")
    return document


@contextmanager
def refusing_damage(
    name: object, hint: str, *, about: str = "", error: type[TfciError] = UsageError
) -> Iterator[None]:
    """Turn whatever a document's wrong shape raises in the block into one error that names it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise error(f"{name} is damaged. {about}".strip(), hint) from None
