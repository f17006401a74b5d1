"""The git worktree in which tfci builds other commits, so that the user's own files are never touched."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from tfci.errors import CannotRun, UsageError
from tfci.system import processes
from tfci.util.files import copy_over, remove_tree
from tfci.workspace import git
from tfci.workspace.checkout import Checkout, cache_home, owner_of

_FOLDER = "bisect"
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")


class Worktree:
    """A detached worktree in a checkout's cache folder. Call `prepare` before `switch`."""

    def __init__(self, main: Checkout, repository: git.Repository, name: str = "probe") -> None:
        self._repository = repository
        self.top = main.cache_dir / _FOLDER / name
        self.root = self.top / main.root.relative_to(repository.top)
        # For the files of overridden repositories. The worktree's container has it at the same path.
        self.dependencies = Checkout(self.root).run_dir / "dependencies"

    def prepare(self, commit: str) -> None:
        """Create the worktree, or take over the one that an earlier search left."""
        found = git.run(self.top, "rev-parse", "--show-toplevel", "--absolute-git-dir").stdout.splitlines()
        if (
            found
            and Path(found[0]) == self.top
            and Path(found[1]).parent.parent == self._repository.common_dir
        ):
            for lock in Path(found[1]).rglob("*.lock"):  # Left by a git that was killed with tfci.
                lock.unlink()
            return
        remove_tree(self.top)
        add = ("worktree", "add", "--force", "--force", "--detach", "--no-checkout", str(self.top), commit)
        git.check_output(self._repository.top, *_NO_HOOKS, *add)

    def switch(self, commit: str, untracked: Path | None = None) -> Checkout:
        """Check out exactly this commit, and add the files in the folder `untracked` that it lacks."""
        _check_out(self.top, commit, self._repository.top)
        if not self.root.is_dir():
            raise UsageError(f"this commit has no {self.root.relative_to(self.top)}")
        if untracked:
            self.add_files(untracked, untracked.rglob("*"))
        return Checkout(self.root)

    def remove_additions(self) -> None:
        """Take out all that is not the commit's own, since the copy of an rc file may hold a token."""
        remove_tree(self.dependencies)
        if (self.top / ".git").is_file():  # Or git would work on a repository around the folder.
            git.run(self.top, *_NO_HOOKS, "checkout", "--quiet", "--force", "--no-recurse-submodules")
            git.run(self.top, "clean", "-ffdxq")

    def add_files(self, folder: Path, files: Iterable[Path]) -> None:
        """Copy those of a folder's files that the worktree lacks."""
        for source in files:
            copy = self.root / source.relative_to(folder)
            if source.is_file() and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, copy)

    def overlay(self, folder: Path) -> None:
        """Copy all of a folder's files over the worktree's."""
        copy_over(folder, self.root)

    def move_submodule(self, path: PurePosixPath, commit: str, source: Path) -> None:
        """Check out another commit in the submodule at a path from the top. The clone `source` has it."""
        folder = self.top / path
        if not (folder / ".git").exists():
            raise UsageError(
                f"The submodule {path} is not initialised.", "Run `git submodule update --init`."
            )
        if not git.resolve_commit(folder, commit):
            fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", str(source), commit)
            git.check_output(folder, "-c", "protocol.file.allow=always", *fetch)
        _check_out(folder, commit, self._repository.top / path)
        # In the worktree's own index, so that a script's `git submodule update` does not undo this.
        git.check_output(folder.parent, "update-index", "--", folder.name)

    def from_top(self, path: str) -> PurePosixPath:
        """Return a path that is given from the checkout's root, as it is from the worktree's top."""
        return PurePosixPath(Path(os.path.relpath(self.root / path, self.top)).as_posix())

    def stop_bazel(self) -> None:
        """Stop the worktree's Bazel servers on the host, which would keep their memory for hours."""
        processes.stop_bazel_servers(self.root)


def locate(checkout: Checkout, relative: str, *, is_written: bool) -> Path:
    """Return the path that a container gets for one from a checkout's root.

    In one of tfci's worktrees that is the commit's own, unless only the user's checkout has what is needed.
    """
    own = Path(os.path.normpath(checkout.root / relative))
    top = _top_around(checkout.root)
    if top is None:
        return own
    main = owner_of(top.parents[1])
    users = Path(os.path.normpath(main / relative))
    if not own.is_relative_to(top) or (own.is_symlink() and not own.exists()):
        return users
    if not own.exists():
        return own if is_written and git.is_tracked(main, users) else users
    # Such as a folder of downloads, of which git has only the README.
    is_data = not main.is_relative_to(users) and git.has_ignored(main, users)
    return users if is_data and git.is_as_committed(main, users, checkout.commit or "HEAD") else own


def _top_around(root: Path) -> Path | None:
    """Return the top of tfci's worktree that a folder is in, if it is in one."""
    for folder in (root, *root.parents):
        if folder.parent.name == _FOLDER and folder.parent.parent.parent == cache_home() / "checkouts":
            return folder
    return None


def _check_out(folder: Path, commit: str, original: Path) -> None:
    """Make a repository's files exactly a commit's. `original` is the user's copy of it."""
    checkout = ("checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit)
    git.check_output(folder, *_NO_HOOKS, *checkout)
    # Ignored files go too: what one probe leaves must not decide the next.
    git.check_output(folder, "clean", "-ffdxq")
    _update_submodules(folder, original)


def _update_submodules(folder: Path, original: Path) -> None:
    """Check out the submodules that the user has initialised, from the user's copies where possible."""
    if not (folder / ".gitmodules").exists():
        return
    for path, name in git.submodule_paths(folder, "HEAD").items():
        local = _local_copy(original, name, path)
        if local is None or not git.is_tracked(folder, Path(path)):
            continue
        # Active for this command alone; `--init` would write to the user's configuration.
        activate = (*_NO_HOOKS, "-c", "submodule.active=.", "-c", f"submodule.{name}.active=true")
        update = (
            *activate,
            "--literal-pathspecs",
            "submodule",
            "update",
            "--force",
            "--checkout",
            "--",
            path,
        )
        from_local = ("-c", "protocol.file.allow=always", "-c", f"submodule.{name}.url={local}")
        if git.run(folder, *from_local, *update).returncode:
            own_copy = git.check_output(folder, "rev-parse", "--git-path", f"modules/{name}").rstrip("\n")
            is_inside = ".." not in Path(name, path).parts and not Path(path).is_absolute()
            for stale in (folder / own_copy, folder / path):
                if is_inside and not stale.is_symlink():
                    remove_tree(stale)
            done = git.run(folder, *update)
            if done.returncode:
                raise CannotRun(f"Cannot check out this commit's submodule {path}: {done.stderr.strip()}")
        git.check_output(folder / path, "clean", "-ffdxq")
        _update_submodules(folder / path, local)


def _local_copy(original: Path, name: str, path: str) -> Path | None:
    """Return the user's copy of a submodule. One that has since been moved or removed is still in .git."""
    if (original / path / ".git").exists():
        return original / path
    kept = original / git.run(original, "rev-parse", "--git-path", f"modules/{name}").stdout.rstrip("\n")
    is_in_use = git.run(original, "config", f"submodule.{name}.url").returncode == 0
    return kept if is_in_use and (kept / "HEAD").exists() else None


def remove_worktrees(cache_dir: Path, root: Path) -> None:
    """Remove the worktrees in a cache folder, and make the repository at `root` forget them."""
    for worktree in cache_dir.glob(f"{_FOLDER}/*"):
        git.run(root, "worktree", "remove", "--force", "--force", str(worktree))
