"""The copies of profiles and uncommitted files that keep every probe as the bisection began."""

import filecmp
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfci.features.bisect.spec import BisectSpec
from tfci.masking import Masker
from tfci.masking.files import find_secret
from tfci.profiles.catalog import ProfileDirs, is_toml
from tfci.profiles.config import Config
from tfci.request import Script
from tfci.util.files import remove_tree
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

    @property
    def is_taken(self) -> bool:
        return self.profile_dirs.built_in.is_dir()

    def copies(self) -> list[Path]:
        """Return its files and folders. The journal and the search's ID are no part of it."""
        project_file = self.profile_dirs.project_file
        return [path for path in self.folder.glob("*") if path.is_dir() or path == project_file]

    def discard_if_private(self, masker: Masker) -> None:
        """Delete the copies if any is of an uncommitted file, or holds a secret. A resume takes new ones."""
        files = (path for path in self.folder.rglob("*") if path.is_file())
        if (
            self.untracked.exists()
            or self.overlay.exists()
            or any(find_secret(path, masker) for path in files)
        ):
            self.discard()

    def discard(self) -> None:
        for path in self.copies():
            if path.is_dir():
                remove_tree(path)
            else:
                path.unlink()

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
