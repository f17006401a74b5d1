"""What a CI host says about the branch that a change goes to."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfci.workspace import git

# In each list, the first variable that is set counts.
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
class TargetBranch:
    """The branch that a change goes to. What the host does not say is empty."""

    branch: str = ""
    commit: str = ""  # Its merge base with HEAD is the branch's own, so no ref is needed.
    is_pull_request: bool = False


def read_target(root: Path, environ: Mapping[str, str]) -> TargetBranch:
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
    if branch or commit or _is_pull_request(environ):
        return TargetBranch(branch, commit, is_pull_request=True)
    return _default_branch(event, environ)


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


def _is_pull_request(environ: Mapping[str, str]) -> bool:
    if environ.get("GITHUB_EVENT_NAME", "").startswith(("pull_request", "merge_group")):
        return True
    return _first(environ, _NUMBER_VARIABLES) not in ("", "false")


def _default_branch(event: object, environ: Mapping[str, str]) -> TargetBranch:
    """Return the default branch, with HEAD as its commit if the job is for that branch itself."""
    if environ.get("BRANCH_IS_PRIMARY") == "true":
        return TargetBranch(environ.get("BRANCH_NAME", ""), "HEAD")
    default = _text(event, "repository", "default_branch")
    default = default or _first(environ, ("CI_DEFAULT_BRANCH", "BUILDKITE_PIPELINE_DEFAULT_BRANCH"))
    built = _first(environ, ("GITHUB_REF", "CI_COMMIT_BRANCH", "BUILDKITE_BRANCH"))
    if default and built.removeprefix("refs/heads/") == default:
        return TargetBranch(default, "HEAD")
    return TargetBranch(default)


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
