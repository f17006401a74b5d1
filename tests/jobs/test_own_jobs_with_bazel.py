"""`always` and `--mode build` with real Bazel, and what reruns, triage and bisection make of them."""

import pytest

from support.suites import FAILS, PASSES, add_test, new_suite, start_afresh

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def warm_suite(tmp_path_factory):
    with new_suite(tmp_path_factory.mktemp("jobs")) as project:
        project.append(".gitignore", "collected\nlint_fails")
        project.job(
            "both",
            '{ bazel = ["test", "//:fine", "//:first"] }',
            '{ bazel = ["test", "//:second"], always = true }',
            '{ name = "collect", run = "echo >>collected; ! test -e lint_fails", always = true }',
        )
        for name in ("first", "second"):
            add_test(project, name, PASSES)
        project.git("tag", "-f", "clean", project.commit("two steps"))
        yield project


@pytest.fixture
def suite(warm_suite):
    start_afresh(warm_suite)
    for name in ("collected", "lint_fails"):
        (warm_suite.root / name).unlink(missing_ok=True)
    return warm_suite


def test_failed_is_red_until_every_failed_step_has_passed(suite):
    for name in ("first", "second"):
        add_test(suite, name, FAILS)
    suite.tfci("run", "both", code=3)
    assert suite.statuses == {"//:fine": "passed", "//:first": "failed", "//:second": "failed"}
    add_test(suite, "first", PASSES)
    suite.tfci("run", "--failed", code=3)
    assert suite.statuses == {"//:first": "passed", "//:second": "failed"}
    add_test(suite, "second", PASSES)
    suite.tfci("run", "--failed")
    assert suite.statuses == {"//:second": "passed"}
    assert suite.read("collected") == "\n" * 3


def test_a_pass_elsewhere_does_not_hide_a_failed_always_step(suite):
    add_test(suite, "first", FAILS)
    suite.write("lint_fails", "")
    suite.tfci("run", "both", code=3)
    add_test(suite, "first", PASSES)
    suite.tfci("run", "any", "//:first")
    suite.tfci("run", "--failed", code=1)
    assert [step["name"] for step in suite.result["steps"] if step["status"] == "failed"] == ["collect"]


def test_triage_does_not_excuse_a_run_whose_always_step_failed_too(suite):
    add_test(suite, "first", FAILS)
    suite.commit("a red base")
    add_test(suite, "second", FAILS)
    suite.commit("the change")
    suite.tfci("run", "both", code=3)
    done = suite.tfci("triage", "--base=HEAD~", "--format=json", code=None)
    assert done.code != 0
    assert {test["label"]: test["verdict"] for test in done.json["tests"]}["//:first"] == "already-failing"
    assert "Later steps failed too" in done.text


def test_a_bisection_follows_the_first_failure_and_names_the_other(suite):
    suite.tfci("run", "both")
    add_test(suite, "second", FAILS)
    suite.commit("breaks the second")
    add_test(suite, "first", FAILS)
    culprit = suite.commit("breaks the first")
    suite.commit("something else")
    suite.tfci("run", "both", code=3)
    answer = suite.tfci("bisect", "--failed", "--format=json").json
    assert answer["culprits"] == [{"commit": culprit, "tests": ["//:first"]}]
    assert "later steps too, which are left out: bazel test" in answer["message"]


def test_mode_build_builds_the_tests_and_runs_none(suite):
    add_test(suite, "first", FAILS)
    suite.tfci("run", "both", "--mode=build")
    assert suite.statuses == {}
    (suite.root / "second.sh").unlink()
    suite.tfci("run", "both", "--mode=build", code=1)
    suite.tfci("run", "--failed", code=1)
    add_test(suite, "second", FAILS)
    suite.tfci("run", "--failed")
