"""Hashing the content of a folder that Bazel reads as a repository, in the same way on any machine."""

import contextlib
import json
import os
import stat
import time
from collections.abc import Container, Iterator
from pathlib import Path

from tfci.system.files import changed_ns
from tfci.util.files import digest, sha256, write_atomically
from tfci.workspace.checkout import cache_home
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
    for name, status in _contents(folder, skipped):
        if len(hashes) == _MOST_FILES:
            return unknown_digest()
        if isinstance(status, str):
            hashes.append((name, status))
            continue
        path, key = folder / name, f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns}"
        try:
            changed = changed_ns(path)
            key += f" {changed}"
            content = known.get(key) or sha256(path)[:16]
            if changed < settled_before:
                settled[key] = content
        except OSError:
            content = key
        hashes.append((name, f"{content} {bool(status.st_mode & stat.S_IXUSR)}"))
    if settled != known:
        with contextlib.suppress(OSError):
            write_atomically(memo, json.dumps(settled).encode())
    return digest(json.dumps(hashes).encode())


def unknown_digest() -> str:
    """Return a hash that equals no other."""
    return os.urandom(8).hex()


def _contents(top: Path, skipped: Container[str]) -> Iterator[tuple[str, os.stat_result | str]]:
    """Yield each regular file's name and status, and where a link leads if no new file is there.

    .bazelignore does not count, since a label can still name a file in a folder that it lists.
    """
    if os.path.isfile(top):  # A container can have a single file mounted.
        yield "", top.stat()
    pending = [""]
    first_names: dict[str, str] = {}
    for prefix in pending:
        real = os.path.realpath(top / prefix)
        if first_names.setdefault(real, prefix) != prefix:
            yield prefix, f"as {first_names[real]}"
            continue
        for entry in _entries(real):
            name = prefix + entry.name
            with contextlib.suppress(OSError):
                if entry.name in _NO_SOURCES or _is_output_link(entry):
                    continue
                if entry.is_file():
                    yield name, os.stat(entry.path)  # On Windows, the entry's own status has no inode.
                elif entry.is_dir() and entry.path not in skipped:
                    pending.append(f"{name}/")
                elif entry.is_symlink():  # It may lead somewhere in a container.
                    yield name, f"to {Path(entry).readlink()}"


def _is_output_link(entry: os.DirEntry[str]) -> bool:
    """Tell the links that Bazel leaves, which are junctions on Windows, from one such as bazel-skylib."""
    with contextlib.suppress(OSError):
        return entry.name.startswith("bazel-") and "execroot" in Path(entry).readlink().parts
    return False


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)
    return []


def _read(memo: Path) -> dict[str, str]:
    try:
        return dict(json.loads(memo.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
