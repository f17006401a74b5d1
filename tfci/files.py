"""Reading what people saved, and writing so that a kill leaves the old file or the new one."""

import os
import shutil
from pathlib import Path

from tfci.errors import UsageError

MAX_TEXT_BYTES = 256 * 1024


def read_text(path: Path) -> str:
    """The text of a small file that a person wrote, with or without a BOM or CRLF."""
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


def partial_of(path: Path) -> Path:
    """Where a file grows until it is whole. The next write replaces what a kill left there."""
    return path.with_name(f".{path.name}.tfci-partial")


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_of(path)
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def read_end(path: Path, size: int) -> bytes:
    """The last `size` bytes of a file, or nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""


def sha256(path: Path) -> str:
    import hashlib

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_ignored(folder: Path) -> None:
    """Make a folder that does not show in `git status`. One that exists is left as it is."""
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def remove_tree(folder: Path) -> None:
    """Bazel leaves folders read-only, which stops a plain rmtree."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, folders, _ in os.walk(folder):
            for inner in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(inner):
                    os.chmod(inner, 0o700)
        shutil.rmtree(folder)
