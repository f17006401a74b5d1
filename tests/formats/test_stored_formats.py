"""Files as a release wrote them. Every later version must open them, so a sample is never edited."""

import json
import shutil
from pathlib import Path

import pytest

from tfci.profiles.settings import SETTINGS

from support.releases import make_releasable

SAMPLES = Path(__file__).with_name("1")


def state_folder(project):
    project.tfci("version", "restore")
    [cache] = project.home.glob("cache/tfci/checkouts/*")
    return project.home / "state/tfci/checkouts" / cache.name


def test_a_project_file_and_a_profile(project):
    shutil.copy(SAMPLES / "tfci.toml", project.root)
    project.write(".tfci/profile.toml", (SAMPLES / "profile.toml").read_bytes())
    project.write(".bazelrc", "build:opt -c opt")
    settings = project.compose().settings
    assert settings.bazel.args == ("--config=opt", "--python=3.11", "--when", "--from_project=fallback")
    assert (settings.wheel.size_limit, settings.export) == (260_000_000, {"GREETING": "${literal}"})
    steps = project.plan("everything")
    assert [index for index, step in enumerate(steps) if step["publishes"]] == [1, 8]


def test_every_setting_keeps_its_key_variable_and_type():
    released = {tuple(line.split()) for line in (SAMPLES / "settings.txt").read_text().splitlines()}
    assert released <= {(s.key, s.variable, s.form.label) for s in SETTINGS.values()}


def test_a_result(tensorflow):
    tensorflow.write("build_output/result.json", (SAMPLES / "result.json").read_bytes())
    argv = tensorflow.plan("--failed")[-1]["argv"]
    assert "--config=showcase" in argv
    assert argv[argv.index("--") + 1 :] == [
        f"//showcase:{name}_test" for name in ("failing", "timeout", "unbuildable")
    ]


def test_the_rerun_line_that_the_first_release_printed_for_a_cell(tensorflow):
    tensorflow.job("other", "false")
    tensorflow.write("build_output/py311/result.json", (SAMPLES / "result.json").read_bytes())
    tensorflow.tfci("run", "other", "-p", "no_docker", code=1)
    argv = tensorflow.plan("--failed", "--set", "output.dir=build_output/py311")[-1]["argv"]
    assert argv[-1] == "//showcase:unbuildable_test"
    tensorflow.replace("build_output/py311/result.json", '"verdict": "failed"', '"verdict": "passed"')
    assert tensorflow.plan("--failed", "--set", "output.dir=build_output/py311") == []


def test_a_new_result_has_every_released_field(project):
    project.job("job", "true")
    project.tfci("run", "job")
    released = json.loads((SAMPLES / "result.json").read_text())
    assert released.keys() <= project.result.keys()
    assert released["steps"][0].keys() <= project.result["steps"][0].keys()


@pytest.mark.parametrize("with_index", [True, False])
def test_a_history(project, with_index):
    """A pass, a red run with its triage, and a rerun."""
    state = state_folder(project)
    shutil.copytree(SAMPLES / "history", state / "history")
    if not with_index:
        (state / "history/tfci-index.sqlite").unlink()
    runs = project.history()
    assert [(run["verdict"], run["dirty"]) for run in runs] == [
        ("failed", True),
        ("failed", False),
        ("passed", False),
    ]
    seen = [(run["kind"], run["status"]) for run in project.history("//:broken")]
    assert seen == [
        ("run", "failed"),
        ("trial", "passed"),
        ("trial", "failed"),
        ("run", "failed"),
        ("run", "passed"),
    ]
    assert "  | it broke" in project.tfci("history", runs[1]["id"]).out
    assert "fails 3 of 3 here" in Path(runs[1]["output"], "index.html").read_text()


def test_the_repeats_that_only_an_old_index_knew_outlast_it(project):
    state = state_folder(project)
    shutil.copytree(SAMPLES / "history", state / "history")
    before = project.tfci("history", "//:broken").out
    assert "failed 3 of 3" in before
    (state / "history/tfci-index.sqlite").unlink()
    assert project.tfci("history", "//:broken").out == before


def test_an_output_folder_with_its_record(project):
    """A red CI run, in which //:broken failed."""
    project.job("test", '{ bazel = ["test", "--test_output=errors", "//..."] }')
    assert project.plan("--failed", "--from", SAMPLES / "output")[-1]["argv"][-2:] == ["--", "//:broken"]
    err = project.tfci("run", "--from", SAMPLES / "output", "--dry-run").err
    assert "git fetch origin refs/pull/12/merge" in err


def test_the_logs_of_actions(project):
    """Two builds of one genrule, whose source was edited between them."""
    shutil.copytree(SAMPLES / "action-logs", state_folder(project) / "history/tfci-runs")
    answer = project.tfci("explain", "d692600f", "--against=842af75f", "--format=json").json
    assert [(cause["kind"], cause["name"]) for cause in answer["causes"]] == [("source", "source")]


