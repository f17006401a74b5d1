"""`run --shard`, with real Bazel."""

import json
import shutil

import pytest

from support import bazel9
from support.project import Project
from support.shared_histories import new_remote
from support.suites import FAILS, PASSES, SH_TEST, add_test

docker = pytest.mark.docker
NEVER = """
constraint_setting(name = "setting")
constraint_value(name = "never", constraint_setting = ":setting")
"""
RULES = """
def _broken(ctx):
    fail("no analysis")

def _writer(ctx):
    file = ctx.actions.declare_file("same")
    ctx.actions.write(file, ctx.label.name)
    return DefaultInfo(files = depset([file]))

broken_test = rule(_broken, test = True)
writer = rule(_writer)
"""


def run_shard(project, shard, *args, job="test", code=None):
    done = project.tfci("run", job, "--shard", shard, *args, code=code)
    done.result, done.tests = project.result, project.statuses
    done.record = json.loads(project.read("build_output/tfci-record.json"))
    done.splits = [step["split"] for step in done.record["steps"] if step["split"]]
    done.built = [label for step in done.record["steps"] for label in step["asked"]["others"]]
    return done


def run_shards(project, count, *args, **options):
    return [run_shard(project, f"{index}/{count}", *args, **options) for index in range(1, count + 1)]


def outcomes(shards):
    return sorted(item for shard in shards for item in shard.tests.items())


def add_odd_targets(project):
    project.write("odd.bzl", RULES)
    project.write("BUILD", f'load(":odd.bzl", "broken_test", "writer")\n{project.read("BUILD")}{NEVER}')
    for name in ("a", "b", "c"):
        add_test(project, name, PASSES)
    add_test(project, "red", FAILS)
    add_test(project, "manual", FAILS, tags=["manual"])
    add_test(project, "in_suite", PASSES, tags=["manual"])
    add_test(project, "filtered", FAILS, tags=["gpu"])
    add_test(project, "elsewhere", FAILS, target_compatible_with=[":never"])
    project.append("BUILD", 'test_suite(name = "suite", tests = [":in_suite", ":a"])')
    project.append("BUILD", 'alias(name = "other_name", actual = ":b")')
    project.append("BUILD", 'genrule(name = "lonely", outs = ["lonely.txt"], cmd = "exit 1")')
    project.append("BUILD", 'broken_test(name = "broken")')
    project.append(".bazelrc", "test --keep_going\ntest:cpu --test_tag_filters=-gpu -- //... -//:c")
    project.job("cpu", '{ bazel = ["test", "--config=cpu"] }')
    project.commit()


def check_equal_to_whole(project):
    project.tfci("run", "cpu", code=1)
    whole, failures = project.statuses, project.result["build_failures"]
    assert whole.keys() == {f"//:{name}" for name in ("fine", "a", "b", "red", "in_suite", "elsewhere")}

    shards = run_shards(project, 3, job="cpu")
    assert outcomes(shards) == sorted(whole.items())
    failed = sorted(one["label"] for shard in shards for one in shard.result["build_failures"])
    assert failed == sorted(one["label"] for one in failures) == ["//:broken", "//:lonely"]
    assert "//:filtered" in [label for shard in shards for label in shard.built]
    assert all(shard.tests and shard.splits == shards[0].splits != [] for shard in shards)


@docker
def test_the_shards_together_do_what_the_whole_job_does(suite):
    add_odd_targets(suite)
    check_equal_to_whole(suite)


@docker
def test_so_they_do_with_bazel_9(tmp_path):
    with Project.new(tmp_path) as project:
        project.write(".gitignore", "bazel-*\n")
        project.write("rules.bzl", SH_TEST)
        project.write("BUILD", 'load(":rules.bzl", "sh_test")\n')
        project.use_container("tfci-example:bazel9")
        project.write(".bazelrc", "common --noenable_bzlmod\n")
        bazel9.add_stub_modules(project.root, "")
        add_test(project, "fine", PASSES)
        add_odd_targets(project)
        check_equal_to_whole(project)


