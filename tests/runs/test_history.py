"""Keeping runs: what is recorded, the limits, and what damage and kills may do."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tfci.bazel.arguments import full_label
from tfci.report.recording import LARGEST_KEPT_FILE

from support.project import REPOSITORY, wait_for


@pytest.fixture
def jobs(project):
    project.job("pass", "echo all is well")
    project.job("fail", "echo it broke; exit 7")
    project.job(
        "wait",
        "echo waiting; touch $XDG_STATE_HOME/started; until [ -e $XDG_STATE_HOME/go ]; do sleep 0.1; done",
    )
    project.commit()
    return project


def start_waiting(project):
    process = project.start("run", "wait")
    wait_for((project.home / "state/started").exists)
    return process


def kept(run, name):
    return Path(run["output"], name).read_text()


def test_every_run_is_kept_outside_the_checkout_and_opens_by_its_id(jobs):
    jobs.tfci("run", "fail", code=7)
    jobs.write("new.txt", "uncommitted")
    jobs.tfci("run", "pass")
    second, first = runs = jobs.history()
    assert [(run["job"], run["verdict"], run["dirty"]) for run in runs] == [
        ("pass", "passed", True),
        ("fail", "failed", False),
    ]
    assert (second["id"], second["commit"]) == (jobs.result["id"], jobs.git("rev-parse", "HEAD"))
    assert not Path(first["output"]).is_relative_to(jobs.root)
    assert all("it broke" in kept(first, name) for name in ("script.log", "index.html", "junit.xml"))
    assert json.loads(kept(first, "result.json"))["exit_code"] == 7
    assert [line.split()[0] for line in jobs.tfci("history").out.splitlines()] == [second["id"], first["id"]]
    assert "FAILED fail" in jobs.tfci("history", first["id"]).out
    assert jobs.history(first["id"]) == [first]
    assert "has no run '0123abcd'" in jobs.tfci("history", "0123abcd", code=2).err


def test_a_target_may_have_the_name_of_a_folder(jobs):
    jobs.write("app/result.json", "{}")
    jobs.tfci("run", "pass")
    assert "No run in the history has the test //:app" in jobs.tfci("history", "app").out
    assert "PASSED pass" in jobs.tfci("history", "build_output").out


def test_what_bazel_and_tfci_leave_in_the_checkout_is_not_dirt(jobs):
    (jobs.root / "bazel-bin").symlink_to(jobs.home)
    for name in ("MODULE.bazel.lock", "build_output/mine", "kept/mine"):
        jobs.write(name, "text")
    jobs.tfci("run", "pass", "--set=history.dir=kept")
    assert jobs.result["dirty"] is False


def test_the_history_has_a_page_even_if_the_output_folder_has_none(jobs):
    jobs.write("build_output/index.html", "mine")
    jobs.tfci("run", "pass", "--set=output.index_html=0")
    assert "Passed" in kept(jobs.history()[0], "index.html")


def test_a_run_that_waited_has_the_commit_that_it_built(jobs):
    jobs.job("stage", "echo ${commit} >$XDG_STATE_HOME/staged")
    jobs.commit()
    first = start_waiting(jobs)
    second = jobs.start("run", "stage")
    assert b"Waiting for another" in second.stdout.readline()
    commit = jobs.commit("made during the wait")
    (jobs.home / "state/go").touch()
    for process in (first, second):
        jobs.finish(process)
    assert jobs.result["commit"] == (jobs.home / "state/staged").read_text().strip() == commit


def test_git_says_why_it_refuses_a_checkout(jobs):
    jobs.job("stage", "echo ${commit}")
    jobs.env["GIT_TEST_ASSUME_DIFFERENT_OWNER"] = "1"
    assert "dubious ownership" in jobs.tfci("run", "pass").err
    for command in (["triage"], ["run", "stage"], ["bisect", "--good=a", "--bad=b", "pass"]):
        assert "dubious ownership" in jobs.tfci(*command, code=2).err


def test_a_killed_run_keeps_its_log_and_is_no_pass(jobs):
    jobs.tfci("run", "pass")
    process = start_waiting(jobs)
    wait_for(lambda: "\nwaiting" in jobs.read("build_output/script.log"))
    process.kill()
    process.wait()
    assert "names no failed target" in jobs.tfci("run", "--failed", code=2).err
    assert "did not finish" in jobs.tfci("triage", code=1).out
    jobs.tfci("run", "pass")
    killed = jobs.history()[1]
    assert (killed["verdict"], "\nwaiting" in kept(killed, "script.log")) == ("interrupted", True)


def test_checkouts_that_share_a_history_run_at_once(jobs):
    checkouts = [jobs.beside(f"copy{number}") for number in range(6)]
    for checkout in checkouts:
        checkout.job("pass", "true")
        checkout.env["TFCI_HISTORY_DIR"] = str(jobs.home / "shared")
    for _ in range(2):
        for process in [checkout.start("run", "pass") for checkout in checkouts]:
            assert "Warning" not in jobs.finish(process).err
    assert [run["verdict"] for run in checkouts[0].history()] == ["passed"] * 12


def overwrite(index):
    index.write_bytes(os.urandom(5000))


def truncate(index):
    os.truncate(index, 5000)


def drop_a_table(index):
    with closing(sqlite3.connect(index)) as database:
        database.execute("DROP TABLE outcomes")


def change_a_byte(index):
    index.write_bytes(index.read_bytes().replace(b"TABLE labels", b"TA\xffLE labels"))


@pytest.mark.parametrize("damage", [overwrite, truncate, drop_a_table, change_a_byte])
def test_a_damaged_index_is_a_warning_and_is_made_again(jobs, damage):
    jobs.tfci("run", "pass")
    damage(jobs.state("history/tfci-index.sqlite"))
    assert "is damaged" in jobs.tfci("run", "fail", code=7).err
    assert [run["job"] for run in jobs.history()] == ["fail", "pass"]


def test_a_locked_index_is_one_warning_and_loses_no_run(jobs):
    jobs.tfci("run", "pass")
    with closing(sqlite3.connect(jobs.state("history/tfci-index.sqlite"), isolation_level=None)) as database:
        database.execute("BEGIN EXCLUSIVE")
        assert jobs.tfci("run", "pass").err.count("The history is not up to date") == 1
    assert [run["verdict"] for run in jobs.history()] == ["passed"] * 2


def test_a_senseless_row_of_the_index_is_replaced(jobs):
    jobs.tfci("run", "pass")
    with closing(sqlite3.connect(jobs.state("history/tfci-index.sqlite"), isolation_level=None)) as database:
        database.execute("UPDATE runs SET folder = 7, size = 1e12, started_ns = NULL")
    assert "Warning" not in jobs.tfci("run", "pass").err
    assert [run["verdict"] for run in jobs.history()] == ["passed"] * 2


@pytest.mark.parametrize("copied", ["tfci-runs", "."])
def test_another_runners_runs_are_listed_and_pruned(jobs, copied):
    """With ".", its index takes the place of this one's, as when a cache is unpacked over the folder."""
    for folder, count in (("theirs", 2), ("mine", 1)):
        jobs.env["TFCI_HISTORY_DIR"] = str(jobs.home / folder)
        for _ in range(count):
            jobs.tfci("run", "pass")
    shutil.copytree(jobs.home / "theirs" / copied, jobs.home / "mine" / copied, dirs_exist_ok=True)
    shutil.copytree(jobs.home / "mine", jobs.home / "unread")
    assert len(jobs.history()) == 3
    jobs.tfci("run", "pass", f"--set=history.dir={jobs.home}/unread", "--set=history.max_runs=2")
    assert len(list(jobs.home.glob("unread/tfci-runs/*"))) == 2


