"""`history --push`, and reading what it pushed, against real git."""

import json
import os
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tfci.runs import compaction, shared, timings
from tfci.runs.record_file import record_json
from tfci.workspace import scratch_clone

from support import servers
from support.project import Project
from support.shared_histories import PASSED, files_in, git, new_record, new_remote, push, runs, write_file


@pytest.fixture
def remote(project):
    made = new_remote(project.root.with_name("remote.git"))
    project.write("tfci.toml", 'history.remote = "origin"\n')
    project.job("job", "true")
    project.commit()
    project.git("remote", "add", "origin", made)
    project.git("push", "-q", "origin", "main")
    return made


def runner(remote, name="runner"):
    """A new machine, with a shallow clone."""
    root = remote.with_name(name)
    git(remote.parent, "clone", "-q", "--depth=1", f"file://{remote}", root)
    return Project(root, remote.with_name(f"{name}-home"))


def run(project, *args, code=0):
    return project.tfci("run", "job", "--format=json", *args, code=code).json["id"]


def ids(project, *args):
    return [row["id"] for row in project.history(*args)]


def test_another_machine_sees_a_pushed_run_and_a_clone_does_not_download_it(project, remote):
    run_id = run(project)
    before = project.git("count-objects"), project.git("for-each-ref")
    assert "Added 1 run" in project.tfci("history", "--push").out
    assert (project.git("count-objects"), project.git("for-each-ref")) == before
    assert "No run is new" in project.tfci("history", "--push").out
    assert ids(project) == [run_id]

    other = runner(remote)
    assert [(row["id"], row["output"]) for row in other.history()] == [(run_id, None)]
    assert "shared history" in other.tfci("history", run_id).out
    assert "has no run 'ffffffff'" in other.tfci("history", "ffffffff", code=2).err
    with pytest.raises(subprocess.CalledProcessError):
        git(other.root, "cat-file", "-e", git(remote, "rev-parse", shared.REF))


def test_a_job_with_none_of_the_project_pushes_folders_and_zips(project, remote, tmp_path):
    first = run(project)
    shutil.make_archive(tmp_path / "first", "zip", project.root / "build_output")
    project.tfci("matrix", "job", "--axis=py311,py312")
    shutil.make_archive(tmp_path / "matrix", "zip", project.root, "build_output")
    second = run(project, "--set", f"output.dir={tmp_path}/downloads/plain")
    run(project, "--set", f"output.dir={tmp_path}/downloads/deeper/build_output")
    pusher = Project(tmp_path / "empty", tmp_path / "empty-home")
    paths = (tmp_path / "first.zip", tmp_path / "matrix.zip", tmp_path / "downloads")
    done = pusher.tfci("history", "--push", *paths, "--format=json", f"--set=history.remote={remote}")
    assert {first, second} < set(done.json["pushed"]) == set(ids(project)) == set(ids(runner(remote)))


def test_a_zip_is_unpacked_only_inside_tfcis_folder(project, remote, tmp_path):
    run_id = run(project)
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        for name in ("result.json", "tfci-record.json"):
            archive.writestr(f"/../../{name}", project.read(f"build_output/{name}"))
    assert project.tfci("history", "--push", tmp_path / "odd.zip", "--format=json").json["pushed"] == [run_id]
    assert list(project.home.glob("cache/tfci/checkouts/*/artifacts/*/*/*/result.json"))


def test_a_fetch_that_a_push_overtakes_is_tried_again(project, remote):
    push(remote, [new_record(1, {})])
    earlier = git(remote, "rev-parse", shared.REF)
    push(remote, [new_record(2, {})])
    calls = project.home / "calls"
    moved = f"git -C {remote} update-ref {shared.REF} {earlier}; exit 1"
    script = f'#!/bin/sh\necho >>{calls}; [ $(wc -l <{calls}) != 2 ] || {{ {moved}; }}\ngit upload-pack "$@"'
    project.git(
        "config", "remote.origin.uploadpack", project.write(project.home / "up", script, executable=True)
    )
    assert ids(project) == ["00000001"]


