"""tfci's own clone of a dependency, from which it writes out any commit's files."""

import os
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import UsageError
from tfci.util.files import digest, remove_tree
from tfci.workspace import git
from tfci.workspace.checkout import Checkout
from tfci.workspace.git_remote import Remote

_FOLDER = "clones"
_FETCH_SECONDS = 3600
# An archive has a commit's bytes, whatever this machine's settings are.
_OWN_SETTINGS = {"core.hooksPath": os.devnull, "core.autocrlf": "false", "core.fsmonitor": "false"}


def check_is_clone(folder: Path) -> None:
    """Raise UsageError unless a folder is the top of a git repository that has its whole history."""
    done = git.run(folder, "rev-parse", "--show-prefix")
    if done.returncode or done.stdout.strip():
        raise UsageError(f"{folder} is not the top of a git clone.", done.stderr.strip())
    if git.is_shallow(folder):
        raise UsageError(
            f"{folder} is a shallow clone, whose missing history could put the blame on the wrong commit.",
            "Run `git fetch --unshallow` there.",
        )


def forget_logins(main: Checkout) -> None:
    """Take each URL that may hold a token out of a checkout's clones. The next search adds it again."""
    for config in main.cache_dir.glob(f"{_FOLDER}/*/.git/config"):
        in_file = (config.parent, "config", f"--file={config}")
        keys = git.run(*in_file, "--name-only", "--get-regexp", r"^remote\..*\.url$", "://.*[@?]").stdout
        for key in keys.splitlines():
            git.run(*in_file, "--unset", key)


class DependencyClone:
    """A repository with no files checked out."""

    def __init__(self, main: Checkout, source: str) -> None:
        self.folder = main.cache_dir / _FOLDER / digest(os.fsencode(source))

    def borrow(self, original: Path) -> None:
        """Read the objects of a user's clone in place, which does not change it."""
        check_is_clone(original)
        remove_tree(self.folder)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        options = ("--quiet", "--shared", "--no-checkout", "--template=", "--origin=borrowed")
        git.check_output(self.folder.parent, "clone", *options, "--", str(original), str(self.folder))
        self._configure()
        # If that one lacks blobs, this one gets them from the same place.
        promisors = git.run(original, "config", "--name-only", "--get-regexp", r"^remote\..*\.promisor$")
        for key in promisors.stdout.splitlines():
            url = git.run(original, "config", f"{key.removesuffix('promisor')}url").stdout.strip()
            git.check_output(self.folder, "config", f"remote.{self._add_remote(url)}.promisor", "true")

    def fetch(self, url: str, revisions: Sequence[str], *, with_blobs: bool) -> None:
        """Fetch a remote's history, unless it has some revisions. git gets other blobs as it needs them."""
        self.folder.mkdir(parents=True, exist_ok=True)
        git.check_output(self.folder, "init", "--quiet", "--template=")
        self._configure()
        name = self._add_remote(url)
        remote = Remote(self.folder, name, _FETCH_SECONDS)
        options = [] if with_blobs else ["--filter=blob:none"]
        if not all(map(self._has, revisions)):
            remote.fetch([f"+refs/heads/*:refs/remotes/{name}/*", "+refs/tags/*:refs/tags/*"], *options)
        # One that no branch has, such as a pull request's.
        for commit in (one for one in revisions if git.is_hash(one) and not self._has(one)):
            remote.fetch([f"{commit}:refs/tfci/{commit}"], *options)

    def write_out(self, commit: str, tree: Path) -> None:
        """Make a folder hold exactly a commit's files."""
        tree.mkdir(parents=True, exist_ok=True)
        self._in_tree(tree, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        self._in_tree(tree, "clean", "-ffdxq")

    def apply(self, patch: Path, strip: int, tree: Path, subfolder: str) -> str:
        """Apply a patch as leniently as Bazel does. Return git's error if it does not apply."""
        options = [f"-p{strip}", "-C1", "--unidiff-zero", "--ignore-whitespace", "--whitespace=nowarn"]
        options += [f"--directory={subfolder}"] if subfolder else []
        if not any(line.startswith((b"@@ ", b"diff --git ")) for line in patch.read_bytes().splitlines()):
            return ""  # TensorFlow keeps some patches that are only a comment.
        done = git.run(tree, *self._options_for(tree), "apply", *options, str(patch))
        return done.stderr.strip() if done.returncode else ""

    def _in_tree(self, tree: Path, *args: str) -> None:
        git.check_output(tree, *self._options_for(tree), *args)

    def _options_for(self, tree: Path) -> tuple[str, str]:
        return f"--git-dir={self.folder / '.git'}", f"--work-tree={tree}"

    def _has(self, revision: str) -> bool:
        # To look a missing commit up would have git fetch it, without its ancestors' refs.
        known = git.run(self.folder, "rev-list", "-1", "--missing=print", "--end-of-options", revision, "--")
        return known.returncode == 0 and bool(known.stdout) and not known.stdout.startswith("?")

    def _configure(self) -> None:
        (self.folder / ".git/index.lock").unlink(missing_ok=True)  # Left by a git that was killed with tfci.
        for key, value in _OWN_SETTINGS.items():
            git.check_output(self.folder, "config", key, value)

    def _add_remote(self, url: str) -> str:
        name = f"remote-{digest(os.fsencode(url))}"
        git.check_output(self.folder, "config", "--", f"remote.{name}.url", url)
        return name