@pytest.mark.parametrize("names", [["tfci-record.json"], ["tfci-record.json", "result.json"]])
def test_a_damaged_red_run_is_not_taken_for_a_pass(jobs, names):
    jobs.tfci("run", "fail", code=7)
    for path in (Path(jobs.history()[0]["output"], name) for name in names):
        path.write_bytes(bytes(path.stat().st_size))
    shutil.rmtree(jobs.root / "build_output")
    jobs.state("bookmark.json").unlink()
    jobs.tfci("run", "pass")
    listed = jobs.history()
    jobs.tfci("run", "--failed", code=2)
    assert jobs.tfci("triage", code=None).code
    jobs.state("history/tfci-index.sqlite").unlink()
    assert jobs.history() == listed


def test_a_cell_that_never_ran_is_open_until_it_has(jobs):
    jobs.job("cell", "test -z $STOP || test -e $XDG_STATE_HOME/go")
    jobs.append("tfci.toml", '[profiles.one]\nexport.STOP = "1"\n[profiles.two]')
    jobs.tfci("matrix", "cell", "--axis=one,two", "--fail-fast", code=1)
    (jobs.home / "state/go").touch()
    jobs.tfci("run", "cell", "-p", "one")
    for command in (["run", "--failed"], ["triage"]):
        assert "never ran: two" in jobs.tfci(*command, code=2).err
    jobs.tfci("run", "cell", "-p", "two")
    assert "nothing to run again" in jobs.tfci("run", "--failed").err


