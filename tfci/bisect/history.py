"""The commits between the good end and the bad one, as git tells them."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from tfci.answer import Commit
from tfci.checkout import git
from tfci.errors import CannotRun, UsageError


def ask(folder: Path, *args: str) -> str:
    done = git(folder, *args)
    if done.returncode:
        raise CannotRun(f"git failed in {folder}: {done.stderr.strip()}")
    return done.stdout


def resolve_ends(root: Path, good: str, bad: str) -> tuple[str, str]:
    if ask(root, "rev-parse", "--is-shallow-repository").strip() == "true":
        raise UsageError(
            "This is a shallow clone, whose missing history could put the blame on the wrong commit.",
            "Run `git fetch --unshallow`, and fetch each end's branch. On GitHub, set fetch-depth: 0.",
        )
    first, last = _resolve(root, "--good", good), _resolve(root, "--bad", bad)
    base = git(root, "merge-base", first, last).stdout.strip()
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
    done = git(root, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
    if done.returncode:
        raise UsageError(
            f"{option} {revision} is no commit that git knows.", "Check its spelling, or fetch it."
        )
    return done.stdout.strip()


class History:
    def __init__(self, root: Path, good: str, bad: str) -> None:
        self._root, self._range = root, f"{good}..{bad}"
        self._parents = self._parents_of(self._range)
        descendants = {good, *self._list("--ancestry-path", self._range)}
        # The first-parent line, except where the good end came in through another parent.
        line = [bad]
        while line[-1] != good:
            line.append(next(parent for parent in self._parents[line[-1]] if parent in descendants))
        self.line = line[::-1]
        self.branches = cache(self._branches)

    def _branches(self, merge: str, good: tuple[str, ...]) -> list[list[list[str]]]:
        """For each branch that a merge brought in, the lines to try. Each ends at the merge.

        A line starts where the branch forked. That may be too old to test, so the next starts where the
        branch last took in good history, and the last at its first commit.
        """
        branches = []
        for tip in self._parents.get(merge, ()):
            exclusions = [f"^{commit}" for commit in good]
            if not (own := self._parents_of("--first-parent", "--reverse", tip, *exclusions)):
                continue
            suspects = set(self._list(tip, *exclusions))
            line = [*(next(iter(own.values()))[:1] or good[-1:]), *own, merge]
            synced = [
                at for at, parents in enumerate(own.values(), 1) if not suspects.issuperset(parents[1:])
            ]
            branches.append([line[start:] for start in dict.fromkeys([0, *synced[-1:], 1])])
        return branches

    def between(self, bad: str, good: Iterable[str]) -> list[str]:
        """Oldest first, with the commits inside merges."""
        return self._list("--topo-order", "--reverse", bad, *(f"^{commit}" for commit in good))

    def touching(self, matters: Callable[[str], bool]) -> list[str]:
        """The commits that change a file that matters. Paths start at the checkout's root."""
        options = (
            "--format=%x01%H",
            "--name-only",
            "--relative",
            "--no-renames",
            "--diff-merges=first-parent",
            "-z",
        )
        log = ask(self._root, "log", "--no-show-signature", *options, self._range, "--")
        changes = ([name.strip("\n") for name in entry.split("\0")] for entry in log.split("\x01")[1:])
        return [commit for commit, *files in changes if any(map(matters, files))]

    def describe(self, commits: Iterable[str]) -> dict[str, Commit]:
        shas, described = list(dict.fromkeys(commits)), {}
        for start in range(0, len(shas), 500):
            options = ("--no-walk", "--no-show-signature", "--format=%H%x00%an <%ae>%x00%as%x00%s")
            for row in (
                ask(self._root, "log", *options, *shas[start : start + 500], "--").rstrip("\n").split("\n")
            ):
                commit = Commit(*row.split("\0", 3))
                described[commit.sha] = commit
        return described

    def files(self, commit: str) -> list[str]:
        options = ("--format=", "--name-only", "--diff-merges=first-parent", "--no-show-signature", "-z")
        return list(filter(None, ask(self._root, "show", *options, commit, "--").split("\0")))

    def _list(self, *args: str) -> list[str]:
        return ask(self._root, "rev-list", *args, "--").splitlines()

    def _parents_of(self, *args: str) -> dict[str, list[str]]:
        return {commit: parents for commit, *parents in map(str.split, self._list("--parents", *args))}
