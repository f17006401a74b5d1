"""`run --triage`, with a shared history that main's runs have filled."""

import json
import shutil

import pytest

from tfci.runs import shared

from support.job_logs import commands_that_github_obeys
from support.project import wait_for
from support.shared_histories import files_in, git, new_remote, write_file
from support.suites import FAILS, PASSES, add_test, counting, flaky, trials

pytestmark = pytest.mark.docker
CI = {"CI": "true"}


@pytest.fixture
def remote(suite, tmp_path):
    made = new_remote(tmp_path / "remote.git")
    suite.write("tfci.toml", f'history.remote = "{made}"\n{suite.read("tfci.toml")}')
    suite.append(".bazelrc", "test --keep_going")
    return made


def merge(suite, *options):
    """Commit, run the job as main's pipeline does, push, and go to a new runner."""
    commit = suite.commit()
    suite.tfci("run", "test", *options, code=None, env=CI)
    suite.tfci("history", "--push", "build_output")
    suite.forget_runs()
    return commit


def learn(suite):
    return merge(suite, "--triage", "--base=HEAD")


def gate(suite, base, *, code, env=None):
    suite.commit()
    options = ("--triage", f"--base={base}", "--format=json")
    done = suite.tfci("run", "test", *options, code=code, env=CI | (env or {}))
    assert done.json == suite.result
    done.triage = done.json["triage"]
    assert done.triage["cleared"] == (code == 0)
    done.verdicts = {test["label"]: test["verdict"] for test in done.triage["tests"]}
    done.has_built_base = "at the base" in trials(done)
    return done