def test_a_record_names_no_secret_and_no_file_of_its_machine(project, remote):
    project.write("private-notes.txt", "mine")
    token = "d41f8c0b7a6e5d4c3b2a19087766"
    run(project, "--set", f"export.API_TOKEN={token}", "--set", f"output.dir={project.root}/out")
    project.tfci("history", "--push")
    stored = "".join(git(remote, "show", f"{shared.REF}:{name}") for name in files_in(remote))
    assert '"dirty":true' in stored
    assert [text for text in (token, "private-notes", str(project.root.parent)) if text in stored] == []


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--push", "--set=history.remote="], "needs history.remote"),
        (["--push", "absent"], "neither a file nor a folder"),
        (["--push", ".git"], "has no result.json"),
        (["--push", "tfci.toml"], "no zip"),
        (["--push", "--flaky"], "Choose one"),
        (["//a", "//b"], "Name one"),
    ],
)
def test_mistakes(project, remote, args, said):
    assert said in project.tfci("history", *args, code=2).err


def test_nothing_is_pushed_if_one_folder_is_damaged(project, remote):
    run(project)
    shutil.copytree(project.root / "build_output", project.home / "cut")
    (project.home / "cut/tfci-record.json").write_text('{"format":1,"verd')
    assert "is damaged" in project.tfci("history", "--push", "build_output", project.home / "cut", code=2).err
    assert git(remote, "for-each-ref", shared.REF) == ""


def writers(project, remote, count):
    """Return an output folder for each of some writers, and the IDs of their runs."""
    folders = [project.home / f"out-{number}" for number in range(count)]
    return folders, {run(project, "--set", f"output.dir={folder}") for folder in folders}


@pytest.mark.slow
def test_sixteen_writers_at_once_lose_no_run(project, remote):
    folders, pushed = writers(project, remote, 16)
    for process in [project.start("history", "--push", folder) for folder in folders]:
        assert "Added 1 run" in project.finish(process).out
    assert set(ids(runner(remote))) == pushed


@pytest.mark.parametrize("hook", ["pre-receive", "post-receive"])
def test_a_kill_during_a_push_loses_no_run(project, remote, hook):
    folders, pushed = writers(project, remote, 2)
    project.tfci("history", "--push", folders[0])
    pid = project.home / "pid"
    # The hook kills tfci and its git, while the remote has the objects, before or after it moves the ref.
    script = f"#!/bin/sh\nwhile [ ! -s {pid} ]; do sleep 0.05; done\nrm $0\nkill -9 $(cat {pid}) 0\n"
    project.write(remote / "hooks" / hook, script, executable=True)
    process = project.start("history", "--push", folders[1], env={"TMPDIR": str(project.home)})
    pid.write_text(str(process.pid))
    project.finish(process, code=-9)
    other = runner(remote)
    assert len(ids(other)) == (1 if hook == "pre-receive" else 2)
    project.tfci("history", "--push", folders[1])
    assert set(ids(other)) == pushed


def test_a_remote_that_refuses_a_push_is_named_and_can_still_be_read(project, remote):
    first = run(project)
    project.tfci("history", "--push")
    project.write(remote / "hooks/pre-receive", "#!/bin/sh\necho forks cannot push; exit 1", executable=True)
    run(project)
    assert "forks cannot push" in project.tfci("history", "--push", code=125).err
    assert ids(runner(remote)) == [first]


def test_a_missing_or_silent_remote_is_a_warning_without_its_token(project, remote, monkeypatch):
    monkeypatch.setattr(scratch_clone, "READ_SECONDS", 1)
    project.use_subprocess, run_id = False, run(project)
    with servers.silent_server() as url:
        for address in ("absent", url.replace("://", "://user:s3cr3t-t0ken-of-mine@")):
            env = {"GIT_ALLOW_PROTOCOL": "file:http", "TFCI_HISTORY_REMOTE": address, "no_proxy": "*"}
            done = project.tfci("--verbose", "history", env=env)
            assert run_id in done.out
            assert "The shared history is not used" in done.err
            assert "s3cr3t" not in done.text
    assert "no answer" in done.err


