"""Triage, bisection, releases and the GitHub action, each once from end to end."""

import os
import shutil
import subprocess
import sys
import sysconfig

import psutil
import pytest
import yaml

from tfci.jobs import outside_folders
from tfci.plan import Command
from tfci.system import processes, venvs
from tfci.util.files import remove_tree

from support import releases
from support.any_system import has_ended, python
from support.package_index import PackageIndex
from support.project import REPOSITORY
from support.servers import serve
from support.wheels import build_wheel

pytestmark = pytest.mark.slow


def test_triage_tells_a_new_failure_from_an_old_one(project):
    project.use_bazel_stand_in()
    project.write("old.test", "fail: as ever")
    project.write("new.test", "pass")
    base = project.commit()
    project.write("new.test", "fail: since now")
    project.commit()
    project.tfci("run", "test", code=3)
    assert "since now" in project.read("build_output/junit.xml")
    found = project.tfci("triage", "--base", base, "--format=json", code=None).json
    assert {one["label"]: one["verdict"] for one in found["tests"]} == {
        "//:new": "new",
        "//:old": "already-failing",
    }


def test_a_ci_runs_folder_holds_no_secret_and_its_failure_is_rerun_elsewhere(project):
    project.use_bazel_stand_in()
    project.write("a.test", "pass")
    project.write("b.test", "fail")
    leak = python("import os; open('build_output/leak.txt', 'w').write(os.environ['MY_TOKEN'])")
    project.job("leaky", leak, '{ job = "test" }')
    project.append("tfci.toml", '[cache]\ndir = ".kept"')
    project.commit()
    project.env["MY_TOKEN"] = token = "k3J9x7Qp2LmZ8vB4"
    project.tfci("run", "leaky", env={"CI": "true"}, code=3)
    files = [path for path in (project.root / "build_output").rglob("*") if path.is_file()]
    assert [path for path in files if token.encode() in path.read_bytes()] == []
    artifact = shutil.make_archive(project.home / "artifact", "zip", project.root / "build_output")
    project.tfci("clean", "--history")
    project.tfci("run", "--failed", "--from", artifact, "--yes", code=3)
    assert project.statuses == {"//:b": "failed"}


def test_a_run_works_in_a_folder_with_odd_characters(project):
    odd = project.beside("é 日本 & (x)")
    odd.git("init", "-q")
    odd.write("tfci.toml", "")
    odd.job("job", "echo é >shell", python("open('build_output/日本', 'w')"), "exit 3")
    odd.commit()
    odd.launcher, odd.env = project.launcher, project.env
    odd.tfci("run", "job", code=3)
    assert (odd.read("shell"), odd.read("build_output/日本")) == ("é\n", "")
    assert [run["verdict"] for run in odd.history()] == ["failed"]


def test_an_edit_in_an_outside_registry_changes_the_inputs(project):
    registry = project.write("../registry/bazel_registry.json", "{}").parent.resolve()
    project.write(".bazelrc", f"common --registry={registry.as_uri()}\n")
    project.job("job", "true")
    config = project.compose()
    folders = outside_folders.sources(
        config, outside_folders.of_steps(config, [Command("a", ("a",), "host")])
    )
    assert folders == {"--registry": [registry]}
    before = outside_folders.digests(config, folders)
    project.write(registry / "bazel_registry.json", "[]")
    assert outside_folders.digests(config, folders) != before


@pytest.mark.windows
def test_bazels_system_rc_file_is_read(project, monkeypatch):
    monkeypatch.setenv("PROGRAMDATA", str(project.write("data/bazel.bazelrc", "build:all --a\n").parent))
    assert project.compose().rc.defines("build", "all")


def test_a_matrixs_cells_are_merged(project):
    project.job("job", python("import os; assert os.environ['TFCI_PYTHON_VERSION'] == '3.11'"))
    project.commit()
    project.tfci("matrix", "job", "--axis", "py311,py312", code=1)
    cells = project.root / "build_output"
    merged = project.tfci("merge", cells / "py311", cells / "py312", "--set=output.dir=merged", code=1)
    assert "FAILED" in merged.out
    assert "py312" in project.read("merged/result.json")


