"""Finding the two ends of a search."""

from dataclasses import dataclass
from pathlib import Path

from tfci.errors import UsageError
from tfci.workspace import git


@dataclass(frozen=True)
class Ends:
    """The hashes of the ends. With no good one, the search steps back from the bad one."""

    good: str
    bad: str
    branch: str = ""  # The older end that was named, if it is on another branch. The merge base stands in.


def resolve_ends(root: Path, good: str | None, bad: str | None, *, is_fix: bool) -> Ends:
    """Return the ends, after checking that there is a range between them. The newer one defaults to HEAD."""
    if git.is_shallow(root):
        raise UsageError(
            "This is a shallow clone, whose missing history could put the blame on the wrong commit.",
            "Run `git fetch --unshallow`, and fetch each end's branch. On GitHub, set fetch-depth: 0.",
        )
    (old_option, old_name), (new_option, new_name) = ("--good", good), ("--bad", bad or "HEAD")
    if is_fix:
        (old_option, old_name), (new_option, new_name) = ("--bad", bad), ("--good", good or "HEAD")
    new = _resolve(root, new_option, new_name)
    if not old_name:
        if is_fix:
            raise UsageError("--fixed needs --bad REV, an older commit that fails.")
        if not git.resolve_commit(root, f"{new}^"):
            raise UsageError(
                f"--bad {new_name} is the first commit, so there is nothing to search.",
                "Name a later one as --bad.",
            )
        return Ends("", new)

    old = _resolve(root, old_option, old_name)
    base = git.merge_base(root, old, new)
    if old == new:
        raise UsageError(
            f"--good and --bad are the same commit, {old[:12]}.", f"Name an earlier one as {old_option}."
        )
    if base == new:
        advice = "" if is_fix else " To find the commit that fixed something, pass --fixed."
        raise UsageError(
            f"{old_option} {old_name} is newer than {new_option} {new_name}.",
            f"Are they swapped? Swap them back.{advice}",
        )
    if not base:
        raise UsageError(
            f"{old_name} and {new_name} are unrelated: they share no history.",
            f"Name an ancestor as {old_option}.",
        )
    branch = old if base != old else ""
    return Ends(new, base, branch) if is_fix else Ends(base, new, branch)


def _resolve(root: Path, option: str, revision: str) -> str:
    if commit := git.resolve_commit(root, revision):
        return commit
    raise UsageError(f"{option} {revision} is no commit that git knows.", "Check its spelling, or fetch it.")
