"""Finding the commit that a change is based on."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from tfci.errors import UsageError
from tfci.workspace import git

# Where GitHub, GitLab, Buildkite and Jenkins name the branch that a pull request goes to.
_TARGET_BRANCH_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "CHANGE_TARGET",
)
_CI_VARIABLES = ("GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "JENKINS_URL", "KOKORO_JOB_NAME")
_DEEPEN = "Fetch the whole history: `git fetch --unshallow`, or `fetch-depth: 0` for actions/checkout."


def is_ci(environ: Mapping[str, str]) -> bool:
    """Return whether this is a job of a CI host."""
    if environ.get("CI", "").lower() not in ("", "0", "false", "no", "off"):
        return True
    return any(map(environ.get, _CI_VARIABLES))


def resolve_base(root: Path, revision: str | None, environ: Mapping[str, str]) -> str:
    """Return the merge base of HEAD and a revision, which defaults to the branch that the change goes to."""
    names = [revision] if revision else list(_default_names(root, environ))
    hint = _DEEPEN if git.is_shallow(root) else ""
    for name in names:
        if commit := git.resolve_commit(root, name):
            if base := git.merge_base(root, commit, "HEAD"):
                return base
            raise UsageError(f"HEAD and '{name}' have no common ancestor in this clone.", hint)
    if revision:
        raise UsageError(f"--base '{revision}' is no commit of this clone.", hint)
    tried = f" This clone has none of {', '.join(names)}." if names else " This clone has no remote."
    raise UsageError(f"The base of the change is not known.{tried}", hint or "Pass --base REV.")


def _default_names(root: Path, environ: Mapping[str, str]) -> Iterator[str]:
    remotes = git.remotes(root)
    # In a fork, `upstream` is the project, and `origin` may be far behind it.
    remotes.sort(key=lambda name: (name != "upstream", name != "origin"))
    if branch := next(filter(None, map(environ.get, _TARGET_BRANCH_VARIABLES)), None):
        yield from (f"{remote}/{branch}" for remote in remotes)
        yield environ.get("CI_MERGE_REQUEST_DIFF_BASE_SHA") or branch
        return
    for remote in remotes:
        yield from (f"{remote}/{name}" for name in ("HEAD", "main", "master"))
