"""What people ask of a bisection: other ends, a fix, files of their own, a time limit and a dry run."""

import subprocess

import pytest

from support.bisecting import CHECK, bisect, history, touch
from support.project import wait_for

pytestmark = pytest.mark.slow


def ask(project, *args, code=0, env=None):
    return project.tfci("bisect", "--format=json", *args, code=code, env=env)


def test_with_no_ends_it_steps_back_from_head(project):
    commits = history(project, [0] * 8 + [125, 125] + [0] * 2 + [1] * 6)
    answer = ask(project, "--command", CHECK).json
    assert (answer["culprit"], answer["probes"] <= 14) == (commits[12], True)
    assert "Name one with --good" in ask(project, "--command", "false", code=1).json["message"]
    assert ask(project, "--command", "true", code=1).json["probes"] == 2


def test_with_no_good_end_it_starts_from_the_last_pass_of_a_clean_checkout(project):
    project.job("job", CHECK)
    good = history(project, [0] * 3)[-1]
    project.tfci("run", "job")
    commits = history(project, [0, 1, 1])
    project.write("code", "0")
    project.tfci("run", "job")
    project.commit("hidden by the next")
    history(project, [1])
    assert ask(project, "job", "--dry-run", "--bad", commits[-1]).json["good"] == good
    assert ask(project, "job", "--bad", commits[-1]).json["culprit"] == commits[1]
    assert ask(project, "job", "--bad", commits[-1], "--resume").json["culprit"] == commits[1]


def test_a_good_end_on_a_release_branch_is_searched_from_the_merge_base(project):
    commits = history(project, [0, 0, 0, 1, 1])
    seen = project.home / "seen"
    for base in (commits[1], commits[3]):
        project.git("checkout", "-q", "-B", "release", base)
        tag = history(project, [0, 0])[-1]
        done = bisect(
            project, [tag, commits[-1]], command=f'git rev-parse HEAD >>"{seen}"; {CHECK}', code=None
        )
        assert seen.read_text().split()[0] == base
        seen.unlink()
        if base == commits[1]:
            assert done.json["culprit"] == commits[3]
    assert (done.code, f"--fixed --bad {base[:12]} --good {tag[:12]}" in done.err) == (1, True)


@pytest.mark.parametrize("flags", [[], ["--flaky"]])
def test_fixed_finds_the_fix(project, flags):
    commits = history(project, [1] * 6 + [0] * 4)
    done = ask(project, "--fixed", "--bad", commits[0], "--command", CHECK, *flags)
    assert (done.json["culprit"], "Found the fix" in done.err) == (commits[6], True)
    assert "needs --bad" in ask(project, "--fixed", "--command", CHECK, code=2).err
    assert "pass --fixed" in bisect(project, commits[::-1], code=2).err


def test_an_uncommitted_reproducer_is_named_and_can_be_laid_over_every_probe(project):
    commits = history(project, [0, 0, 0, 1, 1])
    project.write("repro.sh", ". checks/lib.sh")
    project.write("checks/lib.sh", CHECK)
    for command in ("sh repro.sh", "./repro.sh"):
        assert (
            "repro.sh. To give it to every probe, pass --with"
            in bisect(project, commits, command=command, code=1).err
        )
    overlay = ("--with", "repro.sh", "--with", "checks")
    bisect(project, commits, *overlay, "--max-probes=3", command="sh repro.sh", code=1)
    project.write("checks/lib.sh", "exit 125")
    assert ask(project, "--resume", "--max-probes=20").json["culprit"] == commits[3]
    for path, cause in (("absent", "no such file"), ("..", "not a file or folder inside")):
        assert cause in bisect(project, commits, "--with", path, code=2).err


def test_with_replaces_a_commits_own_file_and_writes_through_no_link(project):
    outside = project.write(project.home / "outside", "mine")
    (project.root / "check.sh").symlink_to(outside)
    commits = history(project, [0, 0, 1])
    (project.root / "check.sh").unlink()
    project.write("check.sh", CHECK)
    assert bisect(project, commits, "--with=check.sh", command="sh check.sh").json["culprit"] == commits[2]
    assert outside.read_text() == "mine"


@pytest.mark.parametrize("where", ["host", pytest.param("container", marks=pytest.mark.docker)])
def test_a_commit_that_hangs_is_a_skip_unless_the_bad_end_hangs_too(project, where):
    if where == "container":
        project.use_container()
    command = f'[ "$(cat code)" != hang ] || sleep 600; {CHECK}'
    commits = history(project, [0, 0, "hang", 0, 1])
    done = bisect(project, commits, "--probe-timeout=2s", command=command)
    assert (done.json["culprit"], " hang " in done.err) == (commits[4], True)
    commits = history(project, [0, 0, "hang", "hang"])
    assert bisect(project, commits, "--probe-timeout=2s", command=command).json["culprit"] == commits[2]
    assert where == "host" or not project.containers()


def test_a_dry_run_shows_the_range_and_a_probe_and_leaves_the_journal_alone(project):
    commits = history(project, [0, 0, 1])
    out = project.tfci("bisect", "--good", commits[0], "--dry-run", "--", "//app:test").out
    assert all(
        text in out for text in (commits[0][:12], commits[2][:12], "2 commits", "--nocache_test_results")
    )
    assert "no bisection to resume" in project.tfci("bisect", "--resume", code=2).err


def test_the_answer_quotes_the_culprits_error(project):
    commits = history(project, [0, 7, 9])
    assert (
        "Error      failed with 7\n"
        in bisect(project, commits, command=f"echo failed with $(cat code); {CHECK}").err
    )