def test_a_secret_in_a_files_name_is_not_recorded(jobs):
    jobs.job("leak", "echo x >f-$MY_TOKEN; exit 1")
    for _ in range(2):
        jobs.tfci("run", "leak", env={"MY_TOKEN": "s3cr3t-0f-th3-j0b"}, code=1)
        record = jobs.read("build_output/tfci-record.json")
        assert ("f-***" in record, "s3cr3t" in record) == (True, False)


def test_a_job_that_was_refused_is_not_closed_by_another(jobs):
    jobs.job("test", "true")
    jobs.tfci("run", "test", "-p", "no_such_profile", code=2)
    jobs.tfci("run", "mistyped", code=2)
    jobs.tfci("run", "pass")
    for command in (["run", "--failed"], ["triage"]):
        assert "The last run of 'test' was refused" in jobs.tfci(*command, code=2).err
    jobs.tfci("run", "test")
    assert "nothing to run again" in jobs.tfci("run", "--failed").err


def test_a_later_format_is_a_warning_and_is_left_alone(jobs):
    jobs.tfci("run", "pass")
    index = jobs.state("history/tfci-index.sqlite")
    with closing(sqlite3.connect(index)) as database:
        database.execute("PRAGMA user_version = 99")
    before = index.read_bytes()
    assert "has format 99, from a later tfci" in jobs.tfci("run", "pass").err
    assert "has format 99" in jobs.tfci("history", code=125).err
    assert index.read_bytes() == before


def test_an_unwritable_history_is_one_warning_and_catches_up_later(jobs):
    blocker = jobs.write(jobs.home / "kept", "a file")
    jobs.env["TFCI_HISTORY_DIR"] = str(blocker)
    for job, code in (("pass", 0), ("fail", 7)):
        assert jobs.tfci("run", job, code=code).err.count("The history is not up to date") == 1
    blocker.unlink()
    jobs.tfci("run", "pass")
    assert [run["job"] for run in jobs.history()] == ["pass", "fail"]


def test_the_oldest_runs_go_first_but_not_one_whose_failures_are_open(jobs):
    jobs.env["TFCI_HISTORY_MAX_RUNS"] = "3"
    for job, code in [("pass", 0), ("fail", 7), *[("pass", 0)] * 3]:
        jobs.tfci("run", job, code=code)
    runs = jobs.history()
    assert [run["job"] for run in runs] == ["pass", "pass", "fail"]
    assert {path.name for path in jobs.state("history/tfci-runs").iterdir()} == {run["id"] for run in runs}


def test_an_empty_variable_sets_no_limit(jobs):
    for _ in range(2):
        jobs.tfci("run", "pass", env={"TFCI_HISTORY_MAX_RUNS": "", "TFCI_HISTORY_MAX_SIZE": ""})
    assert len(jobs.history()) == 2


def test_the_size_limit_spares_only_the_latest_run(jobs):
    jobs.job("long", "head -c 400000 /dev/zero | tr '\\0' '\\n'")
    for _ in range(3):
        jobs.tfci("run", "long", "--set=history.max_size=1M")
    assert len(jobs.history()) == 2
    jobs.tfci("run", "long", "--set=history.max_size=1k")
    assert [run["id"] for run in jobs.history()] == [jobs.result["id"]]


def test_of_a_huge_log_the_end_is_kept(jobs):
    jobs.job("huge", f"head -c {LARGEST_KEPT_FILE + 10**6} /dev/zero | tr '\\0' '\\n'")
    with open(os.devnull, "w") as nowhere:
        jobs.finish(jobs.start("run", "huge", stdout=nowhere))
    log = kept(jobs.history()[0], "script.log")
    assert log.startswith("[tfci kept only the end")
    assert len(log) < LARGEST_KEPT_FILE + 100
    assert "PASSED huge" in log[-100:]


def test_clean_shows_the_size_and_removes_only_the_runs_when_asked(jobs):
    mine = jobs.write(jobs.home / "kept/runs/20250101/notes.txt", "mine")
    jobs.env["TFCI_HISTORY_DIR"] = str(jobs.home / "kept")
    jobs.tfci("run", "pass")
    assert f"The history in {jobs.home}/kept takes " in jobs.tfci("clean").out
    jobs.tfci("clean", "--history", "--dry-run")
    assert len(jobs.history()) == 1
    jobs.tfci("clean", "--history")
    assert (jobs.history(), mine.read_text()) == ([], "mine")
    jobs.tfci("run", "pass")
    assert len(jobs.history()) == 1