@docker
def test_an_empty_shard_passes(suite):
    suite.job("logs", '{ bazel = ["test", "//..."] }', "mv bazel-testlogs/fine/test.log .")
    _, empty = run_shards(suite, 2, job="logs", code=0)
    assert empty.result["repeat"] == "tfci run logs --shard 2/2"


@docker
@pytest.mark.parametrize(
    ("line", "words", "code"),
    [
        ("no Starlark", (), 1),
        ('writer(name = "one")\nwriter(name = "two")', (), 1),
        ('sh_test(name = "x", srcs = ["fine.sh"], target_compatible_with = [":never"])', ("//:x",), 1),
        ("", ("--test_tag_filters=none",), 4),
    ],
    ids=["a package that does not load", "two writers of a file", "an incompatible target", "no test"],
)
def test_a_job_that_fails_only_as_a_whole_fails_in_a_shard(suite, line, words, code):
    suite.write("odd.bzl", RULES)
    suite.write("more/BUILD", "")
    suite.write("BUILD", f'load(":odd.bzl", "writer")\n{suite.read("BUILD")}{NEVER}{line}\n')
    suite.tfci("run", "test", "--", "--keep_going", *words, code=code)
    run_shard(suite, "2/2", "--", "--keep_going", *words, code=code)


@docker
def test_steps_outside_bazel_run_in_each_shard_but_their_tests_only_in_the_first(suite):
    suite.append("BUILD", 'genrule(name = "tool", outs = ["tool.txt"], cmd = "touch $@")')
    suite.write("late.txt", 'sh_test(name = "late", srcs = ["late.sh"])')
    report = "echo '<testsuite><testcase name=\\\"own\\\"/></testsuite>' >own.xml"
    suite.job(
        "mixed",
        "mkdir -p made; cp late.txt made/BUILD; cp fine.sh made/late.sh; rm -f bazel-bin/tool.txt",
        '{ bazel = ["test", "//..."] }',
        f'{{ name = "own", run = "{report}", junit = "own.xml" }}',
        "test -f bazel-bin/tool.txt",
    )
    suite.commit()
    first, second = run_shards(suite, 2, job="mixed", code=0)
    assert [label for label, _ in outcomes([first, second])] == ["//:fine", "//made:late", "own"]
    assert "own" in first.tests
    assert "made/BUILD" in first.record["by_products"]


@docker
def test_the_flags_that_earlier_steps_write_or_capture_count(suite):
    suite.append("BUILD", 'config_setting(name = "gpu", define_values = {"gpu": "1"})' + NEVER)
    needs = 'select({":gpu": [], "//conditions:default": [":never"]})'
    add_test(suite, "red", FAILS)
    suite.replace("BUILD", '["red.sh"]', f'["red.sh"], target_compatible_with = {needs}')
    add_test(suite, "filtered", FAILS, size="large")
    token = "k3Jx9QmZ7pLw2VbN"
    suite.write(".bazelrc", "try-import %workspace%/made.rc\n")
    suite.write(
        "rc.txt",
        f"test --define=gpu=1\ntest:ci --test_env=API_TOKEN={token} --test_size_filters=medium -- //...\n",
    )
    capture = '{ run = "echo ci", capture = "CONFIG" }'
    suite.job("made", "cp rc.txt made.rc", capture, '{ bazel = ["test", "--config={{CONFIG}}"] }')
    suite.commit()
    shards = run_shards(suite, 2, job="made")  # The second finds the file that the first has left.
    assert outcomes(shards) == [("//:fine", "passed"), ("//:red", "failed")]
    assert shards[0].splits == shards[1].splits != []
    assert "API_TOKEN=***" in shards[0].text
    assert token not in shards[0].text


@docker
def test_a_test_that_the_job_only_builds_does_not_run(suite):
    add_test(suite, "bad", FAILS)
    suite.append("BUILD", 'test_suite(name = "quarantine", tests = [":bad"])')
    assert run_shard(suite, "1/1", "--", "--", "-//:quarantine", code=0).tests == {"//:fine": "passed"}


