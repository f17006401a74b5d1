"""A disk cache's folders. Each image has its own inside it, and the host uses the top."""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

from tfci.system import root_files
from tfci.util.files import make_git_ignored_folder, read_tail, remove_tree

_PREFIX = "tfci-image-"
_KEPT_SECONDS = 7 * 24 * 3600
# Earlier releases let all images fill the top, and listed them in this file.
_IMAGES_FILE = "tfci-images.txt"


def prepare_for_host(cache: Path) -> None:
    root_files.refuse_closed([cache, *root_files.at_top([cache])])
    make_git_ignored_folder(cache)
    _set_mixed_entries_aside(cache)
    _remove_unused(cache)


def prepare_for_image(cache: Path, image: str) -> Path:
    """Return the folder that a container of an image is to see in the cache's place."""
    root_files.refuse_closed([cache])
    make_git_ignored_folder(cache)
    folder = cache / f"{_PREFIX}{image}"
    if not folder.is_dir():
        make_git_ignored_folder(folder)  # For git in the container, it hides the cache's own .gitignore.
        folder.chmod(cache.stat().st_mode)  # Several users may share a cache.
    with contextlib.suppress(OSError):
        os.utime(folder)  # This is when it was last used.
        _set_mixed_entries_aside(cache)
    _remove_unused(cache)
    return folder


def found_in(folder: Path) -> list[Path]:
    """Return the disk caches in and below a folder."""
    found = []
    for parent, folders, _ in os.walk(folder):
        if own := [name for name in folders if _holds_entries(Path(parent, name))]:
            found.append(Path(parent))
            folders[:] = set(folders) - set(own)
    return found


def move_entries(cache: Path, other: Path) -> None:
    """Move a cache's entries into another cache. Whatever else its folder holds stays."""
    own = [entry for entry in cache.iterdir() if entry.name == _IMAGES_FILE or _holds_entries(entry)]
    for entry in own:
        _merge(entry, other / entry.name)


def _holds_entries(folder: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir():
        return False
    if folder.name in ("ac", "cas"):
        has_results = folder.with_name("ac").is_dir()  # Other tools keep a `cas` too.
        return has_results and any(re.fullmatch(r"[0-9a-f]{40,}", one.name) for one in folder.glob("??/*"))
    return folder.name.startswith(_PREFIX)


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for entry in list(source.iterdir()):
            _merge(entry, target / entry.name)
        source.rmdir()
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


def was_filled_by_images(folder: Path) -> bool:
    """Return whether an earlier release let a container write to a folder."""
    return bool(set(read_tail(folder / _IMAGES_FILE, 100_000).splitlines()) - {b"the host"})


def _set_mixed_entries_aside(cache: Path) -> None:
    """Move the entries whose image is not known to a folder that nothing uses, and that goes in time."""
    if was_filled_by_images(cache):
        aside = cache / f"{_PREFIX}unknown-{os.urandom(4).hex()}"
        aside.mkdir()
        for name in ("ac", "cas", _IMAGES_FILE):
            with contextlib.suppress(FileNotFoundError):
                (cache / name).rename(aside / name)


def _remove_unused(cache: Path) -> None:
    for folder in cache.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                remove_tree(folder / "ac")  # First, as an entry without its blobs is worse than none.
                remove_tree(folder)
