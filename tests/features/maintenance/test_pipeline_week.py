"""The pipelines that `tfci init --ci` writes, run on a stand-in for their hosts with real Bazel."""

import pytest

from support.ci_host import HISTORY, SOURCE, Host
from support.github_runner import WORKFLOW, run_workflow
from support.other_runners import TOKEN, buildkite_job, gitlab_job
from support.project import Project
from support.shop import Shop, labels, result_of
from support.suites import IMAGE

pytestmark = pytest.mark.docker


def verdicts(job):
    return {test["label"]: test["verdict"] for test in result_of(job)["triage"]["tests"]}


def built_the_base(job):
    return any(job.artifact.glob("triage/base-*"))


def test_a_week_on_github(project):
    shop = Shop(project, "github", WORKFLOW)
    host = shop.host

    def run(event, verdict):
        done = run_workflow(host, event)
        assert done.outputs.get("steps.tfci.outputs.verdict") == verdict, done.log
        assert done.passed == (verdict != "not-cleared"), done.log
        return done, done.jobs["test"]

    def merge(verdict):
        before = host.history
        done, job = run(host.merge(), verdict)
        assert done.jobs["history"].passed, done.log
        assert host.history != before
        return job

    def propose(verdict, **options):
        before = host.history, set(host.cache.entries)
        done, job = run(host.propose(**options), verdict)
        assert (host.history, set(host.cache.entries)) == before
        return done, job

    # The first merge finds no cache and no history, and leaves both.
    job = merge("passed")
    assert (job.restored, shop.ran()) == ("", ["cart", "clock", "library", "price"])
    assert len(host.cache.entries) == 1
    assert not any(job.artifact.rglob("cas"))
    host.cache.quota = host.cache.size * 3

    # A pull request from a fork starts warm, and runs only its own test.
    shop.set_test("cart", "true")
    done, job = propose("passed", from_fork=True)
    assert (shop.ran(), list(done.jobs)) == (["cart"], ["test"])
    assert labels(job) == ["//:cart"]

    # A break is red.
    shop.set_test("cart", "echo the cart is empty; exit 1")
    _, job = propose("not-cleared")
    assert verdicts(job) == {"//:cart": "new"}
    assert "::error" in job.log

    # A test flakes on main, which is never cleared. Then a merge breaks another for good.
    shop.affect_every_test()
    shop.flake_once()
    merge("not-cleared")
    shop.set_test("price", "echo the price is wrong; exit 1")
    merge("not-cleared")
    assert "library" not in shop.ran()

    # An innocent pull request meets both, and is cleared by what main knows.
    shop.affect_every_test()
    shop.flake_once()
    _, job = propose("cleared")
    assert verdicts(job) == {"//:price": "already-failing", "//:clock": "flaky"}
    assert not built_the_base(job), job.log
    assert "::error" not in job.log

    # The flaky test now always fails, in the very same way.
    shop.set_test("clock", "echo clock is late; exit 1")
    _, job = propose("not-cleared")
    assert verdicts(job)["//:clock"] == "new"

    # A fork rewrites the workflow to push its own results, and breaks a test.
    project.replace(WORKFLOW, "'push' }}\n    runs-on", "'pull_request' }}\n    runs-on")
    shop.set_test("cart", "echo the cart is empty; exit 1")
    done, _ = propose("not-cleared", from_fork=True)
    assert "token may only read" in done.jobs["history"].log
    assert not done.jobs["history"].passed

    # Another workflow fills the quota, and the history is lost. The merge queue does the work itself.
    host.cache.save(
        "refs/heads/main", "other", project.write(project.home / "big/file", b"0" * host.cache.quota).parent
    )
    host.repository.git("update-ref", "-d", HISTORY)
    shop.ran()
    shop.affect_every_test()
    _, job = propose("cleared", queued=True)
    assert (job.restored, verdicts(job)) == ("", {"//:price": "already-failing"})
    assert "library" in shop.ran()
    assert built_the_base(job)


def test_a_workspace_in_a_subfolder_starts_warm_in_a_new_container(project):
    workspace = Project(project.root / "the app", project.home)
    workspace.copy_example("plain")
    (workspace.root / "tfci.toml").unlink()
    workspace.tfci("init", "--image", IMAGE, "--ci=github")
    project.replace(WORKFLOW, 'INSTALL_TFCI_FROM: ""', f"INSTALL_TFCI_FROM: {SOURCE}")
    host = Host(project)
    done = run_workflow(host, host.merge())
    assert [job.passed for job in done.jobs.values()] == [True, True], done.log

    workspace.append("usage_test.sh", "# A note")
    workspace.append("BUILD", "# A note")
    done = run_workflow(host, host.propose())
    assert done.passed, done.log
    assert labels(done.jobs["test"]) == ["//:usage_test"]
    assert "disk cache hit" in done.log
    assert "Analysing the base" not in done.log


@pytest.mark.parametrize(
    ("ci", "pipeline", "run_job"),
    [("gitlab", ".gitlab-ci.yml", gitlab_job), ("buildkite", ".buildkite/pipeline.yml", buildkite_job)],
    ids=["gitlab", "buildkite"],
)
def test_a_merge_and_a_pull_request_on_another_host(project, ci, pipeline, run_job):
    shop = Shop(project, ci, pipeline)
    host = shop.host
    # Buildkite's plugin saves no cache after a failure, so only GitLab's main is red.
    is_red = ci == "gitlab"
    if is_red:
        shop.set_test("price", "echo the price is wrong; exit 1")
    event = host.merge()
    main = run_job(host, event, "main")
    assert (main.passed, shop.ran().count("library")) == (not is_red, 1), main.log
    history = run_job(host, event, "history", {"main": [main]})
    assert history.passed, history.log
    assert host.history
    assert TOKEN not in history.log

    shop.ran()
    shop.affect_every_test()
    gate = run_job(host, host.propose(), "gate")
    assert gate.passed, gate.log
    assert set(shop.ran()) == {"cart", "clock", "price"}
    assert not built_the_base(gate), gate.log
    # The restored cache lies in the checkout, and is no part of the change.
    assert "1 file differs" in gate.log
