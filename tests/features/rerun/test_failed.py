"""`--failed` with real Bazel: it may refuse, but it never passes falsely."""

import json
import shutil

import pytest

from support.browser import opened
from support.project import NO_SQLITE
from support.suites import FAILS, PASSES, add_test

pytestmark = pytest.mark.docker
NEEDS_FLAG = f'[ -z "$STRICT" ] || {{ {FAILS}; }}'


@pytest.fixture
def red(suite):
    for name in "ab":
        add_test(suite, name, FAILS)
    suite.commit("two failures")
    suite.tfci("run", "test", code=3)
    return suite


def failed(project, *args, code):
    project.tfci("run", "--failed", *args, code=code)
    return project.statuses


def test_an_unrelated_pass_hides_nothing_and_loses_no_log(red):
    red.tfci("run", "any", "//:fine")
    assert "it broke" in red.read(f"{red.history()[1]['output']}/logs/a.log")
    assert failed(red, code=3) == {"//:a": "failed", "//:b": "failed"}


def test_only_a_pass_in_the_same_way_takes_a_failure_off_the_list(red):
    add_test(red, "a", PASSES)
    add_test(red, "b", f'[ -n "$LENIENT" ] || {{ {FAILS}; }}')
    red.tfci("run", "any", "//:a")
    red.tfci("run", "any", "//:b", "--", "--test_env=LENIENT=1")
    assert failed(red, code=3) == {"//:b": "failed"}
    add_test(red, "b", PASSES)
    red.commit("a fix")
    assert "The commit has changed" in red.tfci("run", "--failed").err
    assert "nothing to run again" in red.tfci("run", "--failed").err


def test_a_narrowed_red_run_does_not_hide_the_jobs_other_failures(red):
    red.tfci("run", "test", "--only=//:a", code=3)
    add_test(red, "a", PASSES)
    assert failed(red, code=3) == {"//:a": "passed", "//:b": "failed"}


def test_a_pass_on_another_branch_clears_nothing_here(red):
    red.git("checkout", "-q", "clean")
    red.tfci("run", "test")
    red.git("checkout", "-q", "main")
    assert list(failed(red, code=3)) == ["//:a", "//:b"]


def test_an_earlier_red_run_is_mentioned_and_is_next_once_the_latest_has_passed(red):
    first = red.result["id"]
    add_test(red, "c", FAILS)
    red.tfci("run", "any", "//:c", code=3)
    assert red.plan("--failed", "--from", first)[-1]["argv"][-3:] == ["--", "//:a", "//:b"]
    add_test(red, "c", PASSES)
    assert f"--failed --from {first}" in red.tfci("run", "--failed").err
    assert red.statuses == {"//:c": "passed"}
    assert list(failed(red, code=3)) == ["//:a", "//:b"]


def test_a_target_that_a_stopped_build_never_reached_is_built_too(suite):
    suite.append("BUILD", 'genrule(name = "first", outs = ["1"], cmd = "false")')
    suite.append("BUILD", 'genrule(name = "second", outs = ["2"], cmd = "sleep 3; exit 1")')
    suite.tfci("run", "test", code=1)
    suite.replace("BUILD", '"false"', '"touch $@"')
    suite.tfci("run", "--failed", code=1)


def test_a_pass_without_a_flag_that_an_rc_file_has_lost_closes_nothing(suite):
    add_test(suite, "a", NEEDS_FLAG)
    rc = suite.write(".bazelrc", "test --test_env=STRICT=1")
    suite.tfci("run", "test", code=3)
    assert "rc files have changed" not in suite.tfci("run", "--failed", code=3).err
    rc.unlink()
    assert "rc files have changed" in suite.tfci("run", "--failed", code=1).err
    assert "It flaked in 0 of" in suite.tfci("history", "//:a").out
    suite.write(".bazelrc", "test --test_env=STRICT=1")
    assert failed(suite, code=3) == {"//:a": "failed"}


def test_a_flag_beside_a_secret_is_never_dropped(suite):
    add_test(suite, "a", NEEDS_FLAG)
    override = "--set=bazel.args+=--test_env=STRICT=1 --remote_header=k=hunter2"
    suite.tfci("run", "test", override, code=3)
    err = suite.tfci("run", "--failed", code=2).err
    assert "--set 'bazel.args+=--test_env=STRICT=1 --remote_header=k=***'" in err
    assert failed(suite, override, code=3) == {"//:a": "failed"}
    files = (path for path in (suite.home / "state").rglob("*") if path.is_file())
    assert not any(b"hunter2" in path.read_bytes() for path in files)


