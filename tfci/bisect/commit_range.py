"""The commits between the good end and the bad one."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from tfci.errors import UsageError
from tfci.workspace import git


def resolve_ends(root: Path, good: str, bad: str) -> tuple[str, str]:
    """Return the hashes of both ends, after checking that there is a range between them."""
    if git.is_shallow(root):
        raise UsageError(
            "This is a shallow clone, whose missing history could put the blame on the wrong commit.",
            "Run `git fetch --unshallow`, and fetch each end's branch. On GitHub, set fetch-depth: 0.",
        )
    first, last = _resolve(root, "--good", good), _resolve(root, "--bad", bad)
    base = git.merge_base(root, first, last)
    if first == last:
        raise UsageError(
            f"--good and --bad are the same commit, {first[:12]}.", "Name an earlier one as --good."
        )
    if base == last:
        raise UsageError(f"--good {good} is newer than --bad {bad}.", "Are they swapped? Swap them back.")
    if not base:
        raise UsageError(
            f"{good} and {bad} are unrelated: they share no history.", "Name an ancestor as --good."
        )
    if base != first:
        raise UsageError(
            f"--good {good} is not an ancestor of --bad {bad}.",
            f"Their branches part at --good {base[:12]}; try that.",
        )
    return first, last


def _resolve(root: Path, option: str, revision: str) -> str:
    if commit := git.resolve_commit(root, revision):
        return commit
    raise UsageError(f"{option} {revision} is no commit that git knows.", "Check its spelling, or fetch it.")


class CommitRange:
    """The commit graph of `good..bad`. `line` is its main line, from the good end to the bad one."""

    def __init__(self, root: Path, good: str, bad: str) -> None:
        self._root, self._range = root, f"{good}..{bad}"
        self._parents = git.list_parents(root, self._range)
        descendants = {good, *git.list_commits(root, "--ancestry-path", self._range)}
        # The first-parent line, except where the good end came in through another parent.
        line = [bad]
        while line[-1] != good:
            line.append(next(parent for parent in self._parents[line[-1]] if parent in descendants))
        self.line = line[::-1]
        self.branches = cache(self._branches)

    def _branches(self, merge: str, good: tuple[str, ...]) -> list[list[list[str]]]:
        """Return the lines to try for each branch that a merge brought in. Each ends at the merge.

        A line starts where the branch forked. That may be too old to test, so the next starts where the
        branch last took in good history, and the last at its first commit.
        """
        branches = []
        exclusions = [f"^{commit}" for commit in good]
        for tip in self._parents.get(merge, ()):
            own = git.list_parents(self._root, "--first-parent", "--reverse", tip, *exclusions)
            if not own:
                continue
            suspects = set(git.list_commits(self._root, tip, *exclusions))
            line = [*(next(iter(own.values()))[:1] or good[-1:]), *own, merge]
            synced = [
                at for at, parents in enumerate(own.values(), 1) if not suspects.issuperset(parents[1:])
            ]
            branches.append([line[start:] for start in dict.fromkeys([0, *synced[-1:], 1])])
        return branches

    def between(self, bad: str, good: Iterable[str]) -> list[str]:
        """Return the commits that `bad` has and no good one does, oldest first, with those inside merges."""
        return git.list_commits(
            self._root, "--topo-order", "--reverse", bad, *(f"^{commit}" for commit in good)
        )

    def touching(self, matters: Callable[[str], bool]) -> list[str]:
        """Return the commits that change a file that matters. Paths start at the checkout's root."""
        changes = git.files_changed_in(self._root, self._range)
        return [commit for commit, files in changes if any(map(matters, files))]
