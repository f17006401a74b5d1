"""The commits between the two ends of a search."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from tfci.workspace import git

# From this depth of merges on, a line goes through all further ones.
DEEP_NESTING = 2


class Range(Protocol):
    """What a search needs to know of the graph between its ends. CommitRange describes each part."""

    @property
    def line(self) -> Sequence[str]: ...

    def parents(self, commit: str) -> list[str]: ...

    def lines_to(self, tip: str, cleared: tuple[str, ...], *, longest: bool) -> list[list[str]]: ...

    def between(self, commit: str, cleared: tuple[str, ...]) -> list[str]: ...


class CommitRange:
    """The commit graph of `old..new`. `line` is its main line, from the older end to the newer one."""

    def __init__(self, root: Path, old: str, new: str) -> None:
        self._parents = git.list_parents(root, f"{old}..{new}")
        descendants = {old, *git.list_commits(root, "--ancestry-path", f"{old}..{new}")}
        # The first-parent line, except where the older end came in through another parent.
        line = [new]
        while line[-1] != old:
            line.append(next(parent for parent in self._parents[line[-1]] if parent in descendants))
        self.line = line[::-1]
        self._list_parents = cache(partial(git.list_parents, root, "--topo-order", "--reverse"))

    def parents(self, commit: str) -> list[str]:
        return self._parents.get(commit, [])

    def lines_to(self, tip: str, cleared: tuple[str, ...], *, longest: bool) -> list[list[str]]:
        """Return the lines to try for the branch that ends at `tip`, or none if the cleared commits have it.

        A line starts where the branch forked. That may be too old to test, so the next starts where the
        branch last took in cleared history, and the last at its first commit. With `longest`, a line goes
        through the branch's own merges, so that deep nesting takes few probes.
        """
        suspects = self._list_parents(tip, *_without(cleared))
        if not suspects:
            return []
        own = _path_to(tip, suspects, longest=longest)
        line = [*(suspects[own[0]][:1] or cleared[-1:]), *own]
        synced = [at for at, commit in enumerate(own, 1) if not suspects.keys() >= set(suspects[commit][1:])]
        return [line[start:] for start in dict.fromkeys([0, *synced[-1:], 1])]

    def between(self, commit: str, cleared: tuple[str, ...]) -> list[str]:
        """Return what a commit has and no cleared one does, oldest first, with the commits inside merges."""
        return list(self._list_parents(commit, *_without(cleared)))


def _without(commits: Iterable[str]) -> list[str]:
    return [f"^{commit}" for commit in commits]


def _path_to(tip: str, parents: Mapping[str, Sequence[str]], *, longest: bool) -> list[str]:
    """Return a path of suspects that ends at the tip. `parents` has them all, oldest first."""
    depth: dict[str, int] = {}
    previous: dict[str, str | None] = {}
    for commit, listed in parents.items():
        allowed = [parent for parent in (listed if longest else listed[:1]) if parent in depth]
        previous[commit] = best = max(allowed, key=depth.__getitem__, default=None)
        depth[commit] = depth[best] + 1 if best else 0
    path = [tip]
    while parent := previous[path[-1]]:
        path.append(parent)
    return path[::-1]
