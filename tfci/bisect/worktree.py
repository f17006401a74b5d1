"""The worktree that probes run in. tfci owns it, so the user's own files are never touched."""

import os
import shutil
from pathlib import Path

from tfci.bisect.history import ask
from tfci.checkout import Checkout, Repository, git
from tfci.errors import CannotRun, UsageError
from tfci.files import remove_tree

_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


class Worktree:
    def __init__(self, main: Checkout, repository: Repository) -> None:
        self._repository = repository
        self.top = main.cache_dir / "bisect" / "probe"
        self.root = self.top / main.root.relative_to(repository.top)

    def prepare(self, commit: str) -> None:
        own = git(self.top, "rev-parse", "--show-toplevel", "--absolute-git-dir").stdout.splitlines()
        if own[:1] == [str(self.top)] and Path(own[1]).parent.parent == self._repository.common_dir:
            self._git_dir = Path(own[1])
            for lock in self._git_dir.rglob("*.lock"):  # from a git that was killed with tfci
                lock.unlink()
            return
        remove_tree(self.top)
        adding = ("worktree", "add", "--force", "--force", "--detach", "--no-checkout", str(self.top), commit)
        ask(self._repository.top, *_NO_HOOKS, *adding)
        self._git_dir = Path(ask(self.top, "rev-parse", "--absolute-git-dir").rstrip("\n"))

    def switch(self, commit: str, untracked: Path) -> Checkout:
        """Leave exactly this commit there, and the files in `untracked` that it lacks."""
        ask(
            self.top,
            *_NO_HOOKS,
            "checkout",
            "--quiet",
            "--force",
            "--detach",
            "--no-recurse-submodules",
            commit,
        )
        # Ignored files go too: one probe's leavings must not decide the next.
        ask(self.top, "clean", "-ffdxq")
        if (self.top / ".gitmodules").exists():
            self._update_submodules()
        if not self.root.is_dir():
            raise UsageError(f"this commit has no {self.root.relative_to(self.top)}")
        for source in (path for path in untracked.rglob("*") if path.is_file()):
            if not (copy := self.root / source.relative_to(untracked)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy)
        return Checkout(self.root)

    def _update_submodules(self) -> None:
        """From the user's own copies if they have the commits, which needs no network."""
        listed = git(
            self.top, "config", "-z", "-f", ".gitmodules", "--get-regexp", r"submodule\..*\.path"
        ).stdout
        paths = dict(entry.split("\n", 1) for entry in listed.split("\0") if "\n" in entry)
        local = ["-c", "protocol.file.allow=always"]
        for key, path in paths.items():
            if (self._repository.top / path / ".git").exists():
                local += ["-c", f"{key.removesuffix('path')}url={self._repository.top / path}"]
        # Active for this command alone; `--init` would write to the user's configuration.
        update = (
            *_NO_HOOKS,
            "-c",
            "submodule.active=.",
            "submodule",
            "update",
            "--recursive",
            "--force",
            "--checkout",
        )
        if git(self.top, *local, *update).returncode:
            for folder in (self._git_dir / "modules", *(self.top / path for path in paths.values())):
                if folder.resolve().is_relative_to(self.top) or folder.parent == self._git_dir:
                    remove_tree(folder)
            if (done := git(self.top, *update)).returncode:
                raise CannotRun(f"Cannot check out this commit's submodules: {done.stderr.strip()}")
        ask(self.top, "submodule", "foreach", "--recursive", "git clean -ffdxq")
