"""The copies of profiles and uncommitted files that keep every probe as the bisection began."""

import filecmp
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.bisect.spec import BisectSpec
from tfci.profiles.catalog import ProfileDirs, is_toml
from tfci.profiles.config import Config
from tfci.request import Script
from tfci.workspace import git


@dataclass(frozen=True)
class Snapshot:
    """A folder of such copies, beside the journal. Its layout is part of the journal's format."""

    folder: Path

    @property
    def profile_dirs(self) -> ProfileDirs:
        return ProfileDirs.within(self.folder)

    @property
    def untracked(self) -> Path:
        """The folder of files that a probe needs, and that a new worktree lacks."""
        return self.folder / "untracked"

    @property
    def overlay(self) -> Path:
        """The folder of the files of `--with`, which replace each commit's own."""
        return self.folder / "overlay"

    def take(self, config: Config, spec: BisectSpec) -> None:
        """Copy the TOML profiles, the uncommitted rc files, package lists and script, and the overlay."""
        config.catalog.dirs.copy_to(self.profile_dirs)
        for index, name in enumerate(spec.profiles):
            if is_toml(name):
                _copy(Path(name), self._copy_of_profile(index, name))
        root = config.checkout.root
        needed = config.build_files()
        if isinstance(spec.request.job, Script):
            needed.append(root / spec.request.job.name)
        for path in git.uncommitted(root, needed):
            _copy(path, self.untracked / path.relative_to(root))
        for name in spec.overlay:
            for path in (root / name, *(root / name).rglob("*")):
                if path.is_file() and ".git" not in path.relative_to(root).parts:
                    _copy(path, self.overlay / path.relative_to(root))

    def changed_overlay(self, root: Path) -> list[Path]:
        """Return the files of the overlay that have changed in the checkout since."""
        names = (path.relative_to(self.overlay) for path in self.overlay.rglob("*") if path.is_file())
        return [
            name
            for name in names
            if not ((root / name).is_file() and filecmp.cmp(root / name, self.overlay / name, shallow=False))
        ]

    def profile_list(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return a profile list with each path replaced by that of its copy."""
        copies = (self._copy_of_profile(index, name) for index, name in enumerate(names))
        return tuple(str(copy) if copy.exists() else name for copy, name in zip(copies, names, strict=True))

    def _copy_of_profile(self, index: int, name: str) -> Path:
        return self.folder / "named" / str(index) / Path(name).name


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
