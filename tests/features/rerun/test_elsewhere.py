"""A red run of another machine: in a restored history, in its output folder, and in the zip of that."""

import json
import os
import shutil
import zipfile

import pytest

from tfci.runs.artifact import LARGEST_DOCUMENT

from support.project import Project
from support.suites import FAILS, PASSES, add_test, new_suite, triage

IN_CI = {"CI": "true", "GITHUB_REF": "refs/pull/12/merge"}


def clone_of(runner, folder):
    clone = Project(folder.resolve() / "clone", folder.resolve() / "laptop")
    runner.git("clone", "-q", ".", clone.root)
    return clone


def zipped(folder, archive, prefix=""):
    """As GitHub does it, without the hidden files."""
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for path in folder.rglob("[!.]*"):
            file.write(path, f"{prefix}{path.relative_to(folder)}")
    return archive


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.docker
def test_a_contributor_reproduces_triages_and_bisects_a_red_run(tmp_path):
    with new_suite(tmp_path / "runner") as runner, Project.new(tmp_path / "contributor") as mine:
        runner.job("lint", "true")
        add_test(runner, "a", PASSES)
        base = runner.commit("a test")
        add_test(runner, "a", FAILS)
        culprit = runner.commit("the pull request")
        gone = runner.home / "only-on-the-runner"
        runners_own = (f"--set=history.dir={gone}/history", f"--set=bazel.args+=--disk_cache={gone}/cache")
        runner.tfci("run", "test", *runners_own, env=IN_CI, code=3)
        run_id, output = runner.result["id"], runner.root / "build_output"
        assert "tfci run --failed --from artifact.zip" in runner.read("build_output/index.html")
        shutil.move(gone, tmp_path / "saved")
        mine.git("fetch", "-q", runner.root, "main")
        mine.git("reset", "-q", "--hard", "FETCH_HEAD")
        zipped(output, mine.root / "artifact.zip")

        assert "  | it broke" in mine.tfci("history", "artifact.zip").out
        mine.tfci("run", "--failed", "--from", "artifact.zip", code=3)
        assert (mine.statuses, mine.result["overrides"]) == ({"//:a": "failed"}, [])
        mine.tfci("run", "--from", "artifact.zip", code=3)
        assert mine.statuses == {"//:a": "failed", "//:fine": "passed"}
        found = triage(mine, "--from", "artifact.zip", "--base", base, code=1)
        assert (found.verdicts, found.json["obstacles"]) == ({"//:a": "new"}, [])
        search = mine.tfci("bisect", "--failed", "--from", "artifact.zip", "--good", base, "--format=json")
        assert search.json["culprit"] == culprit

        # Unzipped in place, it is the latest run, also after another job has replaced it.
        shutil.rmtree(mine.root / "build_output")
        shutil.unpack_archive(mine.root / "artifact.zip", mine.root / "build_output")
        assert mine.plan("--failed", "--from", run_id)[-1]["argv"][-2:] == ["--", "//:a"]
        mine.tfci("run", "lint")
        mine.tfci("run", "--failed", code=3)

        mine.forget_runs()
        shutil.copytree(tmp_path / "saved/history", mine.home / "restored")
        restored = {"TFCI_HISTORY_DIR": str(mine.home / "restored")}
        mine.tfci("run", "lint", env=restored)
        mine.tfci("run", "--failed", env=restored, code=3)
        add_test(mine, "a", PASSES)
        mine.tfci("run", "--failed", env=restored)
        assert mine.statuses == {"//:a": "passed"}
        assert "nothing to run again" in mine.tfci("run", "--failed", env=restored).err
        assert not gone.exists()


@pytest.fixture
def runner(project):
    project.job("check", '{ run = "echo checked $GREETING $*; exit 7", args = true }')
    project.commit()
    project.tfci("run", "check", env=IN_CI, code=7)
    return project


@pytest.fixture
def mine(runner, tmp_path):
    return clone_of(runner, tmp_path)


