"""A search for each failing test, with real Bazel."""

import pytest

from support.bazel9 import add_stub_modules
from support.browser import opened
from support.suites import FAILS, PASSES, add_test

pytestmark = pytest.mark.docker
# It fails on every other run in a container, the first included. Only a local test may write there.
FLAKES = f"if mkdir /tmp/toggle; then {FAILS}; fi; rmdir /tmp/toggle || true"


@pytest.fixture
def suite(suite):
    suite.tfci("exec", "--", "rm", "-rf", "/tmp/toggle")
    return suite


def change(project, name, script):
    add_test(project, name, script)
    project.commit("something else")
    return project.git("rev-parse", "HEAD"), project.commit("something else again")


def start_with(project, *names):
    for name in names:
        add_test(project, name, PASSES, tags=["local", "exclusive"] if name == "shaky" else [])
    return project.commit("all pass")


def bisect(project, *args, code=0):
    return project.tfci("bisect", "--format=json", *args, code=code)


def test_one_command_goes_from_a_red_run_to_two_steady_culprits_and_a_flaky_one(suite):
    start_with(suite, "one", "twin", "two", "shaky")
    suite.tfci("run", "test", "--", "--test_env=MINE")
    add_test(suite, "twin", FAILS)
    first, _ = change(suite, "one", "echo AssertionError: one is not two; exit 1")
    flaky, _ = change(suite, "shaky", FLAKES)
    second, _ = change(suite, "two", FAILS)
    assert "Bisect   tfci bisect --failed\n" in suite.tfci("run", "test", "--", "--test_env=MINE", code=3).out

    done = bisect(suite, "--failed")
    assert done.json["culprits"] == [
        {"commit": first, "tests": ["//:one", "//:twin"]},
        {"commit": flaky, "tests": ["//:shaky"]},
        {"commit": second, "tests": ["//:two"]},
    ]
    assert (done.json["verdict"], done.json["culprit"], done.json["unexplained"]) == ("culprit", first, [])
    assert "Searching 6 commits" in done.err
    assert "Found 3 culprits" in done.err
    assert "AssertionError: one is not two" in done.err
    assert "//:shaky has both passed and failed" in done.err
    logs = [path.read_text() for path in suite.root.glob("build_output/bisect/*/script.log")]
    assert all("--test_env=MINE" in log and "//:fine" not in log for log in logs)
    assert not [name for name in suite.tfci("container", "list").out.splitlines() if "probe" in name]
    with opened(suite.root / "build_output/bisect/index.html") as page:
        assert all(commit in page.inner_text("body") for commit in (first, flaky, second))
    assert bisect(suite, "--resume").json == done.json


def test_a_jobs_bisection_mentions_every_failure_that_it_does_not_explain(suite):
    add_test(suite, "old", FAILS)
    start_with(suite, "one", "shaky")
    _, good = change(suite, "shaky", FLAKES)
    broke, _ = change(suite, "one", FAILS)
    added, _ = change(suite, "newcomer", FAILS)
    suite.replace("tfci.toml", '"//..."] }', '"//..."] }, { name = "lint", run = "true" }')
    done = bisect(suite, "test", "--good", good, code=1)
    answer = done.json
    assert answer["culprits"] == [
        {"commit": broke, "tests": ["//:one"]},
        {"commit": added, "tests": ["//:newcomer"]},
    ]
    assert (answer["verdict"], answer["culprit"]) == ("undecided", None)
    assert (answer["unexplained"], answer["flaky"]) == (["//:old"], ["//:shaky"])
    assert "Found" not in done.err
    assert "//:newcomer has failed since it was added" in done.err
    assert "failed or never ran: lint" in answer["message"]


