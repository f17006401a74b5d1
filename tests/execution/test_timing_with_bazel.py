"""Sleeps are the oracle. A busy machine can only lengthen them, so no test sets an upper limit on a time."""

import gzip
import json

import pytest

from tfci.bazel import trace

from support.browser import opened
from support.leaks import TOKEN, leaks
from support.oracle import new_workspace
from support.suites import SH_TEST, add_test

pytestmark = pytest.mark.docker
REPOSITORY = """
def _slow(ctx):
    # Bazel cuts a command that is so long.
    ctx.execute(["sh", "-c", "sleep 1 # " + ctx.os.environ.get("DEPLOY_TOKEN", "") * 30])
    ctx.file("BUILD", "exports_files(['file'])")
    ctx.file("file", "")

slow = repository_rule(_slow)
"""
BUILD = """
load(":naps.bzl", "sh_test")
genrule(name = "first", srcs = ["@slow//:file"], outs = ["1"], cmd = "sleep 1; echo >$@")
genrule(name = "second", srcs = ["1"], outs = ["2"], cmd = "sleep 3; echo >$@")
"""


@pytest.fixture(scope="module", params=["latest", "bazel9"])
def cold(request, tmp_path_factory):
    """A project after its first run, in which a fetch, two actions and a test follow one another."""
    module = 'slow = use_repo_rule("//:naps.bzl", "slow")\nslow(name = "slow")\n'
    with new_workspace(tmp_path_factory.mktemp("naps"), request.param, module) as project:
        if request.param == "latest":
            project.write("WORKSPACE", 'load("//:naps.bzl", "slow")\nslow(name = "slow")\n')
        project.write("naps.bzl", SH_TEST + REPOSITORY)
        project.write("BUILD", BUILD)
        project.append(".bazelrc", f"common --repo_env=DEPLOY_TOKEN={TOKEN}\ntest --test_timeout=60")
        add_test(project, "last", "sleep 0.5", data=["2"])
        project.git("tag", "base", project.commit("naps"))
        project.tfci("run", "test", env={"DEPLOY_TOKEN": TOKEN})
        project.first = project.result
        project.first_output = project.home / "first"
        (project.root / "build_output").rename(project.first_output)
        yield project


@pytest.fixture
def naps(cold):
    yield cold
    cold.git("reset", "-q", "--hard", "base")
    cold.git("clean", "-fdq")


def phases_of(result):
    phases = result["timing"]["phases"]
    own = [phase["seconds"] for phase in phases if phase["name"] != "triage"]
    assert sum(own) == pytest.approx(result["seconds"], abs=0.02)
    return {phase["name"]: phase["seconds"] for phase in phases}


def test_a_chain_of_sleeps_is_the_critical_path(cold):
    timing, phases = cold.first["timing"], phases_of(cold.first)
    path = [step for step in timing["critical_path"] if step["action"].startswith(("Executing", "Testing"))]
    assert [step["label"] for step in path] == ["//:first", "//:second", "//:last"]
    assert all(step["seconds"] >= slept for step, slept in zip(path, (1, 3, 0.5), strict=True))
    assert timing["slowest_actions"][0]["label"] == "//:second"
    assert timing["near_timeout"] == []
    names = ["start the container", "launch", "fetching", "loading and analysis", "execution"]
    assert list(phases)[:5] == names
    assert phases["fetching"] >= 0.5
    assert phases["execution"] >= 4.4


def test_the_trace_is_masked_and_shows_one_action_running_alone(cold):
    path = cold.first_output / cold.first["timing"]["traces"][0]
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    assert "local: sh" in [event["name"] for event in events if event.get("dur", 0) >= 1e6]
    assert leaks(cold.first_output) == []
    found = trace.read(path, cold.first["seconds"])
    end = found.slowest_actions[0].end
    running = found.running.means()[int((end - 2) / found.width) : int((end - 0.5) / found.width)]
    assert running == pytest.approx([1] * len(running), abs=0.01)


def test_the_page_draws_the_timeline_and_fits_a_phone(cold):
    with opened(cold.first_output / "index.html", viewport={"width": 360, "height": 700}) as page:
        assert "Executing genrule //:second" in page.inner_text("#slowest-actions")
        assert page.locator(".timeline path.idle").last.bounding_box()["width"] > 20
        assert page.locator("#traces a").last.get_attribute("href") == "./tfci-trace.json.gz"
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_run_that_executes_nothing_has_only_its_phases(naps):
    naps.tfci("run", "test")
    assert "loading and analysis" in phases_of(naps.result)
    assert naps.result["timing"]["critical_path"] == naps.result["timing"]["traces"] == []


def test_an_action_that_failed_is_among_the_slowest(naps):
    naps.write("p/BUILD", 'genrule(name = "bad", outs = ["o"], cmd = "sleep .3; exit 1")')
    naps.tfci("run", "test", code=1)
    assert "//p:bad" in [one["label"] for one in naps.result["timing"]["slowest_actions"]]


def test_an_earlier_commands_trace_is_not_taken(naps):
    naps.tfci("run", "test", "--", "--nogenerate_json_trace_profile")
    assert "launch" not in phases_of(naps.result)


def test_a_wait_for_a_core_is_no_part_of_an_action_and_an_own_profile_is_read(naps):
    naps.write(
        "p/BUILD",
        '[genrule(name = n, outs = [n + ".o"], cmd = "sleep .7; echo >$@") for n in ["a", "b", "c"]]',
    )
    naps.tfci("run", "test", "--", "--jobs=8", "--local_resources=cpu=1", "--profile=own.json")
    timing = naps.result["timing"]
    assert sorted(one["label"] for one in timing["slowest_actions"] if "genrule" in one["action"]) == [
        "//p:a",
        "//p:b",
        "//p:c",
    ]
    # They ran in turn, so with their waits they would add up to twice the whole.
    slept = sum(one["seconds"] for one in timing["slowest_actions"] if "genrule" in one["action"])
    assert 2.1 <= slept <= 1.4 * phases_of(naps.result)["execution"]


def test_a_shard_is_set_against_the_timeout_in_force(naps):
    add_test(
        naps,
        "close",
        'touch "$TEST_SHARD_STATUS_FILE"; [ $TEST_SHARD_INDEX = 0 ] || sleep 3.6',
        shard_count=2,
    )
    for is_cached in (False, True):
        naps.tfci("run", "test", "--only=//:close", "--", "--test_timeout=5")
        found = [
            (one["label"], one["shard"], one["timeout"]) for one in naps.result["timing"]["near_timeout"]
        ]
        assert found == ([] if is_cached else [("//:close", 2, 5)])


@pytest.mark.parametrize("cold", ["latest"], indirect=True)
def test_the_selection_the_split_and_the_triage_are_phases(naps):
    add_test(naps, "broken", "exit 1")
    naps.commit("break it")
    done = naps.tfci(
        "run", "test", "--affected", "--triage", "--base=base", "--shard=1/1", "--format=json", code=3
    )
    names = list(phases_of(naps.result))
    assert (names[0], names[-1]) == ("selection", "triage")
    assert names.index("shard split") < names.index("execution")
    assert done.json["timing"] == naps.result["timing"]
    naps.tfci("triage", "--base=base", code=1)
    later = naps.result["timing"]
    assert [phase["name"] for phase in later["phases"]] == names
    assert later != done.json["timing"]
    assert json.loads(naps.state(f"**/{done.json['id']}/result.json").read_text())["timing"] == later
    assert naps.read("build_output/index.html").count("<td>triage</td>") == 1
    assert json.loads(next(naps.root.glob("build_output/triage/*/result.json")).read_text())["timing"] is None
