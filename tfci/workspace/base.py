"""Finding the commit that a change is based on.

A CI host reuses checkouts and fetches only what it builds, so any branch in its clone may be stale. There the
host's own word counts, or else the remote's. Elsewhere the clone counts, and nothing is fetched.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfci.errors import CannotRun, UsageError
from tfci.workspace import git, git_remote

_CI_VARIABLES = (
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "BUILDKITE",
    "JENKINS_URL",
    "KOKORO_JOB_NAME",
    "TF_BUILD",
    "TEAMCITY_VERSION",
    "CODEBUILD_BUILD_ID",
    "bamboo_buildKey",
)
_DEPTHS = (50, 1000, 2**31 - 1)  # To git, the last means the whole history.
_MOST_ANCESTORS, _MOST_FETCHED_ANCESTORS = 5000, 2000
_DEEPEN = "Fetch the whole history: `git fetch --unshallow`, or `fetch-depth: 0` for actions/checkout."
_UNKNOWN = "The base of the change is not known."

# What a CI host says of a change's target. In each list, the first variable that is set counts.
_BRANCH_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME",
    "BUILDKITE_MERGE_QUEUE_BASE_BRANCH",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
    "CHANGE_TARGET",  # Jenkins, in a multibranch pipeline. The next two are its plugins'.
    "ghprbTargetBranch",
    "gitlabTargetBranch",
    "KOKORO_GITHUB_PULL_REQUEST_TARGET_BRANCH",
)
_COMMIT_VARIABLES = (
    "CI_MERGE_REQUEST_TARGET_BRANCH_SHA",  # Only merged results and trains have it.
    "CI_MERGE_REQUEST_DIFF_BASE_SHA",
    "BUILDKITE_MERGE_QUEUE_BASE_COMMIT",
)
_NUMBER_VARIABLES = (
    "CI_MERGE_REQUEST_IID",
    "BUILDKITE_PULL_REQUEST",
    "CHANGE_ID",
    "KOKORO_GITHUB_PULL_REQUEST_NUMBER",
)
_JENKINS_COMMITTER = "Jenkins <nobody@nowhere>"


@dataclass(frozen=True)
class _TargetBranch:
    """The branch that a change goes to. What the host does not say is empty."""

    branch: str = ""
    commit: str = ""  # Its merge base with HEAD is the branch's own, so no ref is needed.
    is_pull_request: bool = False


def is_ci(environ: Mapping[str, str]) -> bool:
    """Return whether this is a job of a CI host."""
    if environ.get("CI", "").lower() not in ("", "0", "false", "no", "off"):
        return True
    return any(map(environ.get, _CI_VARIABLES))


def resolve_base(root: Path, revision: str | None, environ: Mapping[str, str]) -> str:
    """Return the merge base of HEAD and a revision, which defaults to the branch that the change goes to."""
    target = _read_target(root, environ)
    if is_ci(environ) or target.is_pull_request:
        try:
            tip = _fresh_tip(root, revision, target, _project_remote(root, environ))
        except CannotRun as error:
            hint = "Let the job fetch from the remote, or fetch the base earlier and pass its hash as --base."
            raise UsageError(f"{_UNKNOWN} {error.message}", _with_deepen(root, hint)) from None
    else:
        tip = revision or _default_branch(root)

    commit, name = git.resolve_commit(root, tip), revision or tip
    if not commit:
        named = f"--base '{revision}'" if revision else f"The base, {tip},"
        raise UsageError(f"{named} is no commit of this clone.", _with_deepen(root))
    if commit in git.parents(root, "HEAD"):
        return commit  # At depth 1, `git merge-base` does not see this.
    if _gaps(root, commit):
        raise UsageError(f"This clone is too shallow to show where HEAD left '{name}'.", _DEEPEN)
    if base := git.merge_base(root, commit, "HEAD"):
        return base
    raise UsageError(f"HEAD and '{name}' have no common ancestor in this clone.")


def ancestors(root: Path, commit: str, environ: Mapping[str, str], *, may_fetch: bool) -> list[str]:
    """Return a commit and its latest ancestors, nearest first. The remote has those that a clone lacks."""
    known = git.list_commits(root, "--date-order", f"--max-count={_MOST_ANCESTORS}", commit)
    is_cut_off = len(known) < _MOST_FETCHED_ANCESTORS and bool(git.parents(root, known[-1]))
    if not (may_fetch and is_cut_off and (remote := _project_remote(root, environ))):
        return known
    from tfci.workspace.scratch_clone import scratch_clone

    try:
        with scratch_clone(root, remote) as clone:
            return clone.ancestors(commit, _MOST_FETCHED_ANCESTORS)
    except (CannotRun, OSError):  # Fewer runs count as evidence, which only means more work.
        return known


def remotes_in_order(root: Path) -> list[str]:
    """Return a clone's remotes, with the likeliest to be the project's own first."""
    # In a fork, `upstream` is the project, and `origin` may be far behind it.
    return sorted(git.remotes(root), key=lambda name: (name != "upstream", name != "origin"))


def _default_branch(root: Path) -> str:
    """Return this clone's copy of the project's default branch."""
    names = [f"{remote}/{name}" for remote in remotes_in_order(root) for name in ("HEAD", "main", "master")]
    for name in names:
        if git.resolve_commit(root, name):
            return name
    tried = f"This clone has none of {', '.join(names)}." if names else "This clone has no remote."
    raise UsageError(f"{_UNKNOWN} {tried}", _with_deepen(root, "Pass --base REV."))


def _project_remote(root: Path, environ: Mapping[str, str]) -> str:
    """Return the remote that has the target branch in CI, or an empty string if there is none."""
    remotes = git.remotes(root)
    # A host clones the project as `origin`. Only Jenkins may clone a fork, and add the project to it.
    if environ.get("CHANGE_FORK") and "upstream" in remotes:
        return "upstream"
    return "origin" if "origin" in remotes else next(iter(remotes), "")


def _fresh_tip(root: Path, revision: str | None, target: _TargetBranch, remote: str) -> str:
    """Return what to take the merge base with in CI, and fetch what the clone lacks for that."""
    if revision:
        name, *steps = re.split(r"(?=[~^])", revision)
        remote, start = _fresh_name(root, name, target, remote)
        tip = start + "".join(steps)
    elif target.is_pull_request and not (target.commit or target.branch):
        raise UsageError(
            f"{_UNKNOWN} The CI host does not name the pull request's target.", "Pass --base REV."
        )
    else:
        start = tip = target.commit or _branch_tip(root, remote, target.branch)
    if remote:
        _fetch_history(root, remote, start, tip)
    return tip


def _fresh_name(root: Path, name: str, target: _TargetBranch, remote: str) -> tuple[str, str]:
    """Return the remote to fetch a name from, and what the name means now. Only a branch can be stale."""
    if not remote or name in ("HEAD", "@") or git.is_hash(name):
        return remote, name
    ref = git.full_ref_name(root, name)
    if git.resolve_commit(root, name) and not ref.startswith(("refs/heads/", "refs/remotes/")):
        return remote, name
    short = re.sub(r"^(refs/)?(heads|remotes)/", "", ref or name)
    owner = next((one for one in git.remotes(root) if short.startswith(f"{one}/")), "")
    branch = short.removeprefix(f"{owner}/")
    if target.commit and branch == target.branch and owner in ("", remote):
        return remote, target.commit
    if owner:
        return owner, _branch_tip(root, owner, "" if branch == "HEAD" else branch)
    # A branch that the remote lacks is the job's own.
    return remote, git_remote.remote_commit(root, remote, f"refs/heads/{branch}") or name


def _branch_tip(root: Path, remote: str, branch: str) -> str:
    """Return the commit that a branch has on a remote now. No name means the default branch."""
    if not remote:
        raise UsageError(f"{_UNKNOWN} This clone has no remote.", "Pass --base REV.")
    if commit := git_remote.remote_commit(root, remote, f"refs/heads/{branch}" if branch else "HEAD"):
        return commit
    missing = f"branch '{branch}'" if branch else "default branch"
    raise UsageError(f"{_UNKNOWN} The remote '{remote}' has no {missing}.", "Pass --base REV.")


def _fetch_history(root: Path, remote: str, start: str, tip: str) -> None:
    """Fetch a commit, and enough history to show the merge base of HEAD and `tip`, which it leads to."""
    if git.is_hash(start) and not git.resolve_commit(root, start):
        git_remote.fetch(root, remote, [start], depth=1 if git.is_shallow(root) else None)
    first = git.resolve_commit(root, start)
    if not first:
        return
    for depth in _DEPTHS:
        commit = git.resolve_commit(root, tip)
        gaps = _gaps(root, commit) if commit else git.shallow_ends(root, first)
        if not gaps:
            return
        git_remote.fetch(root, remote, gaps, depth)


def _gaps(root: Path, commit: str) -> list[str]:
    """Return the ends of a shallow history that may hide the merge base of HEAD and a commit.

    `git merge-base` takes no notice of them, and can answer with an older commit that another path leads to.
    """
    if commit in git.parents(root, "HEAD"):
        return []
    if git.is_ancestor(root, commit, "HEAD") or git.is_ancestor(root, "HEAD", commit):
        return []
    return git.shallow_ends(root, f"{commit}...HEAD")


def _with_deepen(root: Path, hint: str = "") -> str:
    return f"{hint} {_DEEPEN}".strip() if git.is_shallow(root) else hint


def _read_target(root: Path, environ: Mapping[str, str]) -> _TargetBranch:
    """Return the target of the job's pull request. For a job that has none, it is the default branch."""
    event = _github_event(environ)
    branch = _first(environ, _BRANCH_VARIABLES)
    if group := event.get("merge_group"):
        branch = _text(group, "base_ref").removeprefix("refs/heads/")
        commit = _text(group, "base_sha")
    elif pull_request := event.get("pull_request"):
        branch = _text(pull_request, "base", "ref") or branch
        commit = _github_commit(root, pull_request, environ)
    else:
        commit = _first(environ, _COMMIT_VARIABLES) or _merged_commit(root, environ)
    if not git.is_hash(commit):
        commit = ""
    if branch or commit or is_pull_request(environ):
        return _TargetBranch(branch, commit, is_pull_request=True)
    return _default_target(event, environ)