def test_a_variable_that_has_changed_since_does_not_change_the_run(suite):
    add_test(suite, "a", NEEDS_FLAG)
    suite.write(".tfci/strict.toml", 'bazel.args = ["--test_env=STRICT=${env.LEVEL:-}"]')
    suite.tfci("run", "test", "-p", "strict", env={"LEVEL": "1"}, code=3)
    assert "bazel.args was '--test_env=STRICT=1'" in suite.tfci("run", "--failed", code=2).err
    err = suite.tfci("run", "--failed", env={"LEVEL": "1", "TFCI_BAZEL_COMMON_ARGS": ""}, code=3).err
    assert "TFCI_BAZEL_COMMON_ARGS is not applied" in err
    suite.replace("tfci.toml", '"--test_output=errors", ', "")
    err = suite.tfci("run", "--failed", env={"LEVEL": "1"}, code=2).err
    assert "The steps of the job 'test' have changed" in err


def test_it_finds_a_run_whose_profile_moved_the_output_and_the_history(suite):
    suite.tfci("run", "test")
    add_test(suite, "a", FAILS)
    suite.write(".tfci/away.toml", 'output.dir = "build_output/away"\nhistory.dir = "build_output/kept"')
    assert "Again    tfci run --failed\n" in suite.tfci("run", "test", "-p", "away", code=3).out
    suite.tfci("run", "any", "//:fine")
    suite.tfci("run", "--failed", code=3)
    assert json.loads(suite.read("build_output/away/result.json"))["only"] == ["//:a"]


def test_the_tests_that_a_failed_download_kept_from_running_run_too(suite):
    add_test(suite, "a", PASSES, data=["@absent//:file"])
    add_test(suite, "b", FAILS)
    suite.append(
        "BUILD", 'constraint_setting(name = "s")\nconstraint_value(name = "v", constraint_setting = "s")'
    )
    add_test(suite, "incompatible", FAILS, target_compatible_with=[":v"])
    suite.tfci("run", "test", code=1)
    suite.replace("BUILD", "'@absent//:file'", "")
    assert failed(suite, code=3)["//:b"] == "failed"
    assert failed(suite, code=3) == {"//:b": "failed"}


def test_a_later_test_step_that_never_ran_runs_whole(suite):
    for name in "abc":
        add_test(suite, name, FAILS)
    steps = (f'{{ bazel = ["test", "//:fine", "//:{name}"] }}' for name in "abc")
    suite.job("three", *steps)
    add_test(suite, "a", PASSES)
    suite.tfci("run", "three", code=3)
    add_test(suite, "b", PASSES)
    suite.tfci("run", "--failed", code=3)
    assert [test["label"] for test in suite.result["tests"]] == ["//:b", "//:c", "//:fine"]
    assert failed(suite, code=3) == {"//:c": "failed"}


def test_without_a_history_the_output_folder_serves_or_it_refuses(red):
    history = red.state("history")
    shutil.rmtree(history)
    history.write_text("in the way")
    assert list(failed(red, code=3)) == ["//:a", "//:b"]
    assert "The history is not up to date" in red.tfci("run", "any", "//:fine").err
    assert "Run it whole: tfci run test" in red.tfci("run", "--failed", code=2).err
    history.unlink()


def test_a_tests_history_is_in_the_terminal_and_beside_its_failure(suite):
    add_test(suite, "a", f"{PASSES} # {suite.root}")
    passing = suite.commit("it passes")
    for _ in range(2):
        suite.tfci("run", "test")
    add_test(suite, "a", FAILS)
    suite.tfci("run", "test", code=3)
    runs = suite.tfci("history", "//:a", "--format=json").json["runs"]
    assert [(run["status"], run["cached"], run["dirty"]) for run in runs] == [
        ("failed", False, True),
        ("passed", True, False),
        ("passed", False, False),
    ]
    out = suite.tfci("history", ":a").out
    assert all(part in out for part in ("✓✓✗", f"last passed at {passing[:12]},", "0 of 2 uncached runs"))
    with opened(suite.root / "build_output/index.html") as page:
        marks = [mark.get_attribute("class") for mark in page.locator(".failure .strip i").all()]
        assert marks == ["passed", "passed cached", "failed"]
    assert "  | it broke" in suite.tfci("history", runs[0]["id"]).out


def test_a_matrix_shows_where_a_test_fails_and_reruns_only_that(suite):
    add_test(suite, "a", f'[ "$PYTHON" != 3.12 ] || {{ {FAILS}; }}')
    suite.replace("tfci.toml", '"//..."', '"--test_env=PYTHON=${python.version}", "//..."')
    suite.append("tfci.toml", "[profiles.one]\n[profiles.two]")
    out = suite.tfci("matrix", "test", "--axis=py311,py312", "--axis=one,two", code=3).out
    assert "//:a  fails only with py312" in out
    assert "  cause  //:a: it broke\n  repeat tfci run test -p py312,two " in out
    cells = {"py311-one": "passed", "py311-two": "passed", "py312-one": "failed", "py312-two": "failed"}
    assert suite.result["failing_tests"] == [{"label": "//:a", "cells": cells}]
    assert {cell["name"]: cell["verdict"] for cell in suite.result["cells"]} == cells
    with opened(suite.root / "build_output/index.html") as page:
        assert page.locator("#failing .status").all_inner_texts() == list(cells.values())
        link = page.locator("#grid a").last.get_attribute("href")
        assert "it broke" in suite.read(f"build_output/{link}")
    for command in (["run", "--failed"], ["triage"]):
        assert "py312,two: " in suite.tfci(*command, code=2).err

    add_test(suite, "a", PASSES)
    assert suite.tfci("matrix", "--failed").out.count("### ") == 2
    assert [cell["verdict"] for cell in suite.result["cells"]] == ["passed"] * 4
    assert json.loads(suite.read("build_output/py312-one/result.json"))["only"] == ["//:a"]
    assert "nothing to run again" in suite.tfci("matrix", "--failed").err