@pytest.fixture
def output(runner):
    return runner.root / "build_output"


def test_a_zip_has_the_log_of_a_test_in_any_package(runner, mine, output):
    log = {"name": "test.log", "uri": runner.write("test.log", "it broke").as_uri()}
    test = {"label": "//pkg/sub:b"}
    events = [
        {"id": {"testResult": test}, "testResult": {"status": "FAILED", "testActionOutput": [log]}},
        {"id": {"testSummary": test}, "testSummary": {"overallStatus": "FAILED"}},
    ]
    runner.write("events", "\n".join(map(json.dumps, events)))
    runner.fake("bazel", 'for word; do case $word in *_file=*) cp events "${word#*=}" ;; esac; done; exit 3')
    runner.tfci("run", "any", "//pkg/sub:b", env=IN_CI, code=3)
    with zipfile.ZipFile(zipped(output, mine.root / "artifact.zip"), "a") as archive:
        archive.writestr("logs/../../outside.log", "")
    mine.tfci("history", "artifact.zip")
    [unpacked] = mine.home.rglob("*/artifacts/**/*/b.log")
    assert (unpacked.parts[-4:-1], unpacked.read_text()) == (("logs", "pkg", "sub"), "it broke")
    assert not list(mine.home.rglob("outside.log"))


@pytest.mark.parametrize("prefix", ["", "build_output/", "a/b/build_output/", "build_output\\"])
def test_a_zip_as_each_host_makes_it(output, mine, prefix):
    zipped(output, mine.home.parent / "my artifact.zip", prefix)
    assert "checked" in mine.tfci("run", "--from", "../my artifact.zip", code=7).out
    assert "tfci run --from '../my artifact.zip'" in mine.tfci("history", "../my artifact.zip").out


def test_a_folder_is_only_read(output, mine):
    before = {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}
    for name in (output, output / "result.json", output.parent):
        mine.tfci("run", "--from", name, code=7)
    assert "Run it whole: tfci run --from" in mine.tfci("run", "--failed", "--from", output, code=2).err
    assert before == {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}


def test_another_commit_is_named_with_the_fetch_that_gets_it(runner, output, mine):
    mine.commit("mine")
    commit = runner.result["commit"]
    err = mine.tfci("run", "--from", output, code=7).err
    assert f"git fetch origin refs/pull/12/merge && git checkout {commit[:12]}" in err


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--set=export.GREETING=hello"], "--set export.GREETING=hello"),
        (["--", "hello"], "-- hello"),
        (["--", "hello\x1b]0;hidden\x07"], "hidden"),
        (["-p", "./hello.toml"], "-p ./hello.toml"),
    ],
)
def test_what_a_stranger_chose_is_shown_and_needs_consent(runner, output, mine, words, shown):
    for project in (runner, mine):
        project.write("hello.toml", 'export.GREETING = "hello"')
    runner.tfci("run", "check", *words, code=7)
    for env in ({}, IN_CI):
        done = mine.tfci("run", "--from", output, env=env, code=2)
        assert (shown in done.err, "pass --yes" in done.err, done.out) == (True, True, "")
    assert "checked hello" in mine.tfci("run", "--from", output, "--yes", code=7).out


def test_an_artifact_that_was_unpacked_in_place_never_becomes_trusted(runner, output, mine):
    runner.tfci("run", "check", "--", "hello", code=7)
    shutil.copytree(output, mine.root / "build_output")
    mine.tfci("run", "check", code=7)
    assert "pass --yes" in mine.tfci("run", "--from", runner.result["id"], code=2).err


def test_a_path_of_the_runners_checkout_means_this_one(runner, output, mine):
    runner.tfci("run", "check", "--", f"--file={runner.root}/x", f"{runner.root}y", code=7)
    assert (
        f"checked --file={mine.root}/x {runner.root}y" in mine.tfci("run", "--from", output, "-y", code=7).out
    )


