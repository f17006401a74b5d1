"""The analyses that are kept for a checkout, or in `cache.dir`. One that cannot be read is made again."""

import gzip
import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tfci.util.files import atomic_writer, digest, write_atomically
from tfci.workspace.cache_folder import CacheFolder
from tfci.workspace.checkout import Checkout

T = TypeVar("T")
_REVISION = 3  # Raise this when the files' meaning changes.
_MOST_KEPT = 24


def path_for(checkout: Checkout, kind: str, *keys: str) -> Path:
    return checkout.cache_dir / "affected" / f"{kind}-{_digest_of(keys)}.json"


def shared_path_for(cache: CacheFolder, *keys: str) -> Path:
    """Return the place for a base's facts that other machines get. Its checksum shows any damage."""
    return cache.analyses / f"base-{_digest_of(keys)}.json.gz"


def _digest_of(keys: Sequence[str]) -> str:
    return digest(json.dumps([_REVISION, *keys]).encode())


def load(file: Path, make: Callable[..., T]) -> T | None:
    """Return what `make` gives for a file's fields, or None if it is missing or damaged."""
    try:
        data = file.read_bytes()
        value = make(**json.loads(gzip.decompress(data) if file.suffix == ".gz" else data))
        file.touch()
    except (OSError, ValueError, TypeError, EOFError, zlib.error):
        return None
    return value


def save(file: Path, fields: dict[str, Any]) -> None:
    """Write a file, and delete those that have gone unused the longest."""
    write_atomically(file, _encoded(fields))
    for old in sorted(file.parent.glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)[_MOST_KEPT:]:
        old.unlink()


def save_shared(file: Path, fields: dict[str, Any]) -> None:
    """Write a file in `cache.dir`, which is trimmed as a whole."""
    with atomic_writer(file) as opened:
        opened.write(gzip.compress(_encoded(fields), compresslevel=3))


def _encoded(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, default=vars, separators=(",", ":")).encode()