def pull_request_ref(environ: Mapping[str, str]) -> str:
    """Return the ref under which the host keeps a pull request's commit, which no clone has by itself."""
    if ref := environ.get("CI_MERGE_REQUEST_REF_PATH"):
        kind = {"merged_result": "merge", "merge_train": "train"}.get(
            environ.get("CI_MERGE_REQUEST_EVENT_TYPE", "")
        )
        return f"{ref.removesuffix('/head')}/{kind}" if kind else ref
    ref = environ.get("GITHUB_REF", "")
    return ref if ref.startswith("refs/pull/") else ""


def _github_commit(root: Path, pull_request: object, environ: Mapping[str, str]) -> str:
    """Return the commit of the target branch that goes with what the workflow checked out."""
    head, own = git.resolve_commit(root, "HEAD") or "", environ.get("GITHUB_SHA", "")
    proposed = _text(pull_request, "head", "sha")
    if head == proposed:
        return _text(pull_request, "base", "sha")
    # The event's base can be older than the commit that GitHub merged into.
    for merge in (head, own):
        parents = git.parents(root, merge)
        if parents[1:] == [proposed]:
            return parents[0]
    if environ.get("GITHUB_EVENT_NAME") == "pull_request_target" and head == own:
        return head  # The default checkout of this event has none of the change.
    return ""


