"""File times, links and copies. It needs only the standard library, since it is also a step's program:

python files.py link|copy SOURCE FOLDER
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Literal

# On Windows, a symbolic link takes a privilege that most users lack.
HAS_SYMLINKS = os.name == "posix"


def changed_ns(path: Path) -> int:
    """Return when a file was last written or put in its place. No archive can restore this time."""
    if sys.platform == "win32":
        from tfci.system import windows

        return windows.changed_ns(path)
    return path.stat().st_ctime_ns


def link(source: Path, folder: Path) -> None:
    """Make a file appear in another folder too, if possible without storing it again."""
    path = folder / source.name
    if HAS_SYMLINKS:
        path.symlink_to(source)
        return
    try:
        path.hardlink_to(source)
    except OSError:  # It is on another drive.
        shutil.copy(source, path)


def command(verb: Literal["link", "copy"], source: Path | str, folder: Path) -> tuple[str, ...]:
    """Return the command that links or copies a file into a folder."""
    return sys.executable, "-I", __file__, verb, str(source), str(folder)


if __name__ == "__main__":
    try:
        (link if sys.argv[1] == "link" else shutil.copy)(*map(Path, sys.argv[2:]))
    except OSError as error:
        sys.exit(str(error))
