"""Hashing the content of a folder that Bazel reads as a repository, in the same way on any machine."""

import contextlib
import json
import os
import stat
import time
from collections.abc import Container, Iterator
from pathlib import Path

from tfci.util.files import digest, sha256, write_atomically
from tfci.workspace.checkout import Checkout, cache_home
from tfci.workspace.status import LOCK_FILE

_NO_SOURCES = (".git", "__pycache__", LOCK_FILE)
_MOST_FILES = 500_000
# Within one tick of the file system's clock, a file can change and keep its times.
_SETTLED_NS = 2 * 10**9


def folder_digest(folder: Path, skipped: Container[str]) -> str:
    """Return a hash of the files in a folder, through its links, apart from the folders in `skipped`.

    With too many files it is new each time, so that the folder counts as changed.
    """
    memo = cache_home() / "folders" / digest(os.fsencode(folder))
    known, settled, settled_before = _read(memo), {}, time.time_ns() - _SETTLED_NS
    hashes: list[tuple[str, str]] = []
    for name, status in _files(folder, skipped):
        if len(hashes) == _MOST_FILES:
            return os.urandom(8).hex()
        key = f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        try:
            content = known.get(key) or sha256(folder / name)[:16]
        except OSError:
            content = key
        if status.st_ctime_ns < settled_before:
            settled[key] = content
        hashes.append((name, f"{content} {bool(status.st_mode & stat.S_IXUSR)}"))
    if settled != known:
        with contextlib.suppress(OSError):
            write_atomically(memo, json.dumps(settled).encode())
    return digest(json.dumps(hashes).encode())


def _files(top: Path, skipped: Container[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the name and status of each regular file, apart from what Bazel ignores or tools leave there."""
    ignored = {line.strip().rstrip("/") for line in (Checkout(top).text(".bazelignore") or "").splitlines()}
    pending, seen = [""], set()
    for prefix in pending:
        real = os.path.realpath(top / prefix)
        if real in seen:
            continue
        seen.add(real)
        for entry in _entries(real):
            name = prefix + entry.name
            is_output = entry.name.startswith("bazel-") and entry.is_symlink()
            if entry.name in _NO_SOURCES or is_output or name in ignored:
                continue
            with contextlib.suppress(OSError):  # Such as for a link that leads nowhere.
                if entry.is_file():
                    yield name, entry.stat()
                elif entry.is_dir() and entry.path not in skipped:
                    pending.append(f"{name}/")


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)
    return []


def _read(memo: Path) -> dict[str, str]:
    try:
        return dict(json.loads(memo.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