def github(suite):
    files = {name: suite.write(suite.home / name, "") for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    return {"GITHUB_ACTIONS": "true"} | {name: str(path) for name, path in files.items()}


def errors_in(done):
    return [line for line in commands_that_github_obeys(done.err) if line.startswith("::error")]


def test_mains_failures_are_excused_without_the_base_and_are_no_errors(suite, remote):
    add_test(suite, "old", FAILS)
    add_test(suite, "flake", flaky(2))
    suite.write("unbuilt/BUILD", "genrule(name = 'g', outs = ['o'], cmd = 'echo no such type; exit 1')")
    base = learn(suite)
    add_test(suite, "old", f"# A comment.\n{FAILS}")
    add_test(suite, "flake", flaky(2))
    done = gate(suite, base, code=0, env=github(suite))
    assert done.verdicts == {
        "//:old": "already-failing",
        "//unbuilt:g": "already-failing",
        "//:flake": "flaky",
    }
    assert (trials(done), errors_in(done)) == (["here"], [])
    assert "passes 1 of 1 here" in done.triage["tests"][-1]["evidence"]
    assert "❌" not in suite.read(suite.home / "GITHUB_STEP_SUMMARY")
    outputs = dict(line.split("=") for line in suite.read(suite.home / "GITHUB_OUTPUT").split())
    assert (outputs["verdict"], outputs["exit-code"]) == ("cleared", "0")
    assert "cleared" in suite.read("build_output/index.html")
    assert json.loads(suite.state("history/tfci-runs/*/result.json").read_text())["triage"] == done.triage

    add_test(suite, "old", "echo it broke worse; exit 1")
    add_test(suite, "flake", FAILS)
    done = gate(suite, base, code=1, env=github(suite))
    assert done.verdicts["//unbuilt:g"] == "already-failing"
    assert sorted(line.split("title=//%3A")[1].split("%")[0] for line in errors_in(done)) == ["flake", "old"]


def test_one_failure_of_mains_excuses_only_what_the_change_does_not_reach(suite, remote):
    add_test(suite, "flake", flaky(2))
    add_test(suite, "old", FAILS)
    base = merge(suite)
    add_test(suite, "flake", FAILS)
    done = gate(suite, base, code=3)
    assert done.verdicts["//:flake"] in ("new", "unknown")
    assert done.verdicts["//:old"] == "already-failing"
    assert "Running 1 target at the base" in done.err


def test_a_failure_that_was_mended_since_is_not_excused_when_it_comes_back(suite, remote):
    add_test(suite, "old", FAILS)
    learn(suite)
    add_test(suite, "old", PASSES)
    base = suite.commit("Main's job for this has not ended")
    add_test(suite, "old", FAILS)
    assert gate(suite, base, code=3).verdicts == {"//:old": "new"}


def test_nor_when_a_change_goes_back_to_an_ancestors_flags(suite, remote):
    add_test(suite, "old", f'[ "$MODE" = good ] || {{ {FAILS}; }}')
    merge(suite)
    suite.replace("tfci.toml", '"test", ', '"test", "--test_env=MODE=good", ')
    base = merge(suite)
    suite.replace("tfci.toml", '"--test_env=MODE=good", ', "")
    assert gate(suite, base, code=3).verdicts == {"//:old": "new"}


def test_a_build_that_failed_once_on_main_excuses_no_break(suite, remote):
    suite.write(
        "g/BUILD", "genrule(name = 'g', srcs = ['g.sh'], outs = ['o'], cmd = 'sh $< && touch $@', local = 1)"
    )
    suite.write("g/g.sh", flaky(100))
    base = learn(suite)
    suite.write("g/g.sh", FAILS)
    assert gate(suite, base, code=1).verdicts == {"//g:g": "new"}


@pytest.mark.parametrize("changed", ["link", "notes.txt"])
def test_a_change_can_reach_a_target_from_outside_its_graph(suite, remote, changed):
    add_test(suite, "old", FAILS)
    suite.write("notes.txt", "")
    suite.append(".bazelrc", "test --test_arg=notes.txt")
    base = merge(suite)
    if changed == "link":
        (suite.root / "link").symlink_to("fine.sh")
    else:
        suite.append("notes.txt", "more")
    assert gate(suite, base, code=0).has_built_base


def test_a_pull_request_cannot_vouch_for_itself(suite, remote):
    add_test(suite, "steady", PASSES)
    base = learn(suite)
    add_test(suite, "steady", f"{counting()}; [ $run != 1 ] || {{ {FAILS}; }}")
    learn(suite)
    add_test(suite, "steady", f"{counting()}; [ $run != 1 ] || {{ {FAILS}; }}")
    suite.use_subprocess = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfci.features.triage.collector._SPARE_SECONDS", 0)
        done = gate(suite, base, code=3)
    assert (done.verdicts, done.has_built_base) == ({"//:steady": "unknown"}, True)


def test_a_failing_test_that_mains_job_leaves_out_is_new_in_the_job(suite, remote):
    add_test(suite, "old", FAILS, tags=["manual"])
    merge(suite, "--only=//:old")
    base = learn(suite)
    suite.replace("BUILD", "'manual'", "")
    assert gate(suite, base, code=3).verdicts == {"//:old": "new"}


def test_without_a_sound_history_the_base_is_built(suite, remote):
    add_test(suite, "old", FAILS)
    base = learn(suite)
    suite.write("README", "a change")
    assert not gate(suite, base, code=0).has_built_base
    assert gate(suite, base, code=0, env={"TFCI_BAZEL_COMMON_ARGS": "--test_arg=x"}).has_built_base
    suite.forget_runs()
    write_file(remote, files_in(remote)[0], b"{")
    done = gate(suite, base, code=0)
    assert (done.has_built_base, "is damaged" in done.err) == (True, True)


def test_a_shallow_clone_learns_the_ancestors_of_its_base(suite, remote):
    add_test(suite, "flake", flaky(2))
    learn(suite)
    for _ in range(3):
        base = suite.commit()
    add_test(suite, "flake", flaky(2))
    suite.commit()
    suite.git("push", "-q", remote, "main")
    git(remote, "config", "uploadpack.allowFilter", "true")
    suite.git("remote", "add", "origin", f"file://{remote}")
    try:
        suite.write(".git/shallow", f"{base}\n")
        done = gate(suite, base, code=0)
    finally:
        (suite.root / ".git/shallow").unlink()
        suite.git("remote", "remove", "origin")
    assert (done.verdicts, done.has_built_base) == ({"//:flake": "flaky"}, False)


def test_a_run_at_the_base_itself_is_not_cleared_and_says_what_flakes(suite, remote):
    add_test(suite, "flake", flaky(2))
    suite.replace("tfci.toml", "steps = [", 'steps = [{ run = "echo x >by-product" }, ')
    done = gate(suite, "HEAD", code=3)
    assert "passes 1 of 1 when run again" in done.triage["tests"][0]["evidence"]
    assert "//:flake" in suite.read("build_output/index.html").partition("Flakiest tests")[2]
    assert git(remote, "for-each-ref", shared.REF) == ""


def test_a_triage_that_fails_or_is_stopped_still_reports_the_failures(suite):
    add_test(suite, "slow", f"{counting()}; [ $run = 1 ] || sleep 100; {FAILS}")
    suite.commit()
    shutil.rmtree(suite.root / "build_output/triage", ignore_errors=True)
    process = suite.start("run", "test", "--triage", "--base=HEAD~", "--format=json", env=github(suite))
    wait_for(lambda: any(suite.root.glob("build_output/triage/here-*/script.log")))
    process.terminate()
    done = suite.finish(process, code=143)
    assert (len(errors_in(done)), done.json["triage"]["obstacles"]) == (1, ["The triage was terminated."])

    add_test(suite, "slow", FAILS)
    done = gate(suite, "absent", code=3, env=github(suite))
    assert len(errors_in(done)) == 1
    assert "'absent' is no commit" in done.triage["obstacles"][0]


def test_affected_and_bisect_read_mains_pass(suite, remote):
    add_test(suite, "other", PASSES)
    good = merge(suite)
    base = suite.commit()
    add_test(suite, "other", FAILS)
    suite.commit()
    options = ("affected", "test", f"--base={base}", "--format=json")
    assert suite.tfci(*options, "--set=history.remote=", env=CI).json["everything"]
    assert [test["label"] for test in suite.tfci(*options, env=CI).json["tests"]] == ["//:other"]
    assert suite.tfci("bisect", "test", "--dry-run", "--format=json").json["good"] == good