def test_a_script_that_always_fails_is_not_called_flaky(project):
    done = bisect(
        project, history(project, [0] * 9), "--flaky", command="echo no such option; exit 2", code=1
    )
    assert "Every run failed" in done.json["message"]
    assert ("no such option" in done.err, "by the flaky search" in done.err) == (True, False)


def test_match_sees_text_that_is_masked(project):
    commits = history(project, [0, 0, 1])
    command = f"echo $POSTGRES_PASSWORD is down; {CHECK}"
    done = bisect(
        project, commits, "--match=postgres is down", command=command, env={"POSTGRES_PASSWORD": "postgres"}
    )
    assert (done.json["culprit"], "postgres" in done.text) == (commits[2], False)


@pytest.mark.parametrize("flag", ["--confidence=nan", "--match=a{99999999999}", "--probe-timeout=soon"])
def test_an_impossible_value_is_a_usage_error(project, flag):
    assert flag.partition("=")[0] in ask(project, flag, "--command=true", code=2).err


def test_a_resume_with_other_variables_is_refused(project):
    project.job("job", CHECK)
    commits = history(project, [0, 1, 1])
    env = {"TF_BISECT_GOOD": commits[0], "TF_BISECT_BAD": "HEAD", "TF_BISECT_SCRIPT": "job"}
    assert ask(project, env=env).json == ask(project, "--resume", env=env).json
    for name, value in (
        ("TF_BISECT_GOOD", commits[1]),
        ("TF_BISECT_BAD", "HEAD~"),
        ("TF_BISECT_SCRIPT", "other"),
    ):
        assert f"differs in: {name}" in ask(project, "--resume", env=env | {name: value}, code=2).err


def test_a_rebase_and_gc_during_the_search_take_no_commit_away(project):
    commits = history(project, [0] * 6 + [1] * 3)
    paused, go_on = project.home / "paused", project.home / "go-on"
    pause = f'[ "$(cat code)" = 1 ] || {{ touch "{paused}"; until [ -e "{go_on}" ]; do sleep 0.05; done; }}'
    process = project.start("bisect", "--good", commits[0], "--format=json", "--command", f"{pause}; {CHECK}")
    wait_for(paused.exists)
    project.git("reset", "-q", "--hard", commits[0])
    project.git("update-ref", "-d", "ORIG_HEAD")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    go_on.touch()
    assert project.finish(process).json["culprit"] == commits[6]
    assert project.git("for-each-ref", "refs/tfci") == ""


def add_submodule(project, other, name):
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", other.root, name)


def new_repository(project, name):
    other = project.beside(name)
    other.git("init", "-q")
    touch(other, "file")
    return other


def test_a_submodule_that_was_never_initialised_is_left_alone(project):
    add_submodule(project, other := new_repository(project, "unused"), "unused")
    commits = history(project, [0, 0, 1])
    clone = project.beside("clone")
    clone.git("clone", "-q", str(project.root), ".")
    other.root.rename(other.root.with_name("gone"))
    assert bisect(clone, commits, command=f"[ ! -e unused/file ] && {CHECK}").json["culprit"] == commits[2]


def test_a_nested_submodule_comes_from_the_local_copy(project):
    inner, outer = new_repository(project, "inner"), new_repository(project, "outer")
    add_submodule(outer, inner, "inner")
    outer.commit()
    add_submodule(project, outer, "outer")
    project.git("-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive")
    commits = history(project, [0, 0, 1])
    subprocess.run(["rm", "-rf", inner.root, outer.root], check=True)
    assert bisect(project, commits, command=f"cat outer/inner/file && {CHECK}").json["culprit"] == commits[2]


def test_stepping_back_finds_a_pass_between_a_failure_and_commits_that_cannot_be_tested(project):
    commits = history(project, [125] * 9 + [0] * 2 + [1] * 10)
    command = f"[ -e code ] || exit 125; {CHECK}"
    assert ask(project, "--command", command).json["culprit"] == commits[11]


def test_another_failure_is_no_good_end_to_step_back_to(project):
    commits = history(project, ["ok", "ok", "boom", "boom", "other", "boom"])
    command = "[ -e code ] || exit 125; cat code; grep -q ok code"
    assert ask(project, "--match=boom", "--command", command).json["culprit"] == commits[2]


@pytest.mark.parametrize("command", ["./check.sh", "sh check.sh"])
def test_the_commit_that_added_the_script_is_no_fix(project, command):
    old = project.commit()
    project.write("check.sh", "#!/bin/sh\n", executable=True)
    project.commit()
    assert "--with check.sh" in ask(project, "--fixed", "--bad", old, "--command", command, code=1).err


def test_a_longer_limit_tries_a_hanging_commit_again(project):
    commits = history(project, [0, 1])
    command = f'[ "$(cat code)" = 1 ] || sleep 2; {CHECK}'
    assert (
        "took longer"
        in bisect(project, commits, "--no-flaky", "--probe-timeout=1s", command=command, code=1).err
    )
    assert ask(project, "--resume", "--probe-timeout=1m").json["culprit"] == commits[1]


def test_with_replaces_a_path_of_another_kind_and_a_resume_tells_of_an_edit(project):
    project.write("one/inside", "")
    project.write("two", "")
    commits = history(project, [0, 1])
    project.git("rm", "-rq", "one", "two")
    project.write("one", "")
    project.write("two/inside", "")
    killing = project.write(project.home / "kill", "")
    command = f"if rm {killing}; then kill -9 $PPID; fi; cat one two/inside && {CHECK}"
    bisect(project, commits, "--with=one", "--with=two", command=command, code=-9)
    project.write("one", "edited")
    assert "still get one as it was" in ask(project, "--resume").err
    assert "get them as they are now" in ask(project, "--resume").err