def test_a_bisection_names_the_commit_and_stops_its_server(project):
    project.use_bazel_stand_in()
    commits = []
    for text in ("pass", "pass too", "fail", "fail"):
        project.write("a.test", text)
        commits.append(project.commit(text))
    project.env["SERVER_PID_FILE"] = str(project.root / "server.pid")
    found = project.tfci("bisect", "test", "--good", commits[0], "--no-flaky", "--format=json").json
    assert found["culprit"] == commits[2]
    assert int(project.read("server.pid")) not in [
        one.pid for one in psutil.process_iter() if not has_ended(one)
    ]
    project.tfci("clean", "--history")
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_probe_that_hangs_is_stopped(project):
    project.use_bazel_stand_in()
    project.write("a.test", "pass")
    good = project.commit()
    project.write("a.test", "hang")
    bad = project.commit()
    options = "--good", good, "--no-flaky", "--probe-timeout", "8s", "--format=json"
    found = project.tfci("bisect", "test", *options, code=None).json
    assert found["culprit"] == bad


def test_a_packages_bisection_uses_the_index_of_the_active_environment(project, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    index, active = PackageIndex(), project.home / "active"
    for version in ("1.0", "1.1", "1.2"):
        wheel = build_wheel(project.home / "wheels", version=version)
        index.files[wheel.name] = wheel.read_bytes()
    with serve(index) as url:
        project.write(active / venvs.PIP_CONFIG, f"[global]\nindex-url = {url}/simple/\n")
        project.env |= {
            "VIRTUAL_ENV": str(active),
            "HTTPS_PROXY": url,
            "HTTP_PROXY": url,
            "NO_PROXY": "127.0.0.1",
        }
        project.env["PATH"] = f"{active / venvs.SCRIPTS}{os.pathsep}{project.env['PATH']}"
        check = """python -c 'import demo; assert demo.__version__ == "1.0"'"""
        options = "--package", "demo", "--good", "1.0", "--no-flaky", "--format=json"
        found = project.tfci("bisect", *options, "--command", check).json
    assert found["culprit"] == "1.1"


def test_a_nightly_is_staged_and_uploaded(project):
    releases.make_releasable(project)
    project.job("nightly", releases.BUMP, *releases.BUILD, releases.STAGE)
    project.write(".gitignore", "build_output\n")
    project.commit()
    nightly = "--set=version.nightly=1", "--set=version.date=20260105", "--yes"
    project.tfci("run", "nightly", *nightly)
    assert project.git("status", "--porcelain") == ""
    index = PackageIndex()
    with serve(index) as url:
        project.tfci("run", "upload", *nightly, *releases.to_index(f"{url}/legacy/"))
    wheel = releases.wheel_name("1.2.0.dev20260105")
    assert releases.names(project.store / "latest") == [wheel]
    assert index.files == {wheel: (project.store / "latest" / wheel).read_bytes()}


@pytest.mark.parametrize("code", [0, 4])
def test_the_actions_exit_code_is_the_jobs(project, code):
    temporary = project.home / "runner temp"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", temporary / "tfci"], check=True)
    packages = next((temporary / "tfci").glob(venvs.SITE_PACKAGES))
    project.write(
        packages / "own.pth", f"{REPOSITORY}\nimport site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    project.job("job", python(f"import sys; print(sys.argv[1:]); sys.exit({code})", args=True))
    action = yaml.safe_load((REPOSITORY / ".github/actions/tfci/action.yml").read_text())
    script = project.write(temporary / "step.sh", action["runs"]["steps"][-1]["run"])
    outputs = project.write(temporary / "outputs", "")
    env = {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": str(temporary), "GITHUB_OUTPUT": str(outputs)}
    env["INPUT_ARGS"] = "run job -- //a:b --x=/c/d"
    argv, env = ["bash", "-eo", "pipefail", script.as_posix()], os.environ | project.env | env
    step = processes.start_session(argv, cwd=project.root, env=env, stdout=subprocess.PIPE)
    assert b"['//a:b', '--x=/c/d']" in step.communicate()[0]
    assert (step.returncode, f"exit-code={code}" in outputs.read_text().splitlines()) == (code, True)


def test_a_folder_with_read_only_files_is_removed(tmp_path):
    (tmp_path / "objects").mkdir()
    (tmp_path / "objects/pack").touch(0o444)
    remove_tree(tmp_path / "objects")
    assert not (tmp_path / "objects").exists()