def test_the_checkouts_own_login_is_used(project, remote):
    """As actions/checkout leaves it: in a file that only this repository includes."""

    def backend(environ, start_response):
        if environ.get("HTTP_AUTHORIZATION") != "bearer right":
            start_response("403 Forbidden", [])
            return []
        cgi = {name: value for name, value in environ.items() if isinstance(value, str)}
        cgi |= {"GIT_PROJECT_ROOT": str(remote.parent), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "job"}
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        answer = subprocess.run(["git", "http-backend"], env=cgi, input=body, capture_output=True).stdout
        head, _, content = answer.partition(b"\r\n\r\n")
        start_response("200 OK", [tuple(line.split(": ", 1)) for line in head.decode().split("\r\n")])
        return [content]

    run_id = run(project)
    project.env |= {"GIT_ALLOW_PROTOCOL": "http", "no_proxy": "*"}
    with servers.serve(backend) as url:
        project.git("remote", "set-url", "origin", f"{url}/{remote.name}")
        assert "403" in project.tfci("history", "--push", code=125).err
        login = project.write(
            project.home / "login", f'[http "{url}/"]\nextraheader = Authorization: bearer right'
        )
        project.git("config", f"includeIf.gitdir:{project.root}/.git.path", login)
        project.tfci("history", "--push")
        project.forget_runs()
        assert ids(project) == [run_id]


def _with_counts(failed, count):
    return record_json(new_record(1, {"//:a": runs(failed, count)}))


DAMAGE = {
    "cut short": lambda: record_json(new_record(1, {}))[:50],
    "no object": lambda: b"[]",
    "deep": lambda: b"[" * 100_000,
    "more failures than runs": lambda: _with_counts(3, 2),
    "too many runs": lambda: _with_counts(1, 10**15),
    "another run's file": lambda: record_json(new_record(2, {})),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_history_is_not_used_until_a_push_mends_it(project, remote, damage):
    push(remote, [new_record(1, {}), new_record(2, {})])
    write_file(remote, files_in(remote)[0], DAMAGE[damage]())
    done = project.tfci("history", "--format=json")
    assert (done.json["runs"], "is damaged" in done.err) == ([], True)
    run_id = run(project)
    assert "has lost" in project.tfci("history", "--push").err
    assert ids(runner(remote)) == [run_id, "00000002"]


def test_a_ref_that_holds_something_else_is_replaced(project, remote):
    git(remote, "update-ref", shared.REF, "main")
    assert "is damaged" in project.tfci("history").err
    run_id = run(project)
    project.tfci("history", "--push")
    assert ids(runner(remote)) == [run_id]
    assert git(remote, "rev-parse", "main") == project.git("rev-parse", "HEAD")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("tfci-history.json", b'{"format": 2}', "from a later tfci"),
        ("1-00000009.json", b'{"format": 2}', "from a later tfci"),
        ("huge", b" " * (50 << 20), "has more than"),
    ],
    ids=["later", "later record", "huge"],
)
def test_a_history_that_cannot_be_read_is_left_as_it_is(project, remote, name, content, said):
    push(remote, [new_record(1, {})])
    write_file(remote, name, content)
    before = git(remote, "rev-parse", shared.REF)
    run(project)
    assert said in project.tfci("history").err
    assert said in project.tfci("history", "--push", code=125).err
    assert git(remote, "rev-parse", shared.REF) == before


def test_a_download_stops_at_the_limit(project, remote, monkeypatch):
    monkeypatch.setattr(scratch_clone, "LARGEST_DOWNLOAD", 1 << 20)
    project.use_subprocess = False
    push(remote, [new_record(1, {})])
    write_file(remote, "noise", os.urandom(2 << 20))
    assert "has sent more than" in project.tfci("history").err


def test_another_projects_runs_are_left_out(project, remote):
    push(remote, [new_record(1, {}), new_record(2, {}, project="other:.")])
    assert ids(project) == ["00000001"]


@pytest.fixture
def ranked(project, remote):
    def at(number, **outcomes):
        tests = {"//app:often": PASSED, "//app/ui:seldom": PASSED, "//apple:broken": PASSED}
        tests |= {label: outcomes[name] for label in tests if (name := label.partition(":")[2]) in outcomes}
        tests["//lib:slow"] = PASSED._replace(seconds=60 + number)
        return new_record(number, tests, commit=f"{number:040x}")

    flake, failure = runs(1, 2)._replace(status="flaky"), runs(1, 1)
    push(remote, [at(1, often=flake), at(2, often=flake, seldom=flake), at(3, broken=failure)])
    return lambda *args: project.tfci("history", "--format=json", *args).json["tests"]


def test_flaky_ranks_flakes_and_not_steady_failures(project, ranked):
    assert ranked("--flaky") == [
        {"label": "//app:often", "flakes": 2, "runs": 5},
        {"label": "//app/ui:seldom", "flakes": 1, "runs": 4},
    ]
    assert project.tfci("history", "--flaky").out.split("\n")[0] == "40.0% (2 of 5 runs)  //app:often"
    assert ranked("--slow")[0] == {"label": "//lib:slow", "seconds": 62}