@docker
def test_what_a_warm_server_has_analysed_does_not_move_the_split(suite):
    rule = 'genrule(name = "{0}", outs = ["{0}.txt"], cmd = "touch $@", {1})'
    attributes = {
        "a": "",
        "b": "",
        "tool": "",
        "uses": 'tools = [":tool"]',
        "x": 'tools = [":b"], tags = ["manual"]',
    }
    suite.write("w/BUILD", "\n".join(rule.format(*item) for item in attributes.items()))
    suite.job("w", '{ bazel = ["build", "//w/..."] }')
    before = run_shard(suite, "2/3", job="w", code=0)
    suite.tfci("bazel", "build", "//w:x")
    assert run_shard(suite, "2/3", job="w", code=0).splits == before.splits != []


@docker
def test_sizes_balance_until_a_later_commit_gets_the_shared_times(suite, tmp_path):
    remote = new_remote(tmp_path / "remote.git")
    shared = ("--set", f"history.remote={remote}")
    add_test(suite, "big", PASSES, size="enormous")
    add_test(suite, "slow", "sleep 3", size="small")
    suite.commit()
    before = run_shard(suite, "1/2", *shared, code=0)
    assert before.tests.keys() in ({"//:big"}, {"//:fine", "//:slow"})

    suite.tfci("run", "test", "--", "--nocache_test_results")
    suite.tfci("history", "--push", "build_output", *shared)
    assert run_shard(suite, "2/2", *shared, code=0).splits == before.splits

    suite.commit()
    timed = run_shard(suite, "1/2", *shared, code=0)
    assert timed.tests.keys() in ({"//:slow"}, {"//:fine", "//:big"})
    shutil.copytree(suite.root / "build_output", tmp_path / "artifact")
    suite.tfci("run", "--from", tmp_path / "artifact", "--yes")  # That has no shared history to split by.
    assert suite.statuses == timed.tests

    remote.rename(tmp_path / "gone.git")
    assert "unlike the others" in run_shard(suite, "2/2", *shared, code=125).text
    assert suite.result["steps"][-1]["status"] == "failed"


@docker
def test_a_shard_runs_its_part_of_what_is_affected_and_is_triaged_by_itself(suite):
    for name in "abc":
        add_test(suite, name, PASSES)
    add_test(suite, "old", FAILS)
    base = suite.commit()
    for name in ("a", "b", "old"):
        suite.append(f"{name}.sh", "# edited")
    suite.commit()
    shards = run_shards(suite, 2, "--affected", "--triage", "--base", base, "--", "--keep_going", code=0)
    assert outcomes(shards) == [("//:a", "passed"), ("//:b", "passed"), ("//:old", "failed")]
    assert all(shard.result["triage"]["cleared"] for shard in shards)

    everything = run_shard(suite, "1/2", "--", "--keep_going")
    assert everything.splits == shards[0].splits


def test_a_job_with_nothing_to_split_runs_in_the_first_shard_and_never_publishes(project):
    project.job("lint", "echo >>ran", '{ run = "touch published", publishes = true }')
    for shard in run_shards(project, 2, "--yes", job="lint", code=0):
        assert "shard 1 runs all of it" in shard.text
    assert project.read("ran") == "\n"
    assert not (project.root / "published").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["0/4"], "counted from 1 to 4"),
        (["5/4"], "counted from 1 to 4"),
        (["1/0"], "from 1 to 256 shards"),
        (["1/257"], "from 1 to 256 shards"),
        (["/4"], "such as 2/4"),
        ([""], "such as 2/4"),
        (["1/2", "--only", "//:a"], "--shard goes with none of"),
        (["1/2", "--failed"], "--shard goes with none of"),
    ],
)
def test_a_wrong_shard_is_refused(project, words, cause):
    project.job("test", "true")
    assert cause in project.tfci("run", "test", "--shard", *words, code=2).err
