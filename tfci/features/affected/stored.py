"""The analyses that are kept in a checkout's cache folder. One that cannot be read is made again."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tfci.util.files import digest, write_atomically
from tfci.workspace.checkout import Checkout

T = TypeVar("T")
_REVISION = 3  # Raise this when the files' meaning changes.
_MOST_KEPT = 24


def path_for(checkout: Checkout, kind: str, *keys: str) -> Path:
    return checkout.cache_dir / "affected" / f"{kind}-{digest(json.dumps([_REVISION, *keys]).encode())}.json"


def load(file: Path, make: Callable[..., T]) -> T | None:
    """Return what `make` gives for a file's fields, or None if it is missing or damaged."""
    try:
        value = make(**json.loads(file.read_bytes()))
        file.touch()
    except (OSError, ValueError, TypeError):
        return None
    return value


def save(file: Path, fields: dict[str, Any]) -> None:
    """Write a file, and delete those that have gone unused the longest."""
    write_atomically(file, json.dumps(fields, default=vars, separators=(",", ":")).encode())
    for old in sorted(file.parent.glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)[_MOST_KEPT:]:
        old.unlink()
