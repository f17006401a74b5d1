"""The pipelines that `tfci init --ci --shards` writes, run on a stand-in for their hosts."""

import os

import pytest

from tfci.features.maintenance.pipeline_hosts import HOSTS

from support.ci_host import SOURCE, Host, Job
from support.github_runner import run_workflow
from support.other_runners import buildkite_job, gitlab_job
from support.shop import Shop, labels, result_of

SHARDS = (1, 2)


class Pipeline:
    """The latest attempts of the jobs for one event. A lost shard's machine dies before it uploads."""

    def __init__(self, host, ci, event, lost=()):
        self._host, self._ci, self._event, self._run = host, ci, event, None
        self.shards, self.merge, self.history = {}, None, None
        self.retry(SHARDS, lost)

    def retry(self, shards, lost=()):
        """Run some shards, and the jobs after them."""
        if self._ci == "github":
            self._on_github(shards, lost)
        else:
            self._on_another_host(shards, lost)

    def _on_github(self, shards, lost):
        again, lost = ([f"shard ({index})" for index in group] for group in (shards, lost))
        self._run = run_workflow(self._host, self._event, after=self._run, again=again, lost=lost)
        self.shards = {index: self._run.jobs[f"shard ({index})"] for index in SHARDS}
        self.merge, self.history = self._run.jobs["test"], self._run.jobs.get("history")

    def _on_another_host(self, shards, lost):
        run_job = {"gitlab": gitlab_job, "buildkite": buildkite_job}[self._ci]
        where, name = (self._host, self._event), "gate" if self._event.base else "main"
        for index in shards:
            self.shards[index] = Job(passed=False) if index in lost else run_job(*where, name, index=index)
        earlier = {name: list(self.shards.values())}
        self.merge = run_job(*where, "merge", earlier)
        if name == "main":
            self.history = run_job(*where, "history", earlier | {"merge": [self.merge]})

    @property
    def log(self):
        return "".join(job.log for job in (*self.shards.values(), self.merge, self.history) if job)


@pytest.mark.parametrize("ci", HOSTS)
def test_a_shard_that_is_lost_keeps_the_merge_red_until_it_has_run(project, ci):
    workspace = project.write("the app/tfci.toml", '[jobs.test]\nsteps = [{ run = "true" }]').parent
    project.write("tfci.toml", "output.index_html = false")  # The merge runs here, at the top.
    project.tfci("-C", workspace, "init", "--ci", ci, "--shards=2")
    project.replace(HOSTS[ci].path, 'INSTALL_TFCI_FROM: ""', f"INSTALL_TFCI_FROM: {SOURCE}")
    host = Host(project)

    pipeline = Pipeline(host, ci, host.merge(), lost=SHARDS)
    assert (pipeline.merge.passed, host.history) == (False, ""), pipeline.log

    # GitHub runs all failed jobs again, so the second is lost once more.
    pipeline.retry(SHARDS, lost=[2])
    assert (pipeline.shards[1].passed, pipeline.merge.passed) == (True, False), pipeline.log
    assert "2/2" in pipeline.merge.log

    pipeline.retry([2])
    assert (pipeline.merge.passed, pipeline.history.passed) == (True, True), pipeline.log
    assert result_of(pipeline.merge)["verdict"] == "passed"
    assert (pipeline.merge.artifact / "index.html").exists()
    assert host.history

    # The pass of its earlier attempt does not stand for it.
    pipeline.retry([1], lost=[1])
    assert not pipeline.merge.passed, pipeline.log


# Each host takes a minute. SHARDED_HOSTS=github,gitlab,buildkite runs all three.
@pytest.mark.docker
@pytest.mark.parametrize("ci", os.environ.get("SHARDED_HOSTS", "github").split(","))
def test_a_red_shard_its_retry_and_a_pull_request(project, ci):
    shop = Shop(project, ci, HOSTS[ci].path, "--shards=2")
    host = shop.host

    # A test flakes on main, which is never cleared.
    shop.flake_once()
    pipeline = Pipeline(host, ci, host.merge())
    (red,) = (index for index, job in pipeline.shards.items() if not job.passed)
    assert "clock is late" in pipeline.shards[red].log
    assert "//:clock" in pipeline.merge.log
    assert (pipeline.merge.passed, pipeline.history.passed) == (False, True), pipeline.log

    # The history has changed by the time of the retry, which must still get the same tests.
    before = host.history
    pipeline.retry([red])
    assert (pipeline.merge.passed, pipeline.history.passed) == (True, True), pipeline.log
    assert sorted(labels(pipeline.merge)) == ["//:cart", "//:clock", "//:price"]
    assert host.history != before

    # Each shard of a pull request starts from its own cache, and only one has a test to run.
    shop.ran()
    shop.set_test("cart", "true")
    before = host.history, set(host.cache.entries)
    pipeline = Pipeline(host, ci, host.propose())
    assert pipeline.merge.passed, pipeline.log
    assert (labels(pipeline.merge), shop.ran()) == (["//:cart"], ["cart"])
    assert len({job.restored for job in pipeline.shards.values()} - {""}) == 2
    assert "Analysing the base" not in pipeline.log
    assert (host.history, set(host.cache.entries)) == before