def test_a_pipeline_can_restore_the_history_in_another_place(jobs):
    jobs.tfci("run", "fail", "--set=history.dir=../cached", code=7)
    jobs.git("clone", "-q", ".", "../clone")
    clone = jobs.beside("clone")
    shutil.move(jobs.root.parent / "cached", clone.root / "restored")
    clone.env["TFCI_HISTORY_DIR"] = "restored"
    [run] = clone.history()
    assert "it broke" in kept(run, "script.log")
    assert f"Run {run['id']} of 'fail' names no failed target" in clone.tfci("run", "--failed", code=2).err


def test_a_second_bisection_leaves_the_first_ones_logs_in_the_history(jobs):
    jobs.write("broken", "")
    jobs.commit()
    for word in ("first", "second"):
        jobs.tfci("bisect", "--good=HEAD~", "--bad=HEAD", f"--command=echo {word}; test ! -e broken")
    _, first = jobs.history()
    assert (first["kind"], first["verdict"]) == ("bisection", "culprit")
    logs = list(Path(first["output"]).glob("*/script.log"))
    assert logs
    assert all(
        "\nfirst\n" in log.read_text() and log.parent.name in kept(first, "index.html") for log in logs
    )
    assert "index.html" in jobs.tfci("history", first["id"]).out
    assert "There is no last run" in jobs.tfci("run", "--failed", code=2).err


def test_the_first_releases_last_run_is_kept_before_it_is_replaced(jobs):
    jobs.write("build_output/result.json", (REPOSITORY / "tests/formats/1/result.json").read_bytes())
    jobs.write("build_output/script.log", "hours of work")
    jobs.tfci("run", "pass")
    assert kept(jobs.history()[1], "script.log") == "hours of work"
    assert [run["status"] for run in jobs.history("//showcase:timeout_test")] == ["timeout"]
    assert "//showcase:timeout_test" in jobs.plan("--failed")[-1]["argv"]


def test_a_red_run_of_the_first_release_counts_whatever_the_history_has(jobs):
    """Both releases may share a checkout, and the first one writes only to the output folder."""
    jobs.tfci("run", "pass")
    file = jobs.write("build_output/result.json", (REPOSITORY / "tests/formats/1/result.json").read_bytes())
    assert "//showcase:timeout_test" in jobs.plan("--failed")[-1]["argv"]
    assert "does not record its code" in jobs.tfci("triage", code=2).err
    os.utime(file, (0, 0))
    assert "//showcase:timeout_test" in jobs.plan("--failed")[-1]["argv"]


@pytest.mark.parametrize(
    "refused",
    [
        ["run", "no_such_job"],
        ["--no-such-option", "run", "pass"],
        ["run", "pass", "--no-such-option"],
        ["run", "pass", "-p", "no_such_profile"],
        ["run", "pass", "--set=no.such=key"],
        ["matrix", "pass", "--axis=no_such_profile"],
    ],
)
def test_an_earlier_pass_is_not_taken_for_a_run_that_was_refused(jobs, refused):
    moved = "--set=output.dir=build_output/moved"
    jobs.tfci("run", "pass", moved)
    jobs.tfci(*refused, moved, "--dry-run", code=2)
    jobs.tfci("triage")
    jobs.tfci(*refused, moved, code=2)
    result = json.loads(jobs.read("build_output/moved/result.json"))
    assert (result["verdict"], result["exit_code"]) == ("error", 2)
    assert [path.name for path in jobs.root.glob("build_output/moved/[!.]*.*")] == ["result.json"]
    assert "The latest run was refused" in jobs.tfci("triage", code=1).out
    assert "The latest run was refused" in jobs.tfci("run", "--failed", code=2).err
    assert [run["verdict"] for run in jobs.history()] == ["passed"]


def test_a_pass_of_other_code_or_a_step_that_is_no_test_clears_nothing(jobs):
    jobs.tfci("run", "pass")
    jobs.commit()
    assert "The commit has changed" in jobs.tfci("triage", code=1).out
    jobs.tfci("run", "fail", code=7)
    assert "failed, and it is no test" in jobs.tfci("triage", code=1).out


@pytest.mark.parametrize(
    ("typed", "package", "label"),
    [
        ("//app", "", "//app:app"),
        ("@@//app:test", "lib", "//app:test"),
        ("test", "", "//:test"),
        (":test", "app", "//app:test"),
        ("sub:test", "app", "//app/sub:test"),
        ("@other//app:test", "lib", "@other//app:test"),
    ],
)
def test_a_target_may_be_typed_as_for_bazel(typed, package, label):
    assert full_label(typed, package) == label
