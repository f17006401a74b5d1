"""A scratch view of a checkout as it will be: with the new files, and without the deleted ones."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfci.workspace.checkout import Checkout


@dataclass(frozen=True)
class View(Checkout):
    """A folder of links into a checkout. It has that checkout's commit, and its folders in the cache."""

    source: Checkout

    @property
    def commit(self) -> str | None:
        return self.source.commit

    @property
    def key(self) -> str:
        return self.source.key


def make_view(source: Checkout, root: Path, written: Mapping[Path, bytes], deleted: Collection[Path]) -> View:
    """Make a view in a new folder. The paths are those of the checkout."""
    changed = {*written, *deleted}
    _mirror(source.root, root, changed, {folder for path in changed for folder in path.parents})
    for path, data in written.items():
        copy = root / path.relative_to(source.root)
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(data)
    return View(root, source)


def _mirror(folder: Path, copy: Path, changed: Collection[Path], around_changes: Collection[Path]) -> None:
    copy.mkdir()
    for path in folder.iterdir():
        if path in around_changes:
            _mirror(path, copy / path.name, changed, around_changes)
        elif path not in changed and path.name != ".git":
            try:
                (copy / path.name).symlink_to(path, path.is_dir())
            except OSError:  # Windows may not allow links. If a plan needs a folder, the proof fails.
                _copy_top_files(path, copy / path.name, depth=1)


def _copy_top_files(path: Path, copy: Path, depth: int) -> None:
    if path.is_file():
        shutil.copyfile(path, copy)
    elif path.is_dir() and depth:
        copy.mkdir()
        for child in path.iterdir():
            _copy_top_files(child, copy / child.name, depth - 1)