def test_a_bookmark_and_an_output_folders_manifest(project):
    project.write(state_folder(project) / "bookmark.json", (SAMPLES / "bookmark.json").read_bytes())
    assert "Run it whole: tfci run test" in project.tfci("run", "--failed", code=2).err
    project.write("build_output/.tfci-files", (SAMPLES / "tfci-files").read_bytes())
    log = project.write(
        "build_output/logs/broken.log", next(SAMPLES.glob("history/*/*/logs/broken.log")).read_bytes()
    )
    project.job("job", "true")
    project.tfci("run", "job")
    assert not log.exists()


def test_a_pending_restore(project):
    project.write(state_folder(project) / "restore.json", (SAMPLES / "restore.json").read_bytes())
    project.write("VERSION", "1.0.0-dev20260105\n")
    project.write("lock.txt", "swapped in\n")
    project.write("dist/.set-aside/mine.whl.aside", "mine")
    project.write("dist/built.whl", "built")
    project.tfci("version", "restore")
    files = {
        path.name: path.read_text()
        for path in project.root.rglob("*")
        if path.is_file() and ".git" not in path.parts
    }
    assert files == {"VERSION": "1.0.0\n", "mine.whl": "mine"}


def sample_history(project, monkeypatch):
    """The same hashes on every machine."""
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "2026-01-05T00:00:00Z")
    project.git("checkout", "-q", "--orphan", "sample")
    codes = [0, 0, 0, 0, 125, 0, 1, 1, 1]
    return [(project.write("code", str(code)), project.commit(str(n)))[1] for n, code in enumerate(codes)]


@pytest.mark.parametrize("sample", ["journal.jsonl", "journal-same-failure.jsonl"])
def test_a_bisection_journal(project, monkeypatch, sample):
    commits = sample_history(project, monkeypatch)
    project.write(state_folder(project) / "bisect/journal.jsonl", (SAMPLES / sample).read_bytes())
    answer = project.tfci("bisect", "--resume", "--max-probes=20", "--format=json").json
    assert answer["culprit"] == commits[6]
    assert len(list(project.root.glob("build_output/bisect/*/script.log"))) == answer["probes"] - 3


@pytest.mark.parametrize(
    "text",
    [
        '{"format": 2}\n',
        "",
        "[]\n",
        '{"format": 1}\n',
        "\xff\n",
        '{"format": 1, "entries": [{"path": "a", "after": "M"}]}\n',
        '{"format": 1, "entries": [{"kind": "move", "path": "a", "aside": "\\u0000"}]}\n',
    ],
)
def test_a_later_or_damaged_file_is_named_and_left_alone(project, text):
    state = state_folder(project)
    for path, command, code in [
        (project.root / "build_output/result.json", ["run", "--failed"], 2),
        (state / "bisect/journal.jsonl", ["bisect", "--resume"], 2),
        (state / "restore.json", ["version", "restore"], 125),
    ]:
        project.write(path, text)
        err = project.tfci(*command, code=code).err
        assert f"{path} {'has format 2' if '2' in text else 'is damaged'}" in err
        assert path.read_text() == text


def test_a_staging_folder_with_its_records(project):
    """Two nights on one commit, each with a wheel and an archive."""
    shutil.copytree(SAMPLES / "staging", make_releasable(project).store / "staging", dirs_exist_ok=True)
    project.tfci("run", "upload", "--yes", "--set=version.date=20260106")
    manifest = json.loads((project.store / "latest/tfci-manifest.json").read_text())
    assert [(file["job"], file["dirty"]) for file in manifest["files"]] == [
        ("wheel", False),
        ("archive", False),
    ]
    assert (project.store / "latest/lib.tar.gz").read_text() == "1.2.0.dev20260106\n"


def test_a_journal_with_a_search_for_each_test(project, monkeypatch):
    commits = sample_history(project, monkeypatch)
    project.write(
        state_folder(project) / "bisect/journal.jsonl", (SAMPLES / "journal-by-test.jsonl").read_bytes()
    )
    answer = project.tfci("bisect", "--resume", "--format=json").json
    assert answer["culprits"] == [
        {"commit": commits[2], "tests": ["//:a"]},
        {"commit": commits[6], "tests": ["//:b"]},
    ]


def test_a_journal_of_a_metric(project, monkeypatch):
    commits = sample_history(project, monkeypatch)
    project.write(
        state_folder(project) / "bisect/journal.jsonl", (SAMPLES / "journal-metric.jsonl").read_bytes()
    )
    answer = project.tfci("bisect", "--resume", "--max-probes=50", "--format=json").json
    assert (answer["culprit"], answer["metric"]["bad"]["value"]) == (commits[6], 1)
    assert not list(project.root.glob(f"build_output/bisect/*-{commits[0][:12]}"))


def test_a_journal_of_a_package(project):
    project.write(
        state_folder(project) / "bisect/journal.jsonl", (SAMPLES / "journal-package.jsonl").read_bytes()
    )
    answer = project.tfci("bisect", "--resume", "--format=json", env={"PIP_NO_INDEX": "1"}).json
    [release] = answer["releases"]
    assert (answer["culprit"], release["old_commit"]) == ("2.0", "b" * 12)
    assert release["dependencies"] == [{"name": "other", "old": None, "new": "1.0"}]
