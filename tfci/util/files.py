"""File helpers: reading what people saved, and writing atomically."""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tfci.errors import UsageError

MAX_TEXT_BYTES = 256 * 1024
PARTIAL_PREFIX = ".tfci-partial-"
# A partial file that is still being written, by any machine, is never this old.
_ABANDONED_SECONDS = 3600


class NameTaken(Exception):
    """A write that may not overwrite found a file under its name."""


def read_text(path: Path) -> str:
    """Read a small file that a person wrote, with or without a BOM or CRLF."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_BYTES + 1)
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    if len(text) > MAX_TEXT_BYTES:
        raise UsageError(f"{path}: this is longer than the limit of {MAX_TEXT_BYTES // 1024} KiB.")
    if "\0" in text:
        raise UsageError(f"{path}: this holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text


def read_tail(path: Path, size: int) -> bytes:
    """Read the last `size` bytes of a file, or nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""


@contextlib.contextmanager
def atomic_writer(path: Path, *, durable: bool = False, overwrite: bool = True) -> Iterator[IO[bytes]]:
    """Open a hidden partial file that becomes `path` when the block ends without an error.

    A kill leaves the old file or the new one, and concurrent writers do not mix. `durable` also
    syncs the bytes to the disk first. Without `overwrite`, an existing file raises NameTaken.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_partial_files(path.parent, older_than=_ABANDONED_SECONDS)
    partial = path.with_name(PARTIAL_PREFIX + os.urandom(8).hex())
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if overwrite:
            partial.replace(path)
        else:
            _publish_if_absent(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _publish_if_absent(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)  # Unlike a rename, this fails if the name is taken.
    except OSError:
        if os.path.lexists(path):
            raise NameTaken(path) from None
        partial.replace(path)  # This file system has no hard links.


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Replace a file's content atomically. It keeps its mode, and a link to it stays a link."""
    path = path.resolve()
    try:
        with atomic_writer(path, durable=durable) as file:
            if path.exists():
                shutil.copymode(path, file.name)
            file.write(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def remove_partial_files(folder: Path, *, older_than: float | None = None) -> None:
    """Delete the partial files that killed writers left, or only those older than some seconds."""
    # The first release named them .NAME.tfci-partial.
    for pattern in (f"{PARTIAL_PREFIX}*", ".*.tfci-partial"):
        for partial in folder.glob(pattern):
            with contextlib.suppress(OSError):
                if older_than is None or time.time() - partial.stat().st_mtime > older_than:
                    partial.unlink()


def sha256(path: Path) -> str:
    """Return a file's SHA-256 in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(data: bytes) -> str:
    """Return a short hash."""
    return hashlib.sha256(data).hexdigest()[:16]


def make_git_ignored_folder(folder: Path) -> None:
    """Make a folder that does not show in `git status`. One that exists is left as it is."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n", encoding="utf-8")


def copy_over(source: Path, target: Path) -> None:
    """Copy all of a folder's files over another's."""
    for file in (path for path in sorted(source.rglob("*")) if path.is_file()):
        name = file.relative_to(source)
        # The path, or a folder on the way to it, may be a link or of another kind.
        for path in (target / part for part in (*reversed(name.parents[:-1]), name)):
            if path.is_symlink() or path.is_file():
                path.unlink()
        remove_tree(target / name)
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target / name)


def folder_size(folder: Path) -> int:
    """Return the bytes in the files below a folder."""
    total = 0
    for parent, _, files in os.walk(folder):
        for name in files:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def remove_tree(folder: Path) -> None:
    """Delete a folder, even if it holds the read-only folders that Bazel leaves."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, folders, _ in os.walk(folder):
            for inner in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(inner):
                    os.chmod(inner, 0o700)
        shutil.rmtree(folder, onerror=_remove_read_only)


def _remove_read_only(function: Callable[..., object], path: str, error: Any) -> None:
    """Try again with a file, since Windows deletes none that is read-only, as git's objects are."""
    if function is not os.unlink or os.path.islink(path):
        raise error[1]
    os.chmod(path, 0o600)
    os.unlink(path)
