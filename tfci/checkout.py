"""The workspace that tfci works in, and the folders that it keeps for it elsewhere."""

import hashlib
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from tfci.errors import CannotRun

PROJECT_FILE = "tfci.toml"
SHELL_CI = "ci/official"
WORKSPACE_FILES = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel", "REPO.bazel")
HOST_OS = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")


def cache_home() -> Path:
    """What can be made again: Bazel's output, downloads and bisection worktrees."""
    return platformdirs.user_cache_path("tfci").resolve()


def state_home() -> Path:
    """What cannot: pending restores and bisection journals."""
    return platformdirs.user_state_path("tfci").resolve()


def git(folder: Path, *args: str) -> subprocess.CompletedProcess[str]:
    # A git hook sets these, and they would aim a worktree's commands at the user's index.
    hidden = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *args],
            env={name: value for name, value in os.environ.items() if name not in hidden},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise CannotRun("git is not on the PATH.", "Install git.") from None
    # Text mode would turn a CR in a subject or a file's name into a new line.
    out, err = (data.decode(errors="surrogateescape") for data in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(done.args, done.returncode, out, err)


@dataclass(frozen=True)
class Repository:
    top: Path
    common_dir: Path
    commit: str | None


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def find(cls, start: Path) -> "Checkout":
        """The nearest project, else Bazel workspace, else git root. The search ends at the git root."""
        start = start.resolve()
        folders = [start, *start.parents]
        top = next((i for i, folder in enumerate(folders) if (folder / ".git").exists()), len(folders))
        for marks in ((PROJECT_FILE, SHELL_CI), WORKSPACE_FILES, (".git",)):
            for folder in folders[: top + 1]:
                if any((folder / mark).exists() for mark in marks):
                    return cls(folder)
        return cls(start)

    @cached_property
    def repository(self) -> Repository | None:
        if not any((folder / ".git").exists() for folder in (self.root, *self.root.parents)):
            return None
        asked = ("--show-toplevel", "--git-common-dir", "--verify", "-q", "HEAD")
        lines = git(self.root, "rev-parse", *asked).stdout.splitlines()
        if len(lines) < 2:
            return None
        return Repository(Path(lines[0]), (self.root / lines[1]).resolve(), lines[2] if lines[2:] else None)

    @property
    def commit(self) -> str | None:
        return self.repository.commit if self.repository else None

    @cached_property
    def key(self) -> str:
        """Names this checkout's folders and container. Two users of one checkout get two keys."""
        digest = hashlib.sha256(os.fsencode(f"{self.root}\0{cache_home()}")).hexdigest()
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', self.root.name).strip('-')[:24] or 'checkout'}-{digest[:10]}"

    @cached_property
    def cache_dir(self) -> Path:
        return cache_home() / "checkouts" / self.key

    @property
    def state_dir(self) -> Path:
        return state_home() / "checkouts" / self.key

    @property
    def run_dir(self) -> Path:
        """Private files of the step in progress, at the same path in the container."""
        return self.cache_dir / "run"

    @property
    def scratch(self) -> Path:
        """Empty when a run starts."""
        return self.run_dir / "scratch"

    def text(self, name: str) -> str | None:
        """A file of the checkout, to search in."""
        try:
            return (self.root / name).read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError):
            return None