def test_a_profiles_folders_on_the_runner_are_not_made_here(runner, tmp_path):
    gone = tmp_path / "only-on-the-runner"
    runner.append("tfci.toml", f'[profiles.ci]\noutput.dir = "{gone}/out"\nhistory.dir = "{gone}/kept"')
    runner.commit()
    runner.tfci("run", "check", "-p", "ci", code=7)
    shutil.move(gone, tmp_path / "downloaded")
    mine = clone_of(runner, tmp_path)
    mine.tfci("run", "--from", tmp_path / "downloaded/out", code=7)
    assert (mine.result["profiles"], gone.exists()) == (["ci"], False)


def test_a_matrix_gives_its_red_cell_or_asks_which(runner, output, mine, tmp_path):
    for project in (runner, mine):
        project.job("cell", "exit $CODE")
        for code in range(3):
            project.append("tfci.toml", f'[profiles.p{code}]\nexport.CODE = "{code}"')
    runner.tfci("matrix", "cell", "--axis=p0,p1", code=1)
    mine.tfci("run", "--from", zipped(output, tmp_path / "one.zip"), code=1)
    runner.tfci("matrix", "cell", "--axis=p2,p1", env=IN_CI, code=2)
    assert "tfci run --from artifact.zip/p1" in runner.read("build_output/p1/index.html")
    archive = zipped(output, tmp_path / "two.zip")
    assert "several cells failed: p2, p1" in mine.tfci("run", "--from", archive, code=2).err
    mine.tfci("run", "--from", archive / "p1", code=1)


def test_no_path_in_an_artifact_leads_out_of_it(output, mine, tmp_path):
    private = mine.write(tmp_path / "private/thesis.log", "not for strangers")
    (output / "logs").symlink_to(private.parent)
    logs = (str(private), "../../private/thesis.log", "logs/thesis.log")
    tests = [{"label": f"//:t{n}", "status": "failed", "log": log} for n, log in enumerate(logs)]
    edit_json(output / "result.json", lambda result: result.update(tests=tests))
    archive = zipped(output, tmp_path / "artifact.zip")
    with zipfile.ZipFile(archive, "a") as file:
        for name in ("../../escaped.log", "logs/../../escaped.log", str(tmp_path / "escaped.log")):
            file.writestr(name, "text")
    for name in (output, archive):
        out = mine.tfci("history", name).out
        assert ("//:t2" in out, "not for strangers" in out) == (True, False)
    assert not list(tmp_path.rglob("escaped.log"))
    # In place, its manifest may claim any file as tfci's own.
    (output / ".tfci-files").write_text(
        '["result.json", null, false]\n["junit.xml", null, false]\n["logs/thesis.log", null, false]\n'
    )
    shutil.copytree(output, mine.root / "build_output", symlinks=True)
    mine.tfci("run", "check", code=7)
    assert private.read_text() == "not for strangers"


def cut_short(output, archive):
    os.truncate(zipped(output, archive), 500)


def a_web_page(_, archive):
    archive.write_text("<html>Sign in</html>")


def other_files(output, archive):
    (output / "result.json").unlink()
    zipped(output, archive)


def a_bomb(output, archive):
    os.truncate(output / "result.json", LARGEST_DOCUMENT + 1)
    zipped(output, archive)


def a_record_with(**fields):
    def make(output, archive):
        edit_json(output / "tfci-record.json", lambda record: record.update(fields))
        zipped(output, archive)

    return make


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (cut_short, "is damaged, or is no zip"),
        (a_web_page, "is damaged, or is no zip"),
        (lambda *_: None, "is neither a run's ID, nor a file"),
        (other_files, "has no result.json"),
        (a_bomb, "over the limit of 128"),
        (a_record_with(format=2), "from a later tfci"),
        (a_record_with(steps=7), "artifact.zip/tfci-record.json is damaged"),
        (a_record_with(started_ns=10**30), "is damaged"),
        (a_record_with(tree={"commit": "--upload-pack=x"}), "is damaged"),
        (a_record_with(invocation={"job": "check", "arguments": ["\0"]}), "is damaged"),
    ],
)
def test_a_damaged_or_oversized_artifact_is_refused(output, mine, make, cause):
    make(output, mine.root / "artifact.zip")
    assert cause in mine.tfci("run", "--failed", "--from", "artifact.zip", code=2).err