def test_a_new_test_that_is_named_needs_with(suite):
    suite.write("value", "1")
    suite.append("BUILD", 'exports_files(["value"])')
    good = suite.commit()
    suite.write("value", "2")
    culprit = suite.commit()
    suite.write("new/BUILD", 'sh_test(name = "t", srcs = ["t.sh"], data = ["//:value"])')
    suite.write("new/t.sh", "#!/bin/sh\ngrep 1 value\n", executable=True)
    suite.commit()
    assert "it has no //new:t; --with" in bisect(suite, "--good", good, "--", "//new:t", code=1).err
    done = bisect(suite, "--good", good, "--with=new", "--", "//new:t")
    assert done.json["culprit"] == culprit
    assert "tfci run any --only //new:t\n" in done.err


def test_the_rc_file_cannot_hide_a_failed_run_and_the_history_knows_of_flakes(suite):
    suite.write(".bazelrc", "test --runs_per_test_detects_flakes --runs_per_test=3\n")
    good = start_with(suite, "shaky")
    culprit, _ = change(suite, "shaky", FLAKES)
    suite.tfci("run", "test", code=None)
    answer = bisect(suite, "test", "--good", good).json
    assert (answer["culprit"], answer["confidence"] >= 0.98) == (culprit, True)
    assert suite.statuses["//:shaky"] == "flaky"
    assert '"flaky_tests": ["//:shaky"]' in next(suite.home.glob("state/**/journal.jsonl")).read_text()


def test_failed_after_a_build_break_and_with_a_hanging_commit(suite):
    suite.append("BUILD", 'genrule(name = "made", outs = ["out"], cmd = "touch $@")')
    good = suite.commit()
    suite.replace("BUILD", "touch $@", "sleep 600")
    suite.commit()
    suite.replace("BUILD", "sleep 600", "true; touch $@")
    suite.commit()
    suite.replace("BUILD", "true; touch $@", "echo no compiler; false")
    culprit = suite.commit()
    suite.tfci("run", "test", code=1)
    done = bisect(suite, "--failed", "--good", good, "--probe-timeout=25s")
    assert done.json["culprits"] == [{"commit": culprit, "tests": ["//:made"]}]
    assert "no compiler" in done.err


def test_failed_needs_a_red_run_with_targets(project):
    project.job("job", "true")
    project.tfci("run", "job")
    assert "No run has failed" in bisect(project, "--failed", code=2).err
    project.job("other", "false")
    project.tfci("run", "other", code=1)
    assert "tfci bisect other" in bisect(project, "--failed", code=2).err


def test_a_broken_build_file_and_a_move_are_not_taken_for_a_test_that_passes(suite):
    package = 'sh_test(name = "t", srcs = ["t.sh"])'
    suite.write("a/BUILD", package)
    suite.write("a/t.sh", f"#!/bin/sh\n{PASSES}", executable=True)
    good = suite.commit()
    suite.write("a/t.sh", f"#!/bin/sh\n{FAILS}", executable=True)
    culprit = suite.commit()
    suite.write("a/BUILD", "sh_test(")
    suite.commit()
    suite.write("a/BUILD", package)
    suite.commit()
    suite.commit()
    assert bisect(suite, "test", "--good", good, "--no-flaky").json["culprit"] == culprit

    suite.git("mv", "a", "moved")
    suite.write("unloadable/BUILD", 'load(":absent.bzl", "x")')
    suite.commit()
    done = bisect(suite, "test", "--good", "HEAD~", "--no-flaky", code=1)
    assert (done.json["culprits"], done.json["unexplained"]) == ([], ["//moved:t", "(the build)"])
    assert "may only have moved it" in done.err
    assert "absent.bzl" in done.err


def test_a_commit_that_breaks_module_bazel_is_a_build_break(project):
    project.write(".bazelrc", "common --noenable_bzlmod\n")
    project.write("BUILD", 'filegroup(name = "all_files")')
    project.write(".gitignore", "bazel-*")
    add_stub_modules(project.root, "")
    project.use_container("tfci-example:bazel9")
    good = project.commit()
    project.append("MODULE.bazel", "not_a_function()")
    culprit = project.commit()
    assert bisect(project, "--good", good, "--symptom=build", "--", "//:all_files").json["culprit"] == culprit
