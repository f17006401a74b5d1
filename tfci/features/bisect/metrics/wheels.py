"""Keeping the wheels that a search for their size has built, to compare two of them at its end."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tfci.errors import UsageError
from tfci.features.bisect.result import WheelChange
from tfci.util.files import remove_tree
from tfci.workspace.checkout import Checkout


@dataclass(frozen=True)
class KeptWheels:
    """One wheel for each commit, in the checkout's cache folder."""

    checkout: Checkout

    @property
    def _folder(self) -> Path:
        return self.checkout.cache_dir / "bisect-wheels"

    def add(self, commit: str, wheel: Path) -> None:
        remove_tree(self._folder / commit)
        (self._folder / commit).mkdir(parents=True)
        shutil.move(wheel, self._folder / commit)

    def keep_only(self, commits: Collection[str]) -> None:
        for folder in self._folder.glob("*"):
            if folder.name not in commits:
                remove_tree(folder)

    def compare(self, old: str, new: str) -> WheelChange | None:
        """Return what `wheel diff --deep` shows of two commits' wheels, if both are there and readable."""
        from tfci.release.wheels import archive, deep_diff, diff

        paths = [path for commit in (old, new) for path in (self._folder / commit).glob("*.whl")]
        if len(paths) != 2:
            return None
        try:
            with archive.open_wheel(paths[0]) as before, archive.open_wheel(paths[1]) as after:
                files = diff.compare(before, after)
                inside = deep_diff.look_inside(before, after, files, lambda _share: None)
        except UsageError:
            return None
        return WheelChange(files, inside.charts(), inside.notes())
