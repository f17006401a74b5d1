"""Merging real shards, and taking the merged run further."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from tfci.events import Listener
from tfci.runs import shared

from support.shared_histories import new_remote
from support.suites import FAILS, PASSES, add_test

pytestmark = pytest.mark.docker
CASES = """cat >$XML_OUTPUT_FILE <<END
<testsuite name="S"><testcase name="good" classname="C"/><testcase name="off"><skipped/></testcase>
<testcase name="bad &amp; é" classname="C"><failure message="no">1 &lt; 2</failure></testcase></testsuite>
END
exit 1"""


def run_shards(project, folder, *args, count=2):
    """Return their exit codes. Each leaves its output folder in `folder`, as a pipeline's artifact."""
    codes = []
    for index in range(1, count + 1):
        codes.append(project.tfci("run", "test", f"--shard={index}/{count}", *args, code=None).code)
        shutil.copytree(project.root / "build_output", folder / project.result["id"])
    return codes


def outcome(project):
    """All that must be the same for a whole run and for its merged shards."""
    result, record = project.result, json.loads(project.read("build_output/tfci-record.json"))
    junit = ElementTree.parse(project.root / "build_output/junit.xml").getroot()
    for element in junit.iter():
        element.attrib.pop("time", None)
    targets = (*result["tests"], *result["build_failures"])
    return (
        [(one["label"], one["status"], one["error"], one["failed_cases"]) for one in targets],
        # The log of a test that passed stays on its machine.
        [project.read(f"build_output/{one['log']}") for one in targets if one["status"] == "failed"],
        [result[key] for key in ("verdict", "exit_code", "repeat", "rerun_targets", "rerun_mode", "dirty")],
        [record[key] for key in ("scope", "tree", "inputs", "invocation_key", "steps", "build_failures")],
        ElementTree.canonicalize(ElementTree.tostring(junit), strip_text=True),
    )


def test_the_merged_run_equals_the_whole_run(suite, tmp_path):
    suite.append(".bazelrc", "test --keep_going")
    suite.append("BUILD", 'genrule(name = "lib", outs = ["lib.txt"], cmd = "echo error: no lib; exit 1")')
    for name, script in {"a": PASSES, "cases": CASES, "red": FAILS}.items():
        add_test(suite, name, script)
    for name in ("needs_1", "needs_2", "needs_3"):
        add_test(suite, name, PASSES, data=[":lib"])
    suite.commit()
    suite.tfci("run", "test", code=1)
    whole = outcome(suite)
    run_shards(suite, tmp_path, count=3)
    suite.tfci("merge", tmp_path, code=1)
    assert suite.result["problems"] == []
    assert outcome(suite) == whole


def test_the_failures_of_a_merged_run_can_be_run_again_and_bisected(suite, tmp_path):
    add_test(suite, "a", PASSES)
    suite.commit()
    add_test(suite, "a", FAILS)
    culprit = suite.commit()
    suite.commit()
    assert run_shards(suite, tmp_path / "parts") == [3, 0]
    suite.tfci("run", "--failed", code=3)  # The green shard has closed nothing of the red one.
    suite.forget_runs()
    shutil.rmtree(suite.root / "build_output")
    suite.tfci("merge", tmp_path / "parts", code=3)
    archive = shutil.make_archive(tmp_path / "merged", "zip", suite.root / "build_output")
    suite.tfci("run", "--failed", code=3)
    assert suite.statuses == {"//:a": "failed"}
    found = suite.tfci(
        "bisect", "--failed", "--from", archive, "--good=HEAD~2", "--no-flaky", "--format=json"
    )
    assert found.json["culprit"] == culprit

    # Without the green shard, its tests must run too.
    [red] = (one for one in (tmp_path / "parts").iterdir() if list(one.glob("logs/*")))
    suite.tfci("merge", red, code=1)
    add_test(suite, "a", PASSES)
    suite.tfci("run", "--failed", "--from", "build_output")
    assert suite.statuses == {"//:fine": "passed", "//:a": "passed"}


def test_a_merged_matrix_has_its_missing_and_red_cells_run_again(suite, tmp_path):
    suite.append("tfci.toml", "[profiles.one]\n[profiles.two]")
    add_test(suite, "red", FAILS)
    suite.commit()
    run_shards(suite, tmp_path, "-p", "one")
    suite.forget_runs()
    shutil.rmtree(suite.root / "build_output")
    suite.tfci("merge", tmp_path, "--axis=one,two", code=1)
    add_test(suite, "red", PASSES)
    suite.tfci("matrix", "--failed")
    results = (json.loads(suite.read(f"build_output/{cell}/result.json")) for cell in ("one", "two"))
    assert [[test["label"] for test in one["tests"]] for one in results] == [
        ["//:red"],
        ["//:fine", "//:red"],
    ]


def test_a_pushed_merge_is_evidence_for_a_pull_request(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")  # A shard of a new commit waits.
    remote = str(new_remote(tmp_path / "remote"))
    suite.append("tfci.toml", f'[history]\nremote = "{remote}"')
    add_test(suite, "red", FAILS)
    suite.append(".bazelrc", "test --keep_going")
    base = suite.commit()
    run_shards(suite, tmp_path / "main", "--triage", "--base=HEAD")
    suite.tfci("merge", tmp_path / "main", code=3)
    assert suite.tfci("history", "--push", "build_output", "--format=json").json["pushed"] == [
        suite.result["id"]
    ]
    records = shared.read(suite.root, remote, Listener())
    assert sorted((one.kind, one.scope) for one in records) == [("run", "whole"), ("trial", "part")]
    assert suite.tfci("history", "--push", tmp_path / "main", "--format=json").json["pushed"] == []

    suite.forget_runs()
    shutil.rmtree(suite.root / "build_output")
    add_test(suite, "fine", "true")
    suite.commit()
    assert run_shards(suite, tmp_path / "change", "--triage", f"--base={base}") == [0, 0]
    assert not list(tmp_path.glob("change/*/triage/base-*"))
    suite.tfci("merge", tmp_path / "change")
    assert (suite.result["verdict"], suite.result["exit_code"]) == ("failed", 3)
    assert [test["verdict"] for test in suite.result["triage"]["tests"]] == ["already-failing"]
