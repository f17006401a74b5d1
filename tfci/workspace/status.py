"""Reading the state of a working tree."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfci.record import Tree
from tfci.util.files import digest
from tfci.workspace import git

_MOST_FILES_LISTED = 1000
_MANY_FILES = "many files"
_LARGEST_HASHED = 16 << 20
# Bazel writes this as it goes.
LOCK_FILE = "MODULE.bazel.lock"


def read_tree(top: Path, own_folders: Sequence[Path] = ()) -> Tree:
    """Return a repository's state, apart from tfci's own folders and what Bazel puts there."""
    commit, edited, untracked = git.status(top)
    own = tuple(f"{folder.resolve()}{os.sep}" for folder in own_folders if folder.resolve() != top)
    edited = [name for name in edited if Path(name).name != LOCK_FILE]
    untracked = [name for name in untracked if not f"{top / name}".startswith(own) and is_source(top / name)]
    # An untracked file may hold a secret, which a hash of its content could give away.
    return Tree(
        commit,
        _bounded((name, content_digest(top / name)) for name in edited),
        _bounded((name, stat_digest(top / name)) for name in untracked),
    )


def is_source(path: Path) -> bool:
    """Return whether an untracked file is the user's, and not one that running a job leaves."""
    if path.is_symlink():
        return not path.name.startswith("bazel-")
    # An empty log is what a shell makes for `tfci ... > FILE`, before tfci starts.
    is_empty = path.is_file() and not path.stat().st_size
    return path.name != LOCK_FILE and not (is_empty and path.suffix in (".json", ".log", ".out", ".txt"))


def content_digest(path: Path) -> str:
    if (path / ".git").exists():
        return read_tree(path).id
    try:
        status = path.lstat()
        if path.is_symlink() or not path.is_file() or status.st_size > _LARGEST_HASHED:
            return stat_digest(path)
        return digest(f"{status.st_mode}:".encode() + path.read_bytes())
    except OSError:
        return "missing"


def stat_digest(path: Path) -> str:
    try:
        status = path.lstat()
    except OSError:
        return "missing"
    return digest(f"{status.st_mode}:{status.st_size}:{status.st_mtime_ns}".encode())


def _bounded(digests: Iterable[tuple[str, str]]) -> dict[str, str]:
    by_name = dict(digests)
    if len(by_name) <= _MOST_FILES_LISTED:
        return by_name
    return {_MANY_FILES: digest(json.dumps(by_name).encode())}