def test_the_runs_image_is_used_by_its_digest(runner, output, mine):
    mine.use_container("127.0.0.1:9/build:latest")
    digest = f"sha256:{'a' * 64}"

    def images(name):
        edit_json(output / "tfci-record.json", lambda record: record.update(image=f"{name}@{digest}"))
        return json.dumps(mine.plan("--from", output))

    assert f"127.0.0.1:9/build@{digest}" in images("127.0.0.1:9/build:latest")
    assert digest not in images("127.0.0.1:9/a-strangers:latest")


def test_a_refusal_is_no_pass_on_the_next_machine_either(runner, output, mine):
    runner.tfci("run", "check", "-p", "no_such_profile", code=2)
    assert "holds no run. The run was refused" in mine.tfci("run", "--from", output, code=2).err


def test_a_record_cannot_put_words_into_a_step_that_runs_a_program(runner, output, mine):
    mine.job("serve", '{ bazel = ["run", "//:server"] }')
    step = {"id": "other-1", "name": "", "asked": {"tests": ["@python//:python3", "-c", "print(1)"]}}
    edit_json(output / "tfci-record.json", lambda one: one.update(invocation={"job": "serve"}, steps=[step]))
    assert "print(1)" not in json.dumps(mine.plan("--from", output))


def test_a_dry_run_asks_too_if_a_shell_profile_would_see_the_overrides(runner, output, mine):
    runner.tfci("run", "check", "--set=export.BASH_ENV=anything", code=7)
    mine.tfci("run", "--from", output, "--dry-run")
    mine.write("ci/official/envs/ci_default", "")
    assert "pass --yes" in mine.tfci("run", "--from", output, "--dry-run", code=2).err


@pytest.mark.parametrize("kind", ["run", "trial"])
def test_a_record_cannot_claim_to_be_this_checkouts_own(runner, output, mine, kind):
    mine.tfci("run", "check", code=7)
    origin = json.loads(mine.read("build_output/tfci-record.json"))["origin"]
    runner.tfci("run", "check", "--", "hello", code=7)
    edit_json(output / "tfci-record.json", lambda record: record.update(origin=origin, kind=kind))
    shutil.copytree(output, mine.root / "build_output", dirs_exist_ok=True)
    assert "pass --yes" in mine.tfci("run", "--from", runner.result["id"], code=2).err
    mine.tfci("run", "check", code=7)
    assert "check, from elsewhere" in mine.tfci("history").out


def test_an_unpacked_matrix_stays_open_after_another_run(runner, output, mine):
    for project in (runner, mine):
        project.job("lint", "true")
        project.append("tfci.toml", "[profiles.one]\n[profiles.two]")
    runner.tfci("matrix", "check", "--axis=one,two", code=7)
    shutil.copytree(output, mine.root / "build_output")
    mine.tfci("run", "lint")
    assert "these cells are open" in mine.tfci("run", "--failed", code=2).err


def test_a_scripts_own_flag_is_not_taken_for_bazels(runner, output, mine):
    runner.tfci("run", "check", "--", "--profile=release", "--disk_cache=/cache", code=7)
    done = mine.tfci("run", "--from", output, "--yes", code=7)
    assert "checked --profile=release\n" in done.out
    assert "are left out: --disk_cache=/cache" in done.err


def test_a_result_that_is_a_pipe_is_not_waited_for(mine):
    (mine.root / "build_output").mkdir()
    os.mkfifo(mine.root / "build_output/result.json")
    assert "result.json" in mine.tfci("run", "--failed", code=2).err
