"""`tfci triage` with real Bazel."""

import json

import pytest

from support.browser import opened
from support.project import Project
from support.suites import (
    FAILS,
    PASSES,
    add_test,
    bazel_calls,
    counting,
    flaky,
    triage,
    trials,
)

pytestmark = pytest.mark.docker


def test_a_red_base_a_flaky_test_and_a_change_that_breaks_a_test_and_a_case(tmp_path):
    with Project.new(tmp_path) as project:
        project.copy_example("plain")
        add_test(project, "flaky", flaky(every=4))
        project.replace("calendar_test.cc", "IsLeapYear(1900)", "IsLeapYear(1904)")
        project.replace("usage_test.sh", "days YEAR", "days DATE")
        base = project.commit("a red base")
        project.replace("calendar.cc", "% 400", "% 300")
        project.commit("the change")
        project.tfci("run", "test", code=3, env={"CI": "true"})
        before = (project.result | {"timing": None}, project.git("status", "--porcelain"))

        files = {name: str(project.home / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
        done = triage(project, "--base=HEAD~", code=1, env={"GITHUB_ACTIONS": "true", **files})
        assert done.json["base"] == base
        assert done.verdicts == {
            "//:calendar_test": "new",
            "//:days_test": "new",
            "//:usage_test": "already-failing",
            "//:flaky": "flaky",
        }
        assert done.evidence["//:days_test"].startswith("fails 3 of 3 here, passes ")
        assert done.evidence["//:flaky"] == "fails 3 of 12 here, fails 3 of 12 at the base"
        assert "fails only here" in done.evidence["//:calendar_test"]
        assert trials(done) == ["here", "at the base", "here again"]
        assert "remove container" not in done.err
        assert project.result["timing"]["phases"][-1]["name"] == "triage"
        assert (project.result | {"timing": None}, project.git("status", "--porcelain")) == before

        errors = [line for line in done.err.splitlines() if line.startswith("::error")]
        assert ["calendar_test" in errors[0], "days_test" in errors[1], len(errors)] == [True, True, 2]
        assert "2 new, 1 already-failing, 1 flaky" in (project.home / "GITHUB_STEP_SUMMARY").read_text()
        [kept] = project.history()
        for folder in (project.root / "build_output", kept["output"]):
            with opened(project.root / folder / "index.html") as page:
                assert page.locator("#triage .status").all_inner_texts() == list(done.verdicts.values())
                link = page.locator("#triage tr", has_text="usage_test").get_by_text("base", exact=True)
                assert (project.root / folder / link.get_attribute("href")).name == "usage_test.log"
                assert (project.root / folder / link.get_attribute("href")).is_file()


def test_old_and_flaky_failures_clear_a_change_and_the_base_is_run_only_once(suite):
    add_test(suite, "old", FAILS)
    add_test(suite, "flaky", flaky(every=4))
    suite.commit("base")
    suite.write("README", "uncommitted")
    assert "Triage   tfci triage" in suite.tfci("run", "test", code=3).out
    assert triage(suite, "--base=HEAD", code=0).verdicts == {"//:old": "already-failing", "//:flaky": "flaky"}
    again = triage(suite, "--base=HEAD", code=0)
    assert all("from the history" in line for line in again.evidence.values())
    assert trials(again) == ["here", "here again"]
    assert "It flaked in 0 of 4 uncached runs" in suite.tfci("history", "old").out
    assert "It flaked in 4 of 6 uncached runs" in suite.tfci("history", "flaky").out


def test_what_the_change_adds_enables_or_worsens_is_new(suite):
    add_test(suite, "worse", flaky(every=10))
    add_test(suite, "enabled", FAILS, tags=["manual"])
    add_test(suite, "other_words", FAILS)
    add_test(suite, "checks", "echo not ok 1; echo ok 2; echo 1..2; exit 1")
    add_test(suite, "odd,name@1", flaky(every=4))
    suite.commit("base")
    add_test(suite, "worse", f"{counting()}; [ $run = 2 ] || {{ {FAILS}; }}")
    add_test(suite, "other_words", "echo no such file; exit 1")
    suite.replace("checks.sh", "ok 2", "not ok 2")
    add_test(suite, "added", flaky(every=4))
    suite.replace("BUILD", "'manual'", "")
    suite.write("package/BUILD", 'sh_test(name = "added", srcs = ["t.sh"])')
    suite.write("package/t.sh", f"#!/bin/sh\n{FAILS}", executable=True)
    suite.commit("change")
    suite.tfci("run", "test", code=3)
    done = triage(suite, "--base=HEAD~", code=1)
    assert done.verdicts == {
        **dict.fromkeys(["//:added", "//package:added", "//:checks", "//:enabled", "//:worse"], "new"),
        "//:other_words": "unknown",
        "//:odd,name@1": "flaky",
    }
    assert done.evidence["//:odd,name@1"].endswith("fails 3 of 12 at the base")


@pytest.mark.parametrize("file", ["tfci.toml", ".bazelrc"])
def test_a_flag_that_the_change_adds_is_part_of_the_change(suite, file):
    add_test(suite, "strict", f'[ -z "$STRICT" ] || {{ {FAILS}; }}')
    suite.commit("base")
    if file == "tfci.toml":
        suite.replace(file, '"//..."', '"--test_env=STRICT=1", "//..."')
    else:
        suite.write(file, "test --test_env=STRICT=1")
    suite.tfci("run", "test", code=3)
    assert triage(suite, "--base=HEAD", code=1).verdicts == {"//:strict": "new"}


def test_a_test_that_the_base_leaves_out_of_the_job_is_new(suite):
    for name in ("old", "left_out"):
        add_test(suite, name, FAILS)
    suite.replace("tfci.toml", '"//..."', '"//...", "-//:left_out"')
    suite.commit("base")
    suite.replace("tfci.toml", ', "-//:left_out"', "")
    suite.tfci("run", "test", code=3)
    assert triage(suite, "--base=HEAD", code=1).verdicts == {
        "//:left_out": "new",
        "//:old": "already-failing",
    }


def test_a_failure_in_the_worktree_does_not_outweigh_a_pass_at_the_same_commit(suite):
    suite.append(".gitignore", "local.cfg")
    suite.append("BUILD", 'filegroup(name = "local", srcs = glob(["*.cfg"], allow_empty = True))')
    add_test(suite, "configured", f"grep -qs good local.cfg || {{ {FAILS}; }}", data=[":local"])
    suite.commit("base")
    suite.write("local.cfg", "good")
    suite.tfci("run", "test")
    suite.replace("configured.sh", "good", "goood")
    suite.tfci("run", "test", code=3)
    assert triage(suite, "--base=HEAD", code=1).verdicts == {"//:configured": "unknown"}


def test_the_runs_own_flags_and_local_files_apply_at_the_base_and_a_secret_must_be_given_again(suite):
    add_test(suite, "old", f'[ "$A$B$API_KEY" != 12hunter2 ] || {{ {FAILS}; }}')
    suite.write(".bazelrc", "try-import %workspace%/user.bazelrc")
    suite.append(".gitignore", "user.bazelrc")
    suite.commit("base")
    suite.commit("change")
    suite.write("user.bazelrc", "test --test_env=A=1")
    secret = "--test_env=API_KEY=hunter2"
    suite.tfci("run", "test", "--set=bazel.args=--test_env=B=2", "--", secret, code=3)
    assert "-- '--test_env=API_KEY=***'" in suite.tfci("triage", "--base=HEAD~", code=2).err
    assert triage(suite, "--base=HEAD~", "--", secret, code=0).verdicts == {"//:old": "already-failing"}
    (suite.root / "user.bazelrc").unlink()


BROKEN_LIBRARY = 'cc_library(name = "library", srcs = ["library.cc"])'


def test_a_build_failure_is_judged_as_a_test_is(suite):
    suite.write("library.cc", "int a = missing;\n")
    suite.append("BUILD", BROKEN_LIBRARY)
    add_test(suite, "blocked", PASSES, data=[":library"])
    suite.commit("base")
    suite.write("library.cc", "// It moves down a line.\nint a = missing;\n")
    suite.tfci("run", "test", "--", "--keep_going", code=1)
    done = triage(suite, "--base=HEAD", code=0)
    assert done.verdicts == {"//:library": "already-failing", "//:blocked": "already-failing"}

    suite.append("library.cc", "int b = also_missing;")
    suite.tfci("run", "test", "--", "--keep_going", code=1)
    assert triage(suite, "--base=HEAD", code=1).verdicts["//:library"] == "new"


def test_a_build_step_gets_its_verdicts_but_clears_nothing(suite):
    suite.write("library.cc", "int a;\n")
    suite.append("BUILD", BROKEN_LIBRARY)
    suite.job("both", '{ bazel = ["build", "//..."] }', '{ bazel = ["test", "//..."] }')
    suite.commit("base")
    suite.write("library.cc", "int a = missing;\n")
    suite.tfci("run", "both", code=1)
    done = triage(suite, "--base=HEAD", code=1)
    assert done.evidence == {"//:library": "does not build here, builds at the base"}
    assert set(bazel_calls(done)) == {"build"}
    assert "is no test" in done.json["obstacles"][0]


@pytest.mark.parametrize(
    ("run", "obstacle"),
    [
        (["test", "--", "--notest_keep_going", "--local_test_jobs=1"], "Some targets were never tried"),
        (["test", "--only=//:old"], "That run was narrowed"),
        (["two"], "Later steps never ran: lint"),
    ],
)
def test_an_old_failure_clears_nothing_while_other_tests_have_not_run(suite, run, obstacle):
    for name in ("old", "old_too"):
        add_test(suite, name, f"sleep 0.5; {FAILS}")
    suite.job("two", '{ bazel = ["test", "//:old"] }', '{ name = "lint", run = "true" }')
    suite.commit("base")
    suite.commit("change")
    suite.tfci("run", *run, code=3)
    done = triage(suite, "--base=HEAD~", code=1)
    assert set(done.verdicts.values()) == {"already-failing"}
    assert [obstacle in text for text in done.json["obstacles"]] == [True]


def test_a_package_that_does_not_load_hides_tests_even_with_keep_going(suite):
    suite.append("BUILD", 'genrule(name = "old", outs = ["out"], cmd = "false")')
    suite.commit("base")
    suite.write("package/BUILD", "oops(")
    suite.tfci("run", "test", "--", "--keep_going", code=1)
    done = triage(suite, "--base=HEAD", code=1)
    assert done.verdicts == {"//:old": "already-failing"}
    assert "Some targets were never tried" in done.json["obstacles"][0]


def test_a_test_that_was_fixed_since_the_run_is_not_called_flaky(suite):
    add_test(suite, "fine", FAILS)
    suite.tfci("run", "test", code=3)
    add_test(suite, "fine", "true")
    done = triage(suite, "--base=HEAD", code=1)
    assert done.verdicts == {"//:fine": "unknown"}
    assert done.json["obstacles"] == ["Files have changed since that run: fine.sh."]


def test_an_edit_during_the_triage_clears_nothing(suite):
    add_test(suite, "old", FAILS)
    suite.job("job", "[ ! -e build_output/edit ] || echo '#' >>BUILD", '{ bazel = ["test", "//..."] }')
    suite.commit("base")
    suite.commit("change")
    suite.tfci("run", "job", code=3)
    edit = suite.write("build_output/edit", "")
    assert triage(suite, "--base=HEAD~", code=1).json["obstacles"] == [
        "Files have changed since that run: BUILD."
    ]
    edit.unlink()


def test_a_base_that_bazel_cannot_load_blames_and_excuses_nothing(suite):
    suite.write("WORKSPACE", 'load("@absent//:rules.bzl", "rule")')
    suite.commit("base")
    suite.write("WORKSPACE", "")
    add_test(suite, "fine", FAILS)
    suite.tfci("run", "test", code=3)
    assert triage(suite, "--base=HEAD", code=1).verdicts == {"//:fine": "unknown"}


def test_a_triage_publishes_nothing_and_the_jobs_own_files_are_no_change(suite):
    add_test(suite, "old", FAILS)
    publish = '{ run = "echo sent >>sent", publishes = true }'
    suite.job("job", publish, "date +%N >stamp", '{ bazel = ["test", "//..."] }', publish)
    suite.commit("base")
    suite.commit("change")
    suite.tfci("run", "job", "--yes", code=3)
    with (suite.root / "verdicts.json").open("w") as file:
        suite.finish(suite.start("triage", "--base=HEAD~", "--format=json", stdout=file))
    assert json.loads(suite.read("verdicts.json"))["cleared"]
    assert suite.read("sent") == "sent\n"
