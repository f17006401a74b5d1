"""Finding the objects that a clone made with --reference or --shared borrows from other repositories."""

import codecs
import os
from collections.abc import Iterator
from pathlib import Path


def borrowed_folders(git_dir: Path) -> set[Path]:
    """Return the object folders that a repository and its submodules borrow, and those that these borrow."""
    found: set[Path] = set()
    waiting = list(_object_folders(git_dir))
    seen = set(waiting)
    while waiting:
        for folder in _alternates(waiting.pop()):
            found.add(folder)
            if (real := folder.resolve()) not in seen:
                seen.add(real)
                waiting.append(real)
    return found


def _object_folders(git_dir: Path) -> Iterator[Path]:
    yield git_dir / "objects"
    # A submodule's name can have slashes.
    for parent, folders, files in os.walk(git_dir / "modules"):
        if "HEAD" in files:
            yield Path(parent, "objects")
            folders[:] = [name for name in folders if name == "modules"]


def _alternates(objects: Path) -> Iterator[Path]:
    try:
        lines = (objects / "info/alternates").read_bytes().split(b"\n")
    except OSError:
        return
    for line in lines:
        if line and not line.startswith(b"#"):
            # It keeps the path as it is written, links and all, since git will look for that one.
            folder = Path(os.path.normpath(objects / os.fsdecode(_unquote(line))))
            if os.path.isdir(folder):
                yield folder


def _unquote(line: bytes) -> bytes:
    """Undo the quoting of C, which git allows for a path."""
    if line.startswith(b'"') and line.endswith(b'"'):
        return codecs.decode(line[1:-1], "unicode_escape", "replace").encode("latin-1", "replace")
    return line