def _merged_commit(root: Path, environ: Mapping[str, str]) -> str:
    """Return the target's side of HEAD, if the host says that HEAD is a merge that it made."""
    if re.fullmatch(r"refs/pull/\d+/merge", environ.get("GITHUB_REF", "")):
        parents = git.parents(root, "HEAD")
        if len(parents) == 2 and git.resolve_commit(root, "HEAD") == environ.get("GITHUB_SHA"):
            return parents[0]
    if environ.get("CHANGE_TARGET"):
        parents = git.parents(root, "HEAD")
        # Jenkins merges the target into the change, which is the other way round.
        if len(parents) == 2 and git.committer(root, "HEAD") == _JENKINS_COMMITTER:
            return parents[1]
    return ""


def attempt_of_job(environ: Mapping[str, str]) -> int:
    """Return which attempt of a pipeline's job this is, counted from 1, or 0 if the host does not say."""
    for name, first in (("GITHUB_RUN_ATTEMPT", 1), ("BUILDKITE_RETRY_COUNT", 0)):
        if re.fullmatch(r"[0-9]{1,6}", environ.get(name, "")):
            return int(environ[name]) - first + 1
    return 0


def is_pull_request(environ: Mapping[str, str]) -> bool:
    """Return whether a CI host says that the job is for a pull request, or for a merge queue."""
    if environ.get("GITHUB_EVENT_NAME", "").startswith(("pull_request", "merge_group")):
        return True
    return _first(environ, _NUMBER_VARIABLES) not in ("", "false")


def _default_target(event: object, environ: Mapping[str, str]) -> _TargetBranch:
    """Return the default branch, with HEAD as its commit if the job is for that branch itself."""
    if environ.get("BRANCH_IS_PRIMARY") == "true":
        return _TargetBranch(environ.get("BRANCH_NAME", ""), "HEAD")
    default = _text(event, "repository", "default_branch")
    default = default or _first(environ, ("CI_DEFAULT_BRANCH", "BUILDKITE_PIPELINE_DEFAULT_BRANCH"))
    built = _first(environ, ("GITHUB_REF", "CI_COMMIT_BRANCH", "BUILDKITE_BRANCH"))
    if default and built.removeprefix("refs/heads/") == default:
        return _TargetBranch(default, "HEAD")
    return _TargetBranch(default)


def _github_event(environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the event that started the workflow. One that cannot be read says nothing."""
    try:
        event = json.loads(Path(environ["GITHUB_EVENT_PATH"]).read_bytes())
    except (KeyError, OSError, ValueError):
        return {}
    return event if isinstance(event, dict) else {}


def _text(value: object, *keys: str) -> str:
    """Return the string at a path in a JSON value, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def _first(environ: Mapping[str, str], names: tuple[str, ...]) -> str:
    return next(filter(None, map(environ.get, names)), "")