@pytest.mark.parametrize(
    ("folder", "patterns", "names"),
    [
        ("", ["//app/..."], "often seldom"),
        ("", ["//app:all"], "often"),
        ("", ["app/ui:*", "//lib:slow"], "seldom slow"),
        ("", ["..."], "broken often seldom slow"),
        ("", ["--", "//...", "-//app/...", "//app/ui:seldom"], "broken seldom slow"),
        ("", ["--", "-//app/...:all"], "broken slow"),
        ("app", ["..."], "often seldom"),
        ("app", ["ui/..."], "seldom"),
        ("app", [":often"], "often"),
        ("", ["//ap/..."], ""),
    ],
)
def test_rankings_take_target_patterns(project, ranked, folder, patterns, names):
    project.root = Path(project.root, folder)
    project.root.mkdir(exist_ok=True)
    assert sorted(test["label"].partition(":")[2] for test in ranked("--slow", *patterns)) == names.split()


def test_the_page_of_mains_run_has_the_rankings(project, ranked):
    summary = project.home / "summary"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    project.tfci("run", "job", env=env | {"GITHUB_EVENT_NAME": "pull_request"})
    assert "//app:often" not in project.read("build_output/index.html")
    project.tfci("run", "job", env=env | {"GITHUB_EVENT_NAME": "push"})
    for text in (project.read("build_output/index.html"), summary.read_text()):
        assert (
            text.index("Flakiest")
            < text.index("2 of 5 runs")
            < text.index("Slowest")
            < text.index("//lib:slow")
        )


def test_a_damaged_remote_does_not_fail_mains_run(project, remote):
    git(remote, "update-ref", shared.REF, "main")
    assert "not used" in project.tfci("run", "job", env={"CI": "true"}).err


@pytest.mark.parametrize("seed", range(5))
def test_compaction_keeps_the_limits_and_never_only_a_part_of_a_tests_runs(seed, monkeypatch):
    for name, value in (("_WHOLE_BYTES", 20_000), ("MOST_BYTES", 150_000), ("_MOST_FAILURES", 5)):
        monkeypatch.setattr(compaction, name, value)
    choose = random.Random(seed)
    rates = {f"//:t{number}": choose.choice([0, 0, 0, 0.02, 0.3, 1]) for number in range(40)}
    whole, kept = {}, []
    for number in range(200):
        made = new_record(number, {one: runs(int(choose.random() < p), 1) for one, p in rates.items()})
        whole[made.id] = made
        kept = compaction.compact([*kept, made])
        assert kept[0] is made
    assert sum(len(record_json(one)) for one in kept) <= 150_000
    assert 50 < len(kept) < 200
    assert all(one is other for one, other in zip(compaction.compact(kept), kept, strict=True))
    for label in rates:
        truth = [whole[one.id].tests[label] for one in kept]
        seen = [one.tests.get(label) for one in kept]
        failures = [at for at, outcome in enumerate(truth) if outcome.failed_runs]
        # Its latest failures are all there, with every pass that came between them.
        start, end = (failures[0], failures[:5][-1] + 1) if failures else (0, 1)
        assert seen[start:end] == truth[start:end]


def test_long_symptoms_are_not_shared(remote):
    long = runs(1, 1)._replace(symptoms={f"output:\nline {number}": 1 for number in range(5000)})
    push(remote, [new_record(1, {"//:long": long, "//:short": runs(1, 1)})])
    tests = json.loads(git(remote, "show", f"{shared.REF}:{files_in(remote)[0]}"))["tests"]
    assert [bool(tests[label][3]) for label in ("//:long", "//:short")] == [False, True]


def test_the_first_format(project, remote):
    sample = Path(__file__).parents[1] / "formats/1/shared-history"
    push(remote, [new_record(1, {})])
    for file in sample.iterdir():
        write_file(remote, file.name, file.read_bytes())
    assert [test["label"] for test in project.tfci("history", "--flaky", "--format=json").json["tests"]] == [
        "//:flake"
    ]
    key = timings.JobKey.of(new_record(1, {}))
    assert shared.read_times(project.root, str(remote), key, 1798751297) == {"//:flake": 0.25}