def test_a_cells_output_folder_chooses_that_cell(suite):
    add_test(suite, "a", f'[ "$PYTHON" = 3.13 ] || {{ {FAILS}; }}')
    suite.replace("tfci.toml", '"//..."', '"--test_env=PYTHON=${python.version}", "//..."')
    suite.tfci("matrix", "test", "--axis=py311,py312,py313", code=3)

    def rerun(cell, code):
        flags = ("--set", f"output.dir=build_output/{cell}", "--format=json")
        result = suite.tfci("run", "--failed", *flags, code=code).json
        return result["profiles"], result["only"]

    assert rerun("py313", 0) == ([], [])
    assert rerun("py312", 3) == rerun("py312", 3) == (["py312"], ["//:a"])
    add_test(suite, "a", PASSES)
    assert rerun("py311", 0) == (["py311"], ["//:a"])
    assert rerun("py311", 0) == ([], [])


def test_without_sqlite_every_open_failure_is_still_run(red, monkeypatch):
    monkeypatch.setattr(red, "launcher", red.launcher)
    red.inject(NO_SQLITE)
    add_test(red, "c", FAILS)
    red.tfci("run", "any", "//:c", code=3)
    for name in "ac":
        add_test(red, name, PASSES)
    red.tfci("run", "any", "//:a")
    assert failed(red, code=0) == {"//:c": "passed"}
    assert failed(red, code=3) == {"//:b": "failed"}


def test_two_narrowed_red_runs_both_count(suite):
    suite.tfci("run", "test")
    for name in "ab":
        add_test(suite, name, FAILS)
    suite.tfci("run", "test", "--only=//:a", code=3)
    suite.tfci("run", "test", "--only=//:mistyped", code=1)
    suite.tfci("run", "test", "--only=//:b", code=3)
    assert list(failed(suite, code=3)) == ["//:a", "//:b"]


def test_a_pass_on_a_branch_does_not_close_a_failure_of_main(red):
    red.git("checkout", "-q", "-b", "mended")
    for name in "ab":
        add_test(red, name, PASSES)
    red.commit("a fix")
    red.tfci("run", "test")
    red.git("checkout", "-q", "main")
    red.commit("something else")
    assert list(failed(red, code=3)) == ["//:a", "//:b"]


def test_a_rerun_does_not_stand_for_a_run_that_was_refused(red):
    red.tfci("run", "test", "-p", "no_such_profile", code=2)
    assert list(failed(red, code=3)) == ["//:a", "//:b"]
    for name in "ab":
        add_test(red, name, PASSES)
    assert "The tests passed, but the latest run was refused" in red.tfci("run", "--failed", code=1).text
    red.tfci("run", "--failed", code=2)
    red.tfci("run", "test")
    assert "nothing to run again" in red.tfci("run", "--failed").err


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_look_at_whether_main_is_green_closes_nothing(suite, is_committed):
    add_test(suite, "a", PASSES)
    suite.commit("on main")
    add_test(suite, "a", FAILS)
    if is_committed:
        suite.commit("the change")
    suite.tfci("run", "test", code=3)
    away, back = ("checkout -q HEAD~", "checkout -q main") if is_committed else ("stash -q", "stash pop -q")
    suite.git(*away.split())
    suite.tfci("run", "test")
    suite.git(*back.split())
    add_test(suite, "a", f"echo a vain try; {FAILS}")
    assert failed(suite, code=3) == {"//:a": "failed"}


def test_a_red_artifact_closes_none_of_this_checkouts_failures(red, tmp_path):
    theirs = shutil.copytree(red.root / "build_output", tmp_path / "theirs")
    for path in (theirs / "result.json", theirs / "tfci-record.json"):
        text = path.read_text().replace(red.result["id"], "0123abcd")
        path.write_text(text.replace('"tests":["//:a","//:b"]', '"tests":["//:b"]'))
    shutil.copytree(theirs, red.root / "build_output", dirs_exist_ok=True)
    add_test(red, "b", PASSES)
    assert failed(red, code=3) == {"//:a": "failed", "//:b": "passed"}
