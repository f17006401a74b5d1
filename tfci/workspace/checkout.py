"""The checkout that tfci works in, and the folders that it keeps for it elsewhere."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

import platformdirs

from tfci.errors import UsageError
from tfci.record import Tree
from tfci.util.files import write_atomically
from tfci.workspace import git
from tfci.workspace.status import read_tree

PROJECT_FILE = "tfci.toml"
SHELL_CI = "ci/official"
WORKSPACE_FILES = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel", "REPO.bazel")
_OWNER_FILE = "checkout"
_PROJECT_NAME = re.compile(r"""(?m)^(?:module|workspace)\(\s*name\s*=\s*["']([\w.-]+)""")

# A container sees `salt_file` here too, since Bazel cannot open it by a path that is not ASCII.
SALT_IN_CONTAINER = PurePosixPath("/.tfci/salt.textproto")
SALT_FLAG = "--experimental_remote_scrubbing_config"
IMAGE_RC_IN_CONTAINER = SALT_IN_CONTAINER.with_name("image.bazelrc")  # Salts the caches that the image names.


def cache_home() -> Path:
    """Return the folder for what can be made again: Bazel's output, downloads and worktrees."""
    return platformdirs.user_cache_path("tfci").resolve()


def state_home() -> Path:
    """Return the folder for what cannot be made again: history, undo logs, journals and crash logs."""
    return platformdirs.user_state_path("tfci").resolve()


def downloads_dir() -> Path:
    """Return the folder for Bazel's and Bazelisk's downloads, which all checkouts share."""
    return cache_home() / "downloads"


def owner_of(cache_dir: Path) -> Path:
    """Return the root of the checkout that a cache folder belongs to, or a path that does not exist."""
    try:
        return Path(os.fsdecode((cache_dir / _OWNER_FILE).read_bytes()) or cache_dir / "unknown")
    except OSError:
        return cache_dir / "unknown"


@dataclass(frozen=True)
class Checkout:
    """A project's source tree. It need not be under git."""

    root: Path

    @classmethod
    def find(cls, start: Path) -> Self:
        """Find the nearest project, else Bazel workspace, else git root. The search ends at the git root."""
        start = start.resolve()
        folders = []
        for folder in (start, *start.parents):
            folders.append(folder)
            if (folder / ".git").exists():
                break
        for markers in ((PROJECT_FILE, SHELL_CI), WORKSPACE_FILES, (".git",)):
            for folder in folders:
                if any((folder / marker).exists() for marker in markers):
                    return cls(folder)
        return cls(start)

    @cached_property
    def _found(self) -> git.Repository | str:
        return git.find_repository(self.root)

    @property
    def repository(self) -> git.Repository | None:
        return None if isinstance(self._found, str) else self._found

    @property
    def git_refusal(self) -> str:
        """Why git will not read the checkout, such as for its owner. It is empty if there is no .git."""
        if isinstance(self._found, str) and self._found:
            return f"git cannot read {self.root}: {self._found}"
        return ""

    def require_repository(self) -> git.Repository:
        if not self.repository:
            raise UsageError(self.git_refusal or f"{self.root} is not a git checkout.")
        return self.repository

    def tree(self, own_folders: Sequence[Path] = ()) -> Tree:
        """Read the working tree's state as it is now. Unlike `commit`, it is not cached."""
        return read_tree(self.repository.top, own_folders) if self.repository else Tree()

    @property
    def commit(self) -> str | None:
        return self.repository.commit if self.repository else None

    @property
    def has_shell_ci(self) -> bool:
        """Whether it has TensorFlow's shell scripts, which run as root and leave root's files behind."""
        return (self.root / SHELL_CI).is_dir()

    @cached_property
    def project(self) -> str:
        """A name that every clone shares: the one that Bazel has, and the root's place in the repository."""
        declared = (_PROJECT_NAME.search(self.text(file) or "") for file in WORKSPACE_FILES)
        name = next((found[1] for found in declared if found), "")
        folder = self.root.relative_to(self.repository.top).as_posix() if self.repository else "."
        return f"{name}:{folder}"

    @cached_property
    def key(self) -> str:
        """The name of this checkout's folders, lock and container. Two users of one checkout get two."""
        digest = hashlib.sha256(os.fsencode(f"{self.root}\0{cache_home()}")).hexdigest()
        name = re.sub(r"[^A-Za-z0-9_]+", "-", self.root.name).strip("-")[:24] or "checkout"
        return f"{name}-{digest[:10]}"

    @cached_property
    def cache_dir(self) -> Path:
        return cache_home() / "checkouts" / self.key

    @cached_property
    def state_dir(self) -> Path:
        return state_home() / "checkouts" / self.key

    @property
    def default_history(self) -> Path:
        return self.state_dir / "history"

    @property
    def ci_disk_cache(self) -> Path:
        """In CI, the place of a disk cache that is set to be in the output folder, which gets uploaded."""
        return self.cache_dir / "disk-cache"

    @property
    def run_dir(self) -> Path:
        """The folder for private files of the current run. It has the same path in the container."""
        return self.cache_dir / "run"

    @property
    def scratch(self) -> Path:
        """A temporary folder that is empty when a run starts."""
        return self.run_dir / "scratch"

    @property
    def build_events_file(self) -> Path:
        """Where Bazel writes its build events, unless the project names a file of its own."""
        return self.run_dir / "events.json"

    @property
    def step_pid_file(self) -> Path:
        """The file that holds the session ID of the step that is running in the container."""
        return self.run_dir / "step.pid"

    @property
    def marker_file(self) -> Path:
        """The file that holds the marker of the processes that the current run starts on the host."""
        return self.run_dir / "mark"

    @property
    def salt_file(self) -> Path:
        """The file that has Bazel add the container's image to its cache keys."""
        return self.run_dir / SALT_IN_CONTAINER.name

    def package_of(self, folder: Path) -> str:
        """Return a folder of the checkout as a Bazel package, which is empty for the root."""
        return "/".join(folder.resolve().relative_to(self.root).parts)

    def homes_inside(self) -> list[Path]:
        """Return those of tfci's own folders that the XDG variables have put into the checkout."""
        return [home for home in (cache_home(), state_home()) if self.root in home.parents]

    def claim_cache_dir(self) -> None:
        """Record in the cache folder whose it is, so that `clean` can tell, and hide it from git."""
        for home in self.homes_inside():
            if not (home / ".gitignore").exists():
                write_atomically(home / ".gitignore", b"*\n")
        if not (self.cache_dir / _OWNER_FILE).exists():
            write_atomically(self.cache_dir / _OWNER_FILE, os.fsencode(self.root))

    def text(self, name: str) -> str | None:
        """Read a file of the checkout in order to search it, or return None if it cannot be read."""
        try:
            return (self.root / name).read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError):
            return None
