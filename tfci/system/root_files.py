"""Finding what root has left in a user's folders, as TensorFlow's shell scripts do on every run."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfci.errors import CannotRun
from tfci.system.machine import is_ordinary_user, is_users_own

_MOST_NAMED = 3


def at_top(folders: Iterable[Path]) -> list[Path]:
    """Return root's entries in those of some folders that are the user's. Every run can afford this."""
    if not is_ordinary_user():
        return []
    found = []
    for folder in folders:
        with contextlib.suppress(OSError):
            if is_users_own(folder):
                found += sorted(filter(_is_roots, folder.iterdir()))
    return list(dict.fromkeys(found))


def anywhere(folder: Path) -> Iterator[Path]:
    """Yield root's files and folders at any depth in a folder of the user's, but not what those hold."""
    if not (is_ordinary_user() and folder.is_dir() and is_users_own(folder)):
        return
    for parent, folders, files in os.walk(folder):
        roots = [name for name in sorted(folders + files) if _is_roots(Path(parent, name))]
        folders[:] = [
            name for name in folders if name not in roots and not os.path.ismount(Path(parent, name))
        ]
        yield from (Path(parent, name) for name in roots)


def closed(paths: Iterable[Path]) -> list[Path]:
    """Return root's folders that the user cannot write to, among some paths. A file can be replaced."""
    folders = (path for path in paths if is_ordinary_user() and _is_roots(path) and not path.is_symlink())
    return [path for path in dict.fromkeys(folders) if path.is_dir() and not os.access(path, os.W_OK)]


def refuse_closed(paths: Iterable[Path]) -> None:
    """Raise if one of some paths is a folder of root's that the user cannot write to."""
    if blocking := closed(paths):
        raise CannotRun(describe(blocking), advice(blocking))


def describe(paths: Sequence[Path]) -> str:
    if len(paths) == 1:
        return f"{paths[0]} belongs to root."
    return f"{paths[0]} and {len(paths) - 1:,} more belong to root."


def advice(paths: Sequence[Path]) -> str:
    """Return a hint with the command that hands some paths to the user."""
    named, common = paths, Path(os.path.commonpath(paths))
    # The command must reach no further than a folder of the user's own.
    if len(paths) > _MOST_NAMED and is_users_own(common):
        named = [common]
    words = shlex.join(map(str, named))
    owner = f"{os.getuid()}:{os.getgid()}"
    return f"Take it back with: sudo find {words} -xdev -user 0 -exec chown -h {owner} {{}} +"


def _is_roots(path: Path) -> bool:
    try:
        # No build leaves a mount or a lost+found, which are root's for good reason.
        return path.lstat().st_uid == 0 and path.name != "lost+found" and not os.path.ismount(path)
    except OSError:
        return False
