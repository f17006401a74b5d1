"""The change: every file that differs between the base and the working tree."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tfci.bazel.queries import is_build_file
from tfci.profiles.config import Config
from tfci.workspace import git
from tfci.workspace.cache_folder import CacheFolder
from tfci.workspace.status import LOCK_FILE, content_digest, stat_digest


@dataclass(frozen=True)
class ChangedFiles:
    """The changed paths, from the repository's top. A submodule is one path."""

    top: Path
    base: str
    stamps: Mapping[str, str]  # Each path's size, mode and time, to notice an edit during the selection.
    edited: frozenset[str]  # The regular files that the base has too.
    cache: CacheFolder | None = None  # It comes and goes, and no glob reaches it.

    @classmethod
    def read(cls, config: Config, base: str) -> Self:
        top = config.checkout.require_repository().top
        kinds = dict.fromkeys(git.unwatched(top), "M") | git.changes_since(top, base)
        own = tuple(f"{folder.resolve()}{os.sep}" for folder in config.own_folders() if folder != top)
        for name in git.untracked(top):
            if not (f"{top / name}".startswith(own) or _is_bazels(top / name)):
                kinds[name.rstrip("/")] = "A"
        edited = (name for name, kind in kinds.items() if kind == "M" and _is_regular(top / name))
        stamps = {name: stat_digest(top / name) for name in sorted(kinds)}
        return cls(top, base, stamps, frozenset(edited), config.cache)

    @property
    def paths(self) -> list[str]:
        return list(self.stamps)

    def names_of(self, paths: Iterable[str | Path]) -> set[str]:
        """Return the names, from the top, of the files in the repository that some paths lead to."""
        real = (Path(os.path.realpath(path)) for path in paths)
        return {path.relative_to(self.top).as_posix() for path in real if path.is_relative_to(self.top)}

    def below(self, name: str) -> list[str]:
        """Return the changed paths that are a file or folder, are in it, or hold it as a submodule does."""
        return [
            path
            for path in self.stamps
            if name in (".", path) or path.startswith(f"{name}/") or name.startswith(f"{path}/")
        ]

    def digest_of(self, name: str) -> str:
        return content_digest(self.top / name)

    def ignored_files(self) -> dict[str, str]:
        """Return the names of what git ignores, which a glob may find, and a stamp of each build file."""
        names = (name for name in git.ignored(self.top) if not _is_bazels(self.top / name))
        if self.cache:
            own = self.cache.outermost()
            names = (name for name in names if not (self.top / name).is_relative_to(own))
        return {name: stat_digest(self.top / name) if is_build_file(name) else "" for name in names}


def _is_bazels(path: Path) -> bool:
    """Return whether Bazel itself makes a file as it goes."""
    return path.name == LOCK_FILE or (path.name.startswith("bazel-") and path.is_symlink())


def _is_regular(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
