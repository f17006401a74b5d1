"""Whether a run on other code says something of a failure in the code as it is now.

Mending a test and passing does. Checking that main is green, or stashing the edit that broke it, does not.
"""

from functools import cache
from pathlib import Path

from tfci.errors import CannotRun
from tfci.record import Tree
from tfci.workspace import git


class Lineage:
    """Compares the code of earlier runs with the working tree."""

    def __init__(self, root: Path, now: Tree) -> None:
        self._now = now
        self._merge_base = cache(lambda one, other: one if one == other else git.merge_base(root, one, other))
        self._changed_blobs = cache(lambda old, new: git.changed_blobs(root, old, new))

    def leads_here(self, red: Tree, later: Tree) -> bool:
        """Return whether the working tree still differs from a red run's code as a later run's did."""
        head = self._now.commit
        if not (red.commit and later.commit and head) or later.id in (red.id, self._now.id):
            return True
        fork = self._merge_base(red.commit, later.commit)
        if not fork:  # As in a shallow clone.
            return later.commit == head
        is_side_branch = self._merge_base(later.commit, head) != later.commit
        if is_side_branch and self._merge_base(red.commit, head) == red.commit:
            return False
        try:
            in_red, in_later, here = (self._changes(fork, tree) for tree in (red, later, self._now))
        except CannotRun:
            return False
        if any(name in here for name in in_red.keys() - in_later.keys()):
            return False  # It lacked a change that the red run had, and that file is changed again.
        differing = [
            name for name in in_red.keys() | in_later.keys() if in_red.get(name) != in_later.get(name)
        ]
        is_undone = bool(differing) and all(here.get(name) == in_red.get(name) for name in differing)
        return not is_undone

    def _changes(self, fork: str, tree: Tree) -> dict[str, str]:
        """Return a hash of each file in which a tree differs from a commit."""
        return self._changed_blobs(fork, tree.commit) | tree.edited | tree.untracked
