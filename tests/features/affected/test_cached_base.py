"""Main's run leaves its analysis in cache.dir, and a pull request on another runner uses it."""

import shutil
from contextlib import contextmanager

import pytest

from tfci.events import Listener
from tfci.execution.changed_files import ChangedFiles
from tfci.execution.step_queries import BazelSetup, StepQueries
from tfci.features.affected import stored
from tfci.features.affected.comparison import Base, TargetFacts
from tfci.jobs.planning import make_plan
from tfci.request import NamedJob, Request
from tfci.workspace.cache_folder import CacheFolder

from support.oracle import LOAD, affected, labels, make_base, new_workspace
from support.project import Project

BUILD = """\
joined(name = "made", text = "one")
check_test(name = "uses_rule", data = [":made"])
check_test(name = "apart", data = glob(["*.txt"]))
check_test(name = "outside", data = ["@outside//:file"])
check_test(name = "red", script = "exit 1")
"""
WORKSPACE = 'load("//:outside.bzl", "outside")\noutside(name = "outside")'
OUTSIDE = """
def _outside(ctx):
    ctx.file("BUILD", 'exports_files(["file"])')
    ctx.file("file", ctx.execute(["cat", "/outside/file"]).stdout)

outside = repository_rule(_outside)
"""
CACHED, ANALYSED = "is in cache.dir", "Analysing the base"


@pytest.fixture(scope="module")
def main(tmp_path_factory):
    with new_workspace(tmp_path_factory.mktemp("main")) as project:
        outside = project.write(project.home / "outside/file", "then").parent
        project.replace("tfci.toml", '"--network=none"', f'"--network=none", "-v={outside}:/outside"')
        project.append("tfci.toml", '[cache]\ndir = ".tfci-cache"')
        project.append(".bazelrc", "common --repository_disable_download")
        for name, text in {"BUILD": LOAD + BUILD, "WORKSPACE": WORKSPACE, "outside.bzl": OUTSIDE}.items():
            project.write(name, text)
        project.write("a.txt", "1")
        project.commit()
        project.tfci("run", "test", code=3, env={"CI": "true"})
        assert (project.root / "bazel-bin/made.out").exists()
        yield project


@contextmanager
def pull_request(main, folder):
    with Project.new(folder, "elsewhere") as runner:
        runner.git("fetch", "-q", "--depth=1", main.root)
        runner.git("reset", "-q", "--hard", "FETCH_HEAD")
        runner.git("tag", "base")
        shutil.copytree(main.root / ".tfci-cache", runner.root / ".tfci-cache", copy_function=shutil.copy)
        runner.replace("rules.bzl", "(echo {};", "(echo  {};")
        runner.commit()
        yield runner


def select(runner):
    for kept in runner.home.glob("cache/tfci/checkouts/*/affected"):
        shutil.rmtree(kept)
    return runner.tfci("affected", "test", "--base=base", "--format=json")


@pytest.mark.docker
def test_the_selection_is_the_same_and_needs_no_second_server(main, tmp_path):
    with pull_request(main, tmp_path) as runner:
        cached = select(runner)
        assert CACHED in cached.err
        assert not list(runner.home.glob("cache/tfci/checkouts/*/bisect"))
        assert labels(cached.json) == {"//:uses_rule"}
        assert cached.json["reason"].startswith("1 file differs")

        # With the old analysis, //:outside would seem to be affected.
        main.write(main.home / "outside/file", "now")
        runner.tfci("bazel", "sync", "--only=outside")
        fresh = select(runner)
        assert ANALYSED in fresh.err
        assert fresh.json == cached.json


@pytest.mark.docker
def test_another_jobs_analysis_does_not_stand_for_this_ones(tmp_path):
    with new_workspace(tmp_path) as project:
        project.append("tfci.toml", '[cache]\ndir = ".tfci-cache"')
        for job in ("some", "all"):
            project.job(job, f'{{ bazel = ["test", "--config={job}", "//..."] }}')
        project.append(".bazelrc", "test:all --test_output=errors\ntest:some --test_output=errors")
        project.append(".bazelrc", "test:some --test_tag_filters=-off")
        project.write("BUILD", LOAD + 'check_test(name = "on")\ncheck_test(name = "off", tags = ["off"])')
        make_base(project)
        project.replace(".bazelrc", "test:some --test_tag_filters=-off", "")
        assert labels(affected(project, job="all")) == set()
        assert labels(affected(project, job="some")) == {"//:off"}


def test_it_is_found_only_with_the_same_job_commit_flags_targets_image_bazel_and_variables(
    project, monkeypatch
):
    project.append("tfci.toml", 'cache.dir = ".tfci-cache"')
    project.job("test", '{ bazel = ["test", "--test_env=MODE", "//..."] }')
    project.job("twin", '{ bazel = ["test", "--test_env=MODE", "//..."] }')
    project.commit()
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)

    def name_with(*words, job="test", base="a", image="", bazel="7", sets=(), **environ):
        config = project.compose("", *sets, **environ)
        plan = make_plan(config, Request(NamedJob(job), words))
        here = StepQueries(config, plan.steps[0], plan.options, project.home)
        here.setup = BazelSetup(image, bazel, [])
        change = ChangedFiles(project.root, base, {}, frozenset())
        return Base(here, plan, 0, change, Listener())._shared_file().name

    others = [
        name_with(base="b"),
        name_with(job="twin"),
        name_with(sets=["bazel.retries=2"]),
        name_with("--copt=-O2"),
        name_with("--test_tag_filters=-slow"),
        name_with("@other//..."),
        name_with(image="image"),
        name_with(bazel="8"),
        name_with(sets=["bazel.startup_args=--digest_function=blake3"]),
        name_with(MODE="strict"),
        name_with(ImageVersion="2"),
    ]
    assert len({name_with(), *others}) == 1 + len(others)
    assert name_with(sets=["cache.dir=other", "output.dir=out"], HOME="/home/other") == name_with()


@pytest.mark.parametrize("length", [0, 5, 20, -1])
def test_a_damaged_analysis_is_not_used(tmp_path, length):
    file = stored.shared_path_for(CacheFolder(tmp_path), "key")
    stored.save_shared(file, {"hidden_rc_files": []})
    assert stored.load(file, TargetFacts) == TargetFacts([])
    file.write_bytes(file.read_bytes()[:length])
    assert stored.load(file, TargetFacts) is None


def test_only_a_whole_clean_run_of_a_branch_analyses_and_its_verdict_stays(project):
    project.append("tfci.toml", 'cache.dir = ".tfci-cache"')
    project.job("test", '{ bazel = ["test", "//..."] }')
    project.commit()
    project.fake("bazel", 'case " $* " in *" test "*) ;; *) echo "ERROR: no luck"; exit 37 ;; esac')

    def tries(*args, **env):
        return "no analysis of this commit" in project.tfci("run", "test", *args, env=env).err

    assert tries(CI="true")
    assert project.result["verdict"] == "passed"
    assert not tries()
    assert not tries(CI="true", GITHUB_REF="refs/pull/1/merge")
    assert not tries(CI="true", BUILDKITE_PULL_REQUEST="7")
    assert not tries("--only=//:a", CI="true")
    project.write("edit.py", "1")
    assert not tries(CI="true")
