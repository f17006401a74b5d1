"""Keeping one image's results from another's, in Bazel's disk cache and in its output base.

Each image has its own folder inside a disk cache, and the host uses the top, except in `cache.dir`. An output
base cannot be split so, since logs and artifacts must have the same path on both sides. It is cleared when
its image changes.
"""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.executor import Executor
from tfci.system import root_files
from tfci.util.files import make_git_ignored_folder, read_tail, remove_tree
from tfci.workspace.cache_folder import IMAGE_PREFIX, CacheFolder

_KEPT_SECONDS = 7 * 24 * 3600
# Earlier releases let all images fill the top, and listed them in this file.
_IMAGES_FILE = "tfci-images.txt"

_OWNER_FILE = "tfci-image.txt"
_HOST = "host"
# It runs where Bazel does, as only a container may see the folder. Without these files Bazel runs every
# action and repository rule again, and a server that still remembers them ends.
_CLAIM = """
case $1 in
  /*) base=$1 ;;
  "~"*) base=$HOME${1#?} ;;
  *) base=${XDG_CACHE_HOME:-$HOME/.cache}/bazel/_bazel_$USER/$1 ;;
esac
mkdir -p "$base"
cd "$base"
[ "$(cat "$2" 2>/dev/null)" != "$3" ] || exit 0
[ ! -d action_cache ] || echo forgot
rm -rf server action_cache external/*.marker MODULE.bazel.lock
echo "$3" >"$2"
"""


def prepare_disk_cache_for_host(cache: Path) -> None:
    if cache.name.startswith(IMAGE_PREFIX):  # In cache.dir, each kind of host counts as an image.
        prepare_disk_cache_for_image(cache.parent, cache.name.removeprefix(IMAGE_PREFIX))
        return
    root_files.refuse_closed([cache, *root_files.at_top([cache])])
    make_git_ignored_folder(cache)
    _set_mixed_entries_aside(cache)
    _remove_unused(cache)


def prepare_disk_cache_for_image(cache: Path, image: str) -> Path:
    """Return the folder that a container of an image is to see in the cache's place."""
    root_files.refuse_closed([cache])
    make_git_ignored_folder(cache)
    folder = cache / f"{IMAGE_PREFIX}{image}"
    if not folder.is_dir():
        make_git_ignored_folder(folder)  # For git in the container, it hides the cache's own .gitignore.
        folder.chmod(cache.stat().st_mode)  # Several users may share a cache.
    with contextlib.suppress(OSError):
        os.utime(folder)  # This is when it was last used.
        _set_mixed_entries_aside(cache)
    _remove_unused(cache)
    return folder


def claim_output_base(
    executor: Executor, env: Mapping[str, str], base: str, image: str, notifier: Notifier
) -> None:
    """Make Bazel forget an output base's results, unless they are all one image's.

    `base` is absolute, or starts with `~`, or is a name in Bazel's default output root.
    """
    if os.path.isabs(base) and read_tail(Path(base, _OWNER_FILE), 100).strip() == image.encode():
        return
    folders = {name: env[name] for name in ("HOME", "USER", "XDG_CACHE_HOME") if name in env}
    chunks: list[bytes] = []
    code = executor.run(["sh", "-ec", _CLAIM, "sh", base, _OWNER_FILE, image], folders, chunks.append)
    output = b"".join(chunks).decode(errors="replace").strip()
    if code:
        raise CannotRun(
            f"Cannot clear another image's results from Bazel's output folder: {output}",
            "Make that folder writable, or delete it.",
        )
    if output:
        notifier.info(
            "Bazel's output folder has results that this image may not have made, so it starts afresh."
        )


def claim_output_base_for_host(executor: Executor, base: Path, notifier: Notifier) -> None:
    """Do the same for the host, if a container has used the output base."""
    if (base / _OWNER_FILE).exists() or any(map(_was_filled_by_images, (base, base.parent))):
        claim_output_base(executor, {}, str(base), _HOST, notifier)


def is_kept(cache: Path) -> bool:
    """Return whether a folder is the one with the disk caches of a `cache.dir`."""
    return cache == CacheFolder(cache.parent.parent).disk


def disk_caches_in(folder: Path) -> list[Path]:
    """Return the disk caches in and below a folder."""
    found = []
    for parent, folders, _ in os.walk(folder):
        if own := [name for name in folders if _holds_entries(Path(parent, name))]:
            found.append(Path(parent))
            folders[:] = set(folders) - set(own)
    return found


def parts_of(cache: Path) -> list[Path]:
    """Return the files and folders that belong to a cache, among whatever else its folder holds."""
    return [entry for entry in cache.iterdir() if entry.name == _IMAGES_FILE or _holds_entries(entry)]


def move_entries(cache: Path, other: Path) -> None:
    """Move a cache's entries into another cache. Whatever else its folder holds stays."""
    for entry in parts_of(cache):
        _merge(entry, other / entry.name)


def _holds_entries(folder: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir():
        return False
    if folder.name in ("ac", "cas"):
        has_results = folder.with_name("ac").is_dir()  # Other tools keep a `cas` too.
        return has_results and any(re.fullmatch(r"[0-9a-f]{40,}", one.name) for one in folder.glob("??/*"))
    return folder.name.startswith(IMAGE_PREFIX)


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for entry in list(source.iterdir()):
            _merge(entry, target / entry.name)
        source.rmdir()
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


def _was_filled_by_images(folder: Path) -> bool:
    """Return whether an earlier release let a container write to a folder."""
    return bool(set(read_tail(folder / _IMAGES_FILE, 100_000).splitlines()) - {b"the host"})


def _set_mixed_entries_aside(cache: Path) -> None:
    """Move the entries whose image is not known to a folder that nothing uses, and that goes in time."""
    if _was_filled_by_images(cache):
        aside = cache / f"{IMAGE_PREFIX}unknown-{os.urandom(4).hex()}"
        aside.mkdir()
        for name in ("ac", "cas", _IMAGES_FILE):
            with contextlib.suppress(FileNotFoundError):
                (cache / name).rename(aside / name)


def _remove_unused(cache: Path) -> None:
    if is_kept(cache):
        return  # cache.dir is trimmed by rules of its own.
    for folder in cache.glob(f"{IMAGE_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                remove_tree(folder / "ac")  # First, as an entry without its blobs is worse than none.
                remove_tree(folder)
