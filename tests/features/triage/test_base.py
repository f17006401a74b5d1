"""What `--base` means, and its default, in the checkouts that people and CI hosts make."""

import json
import os

import pytest

from tfci.errors import UsageError
from tfci.workspace import git
from tfci.workspace.base import resolve_base

from support.project import wait_for

BUILDKITE = {"BUILDKITE": "true", "BUILDKITE_PULL_REQUEST": "1", "BUILDKITE_PULL_REQUEST_BASE_BRANCH": "main"}
JENKINS = {"JENKINS_URL": "http://jenkins.invalid/", "CHANGE_ID": "1", "CHANGE_TARGET": "main"}
GITLAB = {"GITLAB_CI": "true", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main", "CI_DEFAULT_BRANCH": "main"}
ANY_DEPTH = pytest.mark.parametrize("depth", [None, 1, 2])


class Host:
    """A project with a pull request, and a runner whose clone dates from `old`.

    old ── fork ── merged ── latest      main
             ╲        ╲
              work ── head ── merge      `merge` has `merged` as its first parent
    """

    def __init__(self, project):
        self.project = project
        self.old = project.commit("old")
        project.git("branch", "release")
        project.git("clone", "-q", project.root.as_uri(), "../reused")
        self.fork = project.commit("fork")
        self.merged = project.commit("merged")
        self.latest = project.commit("latest")
        self.work = self.commit("work", self.fork)
        self.head = self.commit("head", self.work)
        self.merge = self.commit("merge", self.merged, self.head)

    def commit(self, name, *parents):
        options = [word for parent in parents for word in ("-p", parent)]
        commit = self.project.git("commit-tree", "-m", name, *options, "HEAD^{tree}")
        self.project.git("update-ref", f"refs/pull/1/{name}", commit)
        return commit

    def check_out(self, commit, depth=None):
        """Fetch one commit: into the old clone, or at a depth into a new repository."""
        clone = self.project.beside("fresh" if depth else "reused")
        if depth:
            clone.git("init", "-q")
            clone.git("remote", "add", "origin", self.project.root.as_uri())
        clone.git("fetch", "-q", *([f"--depth={depth}"] if depth else []), "origin", commit)
        clone.git("checkout", "-q", "--detach", commit)
        return clone

    def github(self, name, sha, ref="refs/pull/1/merge", **event):
        event["repository"] = {"default_branch": "main"}
        file = self.project.write(self.project.home / "event.json", json.dumps(event))
        variables = {"ACTIONS": "true", "EVENT_NAME": name, "EVENT_PATH": str(file), "SHA": sha, "REF": ref}
        return {f"GITHUB_{name}": value for name, value in variables.items()}

    def pull_request(self, name="pull_request", sha=None, ref="refs/pull/1/merge"):
        sides = {"base": {"ref": "main", "sha": self.fork}, "head": {"sha": self.head}}
        return self.github(name, sha or self.merge, ref, pull_request=sides) | {"GITHUB_BASE_REF": "main"}


@pytest.fixture
def host(project):
    return Host(project)


def offline(clone):
    clone.git("remote", "set-url", "origin", (clone.home / "absent").as_uri())
    return clone


def base_of(clone, environ, revision=None):
    base = resolve_base(clone.root, revision, environ)
    clone.git("diff", base, "HEAD")  # Its files are there.
    return base


def test_outside_ci_it_is_the_merge_base_with_what_the_clone_has(host):
    clone = offline(host.check_out(host.head))
    assert base_of(clone, {}) == base_of(clone, {"CI": "false", "GITHUB_BASE_REF": ""}, "main") == host.old
    clone.git("remote", "add", "upstream", host.project.root.as_uri())
    clone.git("fetch", "-q", "upstream")
    assert base_of(clone, {}) == host.fork
    assert base_of(clone, {}, "HEAD~") == host.work


def test_outside_ci_a_shallow_clone_gets_advice_and_no_fetch(host):
    clone = host.check_out(host.head, depth=1)
    clone.git("fetch", "-q", "--depth=1", "origin", "main")
    with pytest.raises(UsageError, match=r"(?s)too shallow.*fetch-depth: 0"):
        base_of(clone, {}, "origin/main")
    assert clone.git("rev-list", "--count", "HEAD") == "1"


@pytest.mark.parametrize(
    ("revision", "environ", "message"),
    [
        (None, BUILDKITE | {"BUILDKITE_PULL_REQUEST_BASE_BRANCH": "absent"}, "has no branch 'absent'"),
        (None, BUILDKITE | {"BUILDKITE_PULL_REQUEST_BASE_BRANCH": ""}, "does not name the pull request's"),
        (None, {"GITHUB_EVENT_NAME": "merge_group"}, "does not name the pull request's"),
        (None, GITLAB | {"CI_MERGE_REQUEST_DIFF_BASE_SHA": "1" * 40}, "could not fetch from 'origin'"),
        ("origin/absent", BUILDKITE, "has no branch 'absent'"),
        ("absent", BUILDKITE, "'absent' is no commit"),
        ("--all", BUILDKITE, "'--all' is no commit"),
        ("--all", {}, "'--all' is no commit"),
    ],
)
def test_it_is_never_guessed(host, revision, environ, message):
    with pytest.raises(UsageError, match=message):
        base_of(host.check_out(host.head), environ, revision)


@pytest.mark.parametrize("environ", [{}, {"CI": "true"}, BUILDKITE])
def test_a_repository_with_no_remote_needs_a_revision(host, environ):
    with pytest.raises(UsageError, match="no remote"):
        base_of(host.project, environ)
    assert base_of(host.project, environ, "release") == host.old


@ANY_DEPTH
@pytest.mark.parametrize("revision", [None, "origin/main", "main"])
def test_on_github_it_is_the_first_parent_of_the_merge(host, depth, revision):
    clone = host.check_out(host.merge, depth)
    if depth != 1:
        offline(clone)
    assert base_of(clone, host.pull_request(), revision) == host.merged
    # A triage names the base that the selection found.
    assert base_of(offline(clone), host.pull_request(), host.merged) == host.merged


@pytest.mark.parametrize("event", ["", "{", "[]", '{"pull_request": 1}'])
def test_on_github_a_damaged_event_file_changes_nothing(host, event):
    environ = host.pull_request()
    host.project.write(environ["GITHUB_EVENT_PATH"], event)
    assert base_of(host.check_out(host.merge), environ) == host.merged
    assert base_of(host.check_out(host.head), environ) == host.fork


@ANY_DEPTH
@pytest.mark.parametrize("name", ["pull_request", "pull_request_target"])
def test_on_github_a_head_that_is_a_merge_is_not_taken_for_the_hosts(host, depth, name):
    host.head = host.commit("head", host.head, host.commit("other", host.work))
    assert base_of(host.check_out(host.head, depth), host.pull_request(name)) == host.fork


def test_on_github_the_workflow_may_commit_or_merge_by_itself(host):
    clone = host.check_out(host.merge)
    clone.commit("generated files")
    assert base_of(clone, host.pull_request()) == host.merged
    own_merge = host.commit("own", host.head, host.latest)
    assert base_of(host.check_out(own_merge, depth=1), host.pull_request()) == host.latest


def test_pull_request_target_has_the_change_only_if_the_workflow_checks_it_out(host):
    environ = host.pull_request("pull_request_target", host.latest, "refs/heads/main")
    assert base_of(host.check_out(host.merge), environ) == host.merged
    assert base_of(offline(host.check_out(host.latest)), environ) == host.latest


@ANY_DEPTH
@pytest.mark.parametrize("is_github", [True, False])
def test_in_a_merge_queue_it_is_the_entry_ahead(host, depth, is_github):
    entry = host.commit("entry", host.commit("rebased", host.merge))
    environ = {"BUILDKITE_MERGE_QUEUE_BASE_BRANCH": "main", "BUILDKITE_MERGE_QUEUE_BASE_COMMIT": host.merge}
    if is_github:
        group = {"base_ref": "refs/heads/main", "base_sha": host.merge, "head_sha": entry}
        environ = host.github("merge_group", entry, "refs/heads/gh-readonly-queue/main/x", merge_group=group)
    assert base_of(host.check_out(entry, depth), environ) == host.merge


@ANY_DEPTH
@pytest.mark.parametrize("is_merged_result", [True, False])
def test_on_gitlab_it_is_the_commit_that_the_pipeline_names(host, depth, is_merged_result):
    environ = GITLAB | {
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": host.fork,
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": host.merged if is_merged_result else "",
    }
    clone = host.check_out(host.merge if is_merged_result else host.head, depth)
    if not depth:
        offline(clone)
    assert base_of(clone, environ) == (host.merged if is_merged_result else host.fork)


@ANY_DEPTH
@pytest.mark.parametrize(
    "environ",
    [
        BUILDKITE,
        JENKINS,
        {"KOKORO_JOB_NAME": "job", "KOKORO_GITHUB_PULL_REQUEST_TARGET_BRANCH": "main"},
        {"GITLAB_CI": "true", "CI_COMMIT_BRANCH": "topic", "CI_DEFAULT_BRANCH": "main"},
        {"CI": "true"},
    ],
    ids=["buildkite", "jenkins", "kokoro", "a push to a branch", "another host"],
)
def test_a_branch_is_asked_of_the_remote(host, depth, environ):
    clone = host.check_out(host.head, depth)
    refs = clone.git("for-each-ref")
    assert base_of(clone, environ) == host.fork
    assert clone.git("for-each-ref") == refs
    assert depth or not git.is_shallow(clone.root)


def test_the_target_need_not_be_the_default_branch(host):
    clone = host.check_out(host.head)
    assert base_of(clone, JENKINS | {"CHANGE_TARGET": "release"}) == host.old
    assert base_of(clone, host.pull_request(), "origin/release") == host.old


@pytest.mark.parametrize("environ", [BUILDKITE, JENKINS, {"CI": "true"}])
@pytest.mark.parametrize("revision", [None, "origin/main", "main"])
def test_a_branch_that_cannot_be_fetched_is_not_used(host, environ, revision):
    with pytest.raises(UsageError, match=r"not known\. git could not fetch from 'origin'"):
        base_of(offline(host.check_out(host.head)), environ, revision)


def test_jenkins_merges_the_target_into_the_change(host, monkeypatch):
    authors = host.commit("authors", host.head, host.commit("other", host.work))
    assert base_of(host.check_out(authors), JENKINS) == host.fork
    monkeypatch.setenv("GIT_COMMITTER_NAME", "Jenkins")
    monkeypatch.setenv("GIT_COMMITTER_EMAIL", "nobody@nowhere")
    clone = host.check_out(host.commit("jenkins", host.head, host.merged))
    assert base_of(offline(clone), JENKINS) == host.merged


def test_the_target_is_on_origin_unless_jenkins_cloned_a_fork(host):
    clone = host.check_out(host.head)
    clone.git("remote", "add", "upstream", clone.root.as_uri())  # Its `main` is old.
    assert base_of(clone, BUILDKITE) == host.fork
    clone.git("remote", "set-url", "origin", clone.root.as_uri())
    clone.git("remote", "set-url", "upstream", host.project.root.as_uri())
    assert base_of(clone, JENKINS | {"CHANGE_FORK": "someone"}) == host.fork


@pytest.mark.parametrize("revision", [None, "origin/main"])
def test_a_push_to_the_default_branch_is_its_own_base(host, revision):
    clone = host.check_out(host.merged)
    assert base_of(clone, {"CI": "true"}, revision) == host.merged
    for environ in (
        host.github("push", host.merged, "refs/heads/main", before=host.fork),
        {"GITLAB_CI": "true", "CI_COMMIT_BRANCH": "main", "CI_DEFAULT_BRANCH": "main"},
        {"BUILDKITE": "true", "BUILDKITE_PULL_REQUEST": "false"}
        | {"BUILDKITE_BRANCH": "main", "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main"},
        {"JENKINS_URL": "http://jenkins.invalid/", "BRANCH_NAME": "main", "BRANCH_IS_PRIMARY": "true"},
    ):
        assert base_of(offline(clone), environ, revision) == host.merged


def test_a_pull_request_from_a_forks_main_is_no_push_to_main(host):
    environ = BUILDKITE | {"BUILDKITE_BRANCH": "main", "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main"}
    assert base_of(host.check_out(host.head), environ) == host.fork


@pytest.mark.parametrize("depth", [None, 1])
@pytest.mark.parametrize(
    "revision", ["origin/main", "main", "refs/remotes/origin/main", "origin/HEAD", "origin/main~2", "HEAD~2"]
)
def test_a_revision_means_in_ci_what_it_means_in_a_fresh_clone(host, depth, revision):
    assert base_of(host.check_out(host.head, depth), BUILDKITE, revision) == host.fork


def test_a_hash_a_tag_and_the_jobs_own_branch_are_taken_as_given(host):
    assert base_of(host.check_out(host.head, depth=1), BUILDKITE, host.old) == host.old
    clone = host.check_out(host.head)
    clone.git("branch", "own", host.work)
    clone.git("tag", "v1", host.work)
    assert base_of(clone, BUILDKITE, "own") == base_of(offline(clone), BUILDKITE, "v1") == host.work


def test_a_shallow_clone_that_shows_a_wrong_merge_base_is_deepened(host):
    """A short side branch leads to `old`, and the long way to `fork` is cut off."""
    tip = host.head
    for _ in range(60):
        tip = host.commit("long", tip)
    clone = host.check_out(host.commit("both", tip, host.commit("side", host.old)), depth=3)
    clone.git("fetch", "-q", "--depth=4", "origin", "main")
    assert clone.git("merge-base", "origin/main", "HEAD") == host.old
    with pytest.raises(UsageError, match="too shallow"):
        base_of(clone, {})
    assert base_of(clone, BUILDKITE) == host.fork


@pytest.mark.parametrize(
    "url", ["https://bot:hunter2hunter2@git.invalid/a", "https://git.invalid/a?key=hunter2hunter2"]
)
def test_a_failed_fetch_does_not_show_the_remotes_address(host, url):
    clone = host.check_out(host.head)
    clone.git("config", "remote.origin.uploadpack", f"echo 'no access to {url}' >&2; false")
    with pytest.raises(UsageError, match="no access to") as raised:
        base_of(clone, BUILDKITE)
    assert "hunter2" not in str(raised.value)


def test_a_fetch_cannot_prompt_and_is_stopped_if_it_hangs(host, monkeypatch):
    clone, notes = host.check_out(host.head), host.project.root / "notes"
    script = f"echo $GIT_TERMINAL_PROMPT $$ > {notes}; exec sleep 600 #"
    clone.git("config", "remote.origin.uploadpack", script)
    monkeypatch.setattr("tfci.workspace.git_remote._REMOTE_SECONDS", 3)
    with pytest.raises(UsageError, match="no answer from 'origin'"):
        base_of(clone, BUILDKITE)
    prompt, pid = notes.read_text().split()
    assert prompt == "0"
    wait_for(lambda: not os.path.exists(f"/proc/{pid}/cwd"))
