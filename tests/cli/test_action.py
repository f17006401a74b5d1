"""The composite action's own scripts, run as GitHub runs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.project import REPOSITORY

FOLDER = REPOSITORY / ".github/actions/tfci"
ACTION = yaml.safe_load((FOLDER / "action.yml").read_text())
SCRIPTS = {step["name"]: step["run"] for step in ACTION["runs"]["steps"] if "run" in step}
PYTHON = Path(sys._base_executable).resolve()


def run_step(project, name, **env):
    temporary = project.home / "runner temp"
    temporary.mkdir(parents=True, exist_ok=True)
    outputs = project.write(temporary / "outputs", "")
    env |= {"GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": str(FOLDER)}
    env |= {"RUNNER_TEMP": str(temporary), "GITHUB_OUTPUT": str(outputs)}
    done = subprocess.run(
        [shutil.which("bash"), "-eo", "pipefail", "-c", SCRIPTS[name]],
        cwd=project.root,
        env=os.environ | project.env | env,
    )
    return done.returncode, dict(line.split("=", 1) for line in outputs.read_text().splitlines())


def run_action(project, args, profiles=""):
    (project.home / "runner temp").mkdir(parents=True)
    (project.home / "runner temp/tfci").symlink_to(sys.prefix)
    return run_step(project, "Run tfci", INPUT_ARGS=args, INPUT_PROFILES=profiles)


def test_a_python_on_path_is_taken_if_there_is_one(project):
    folder = project.home / "bin"
    folder.mkdir(parents=True)
    (folder / "bash").symlink_to(shutil.which("bash"))
    assert run_step(project, "Look for a Python", PATH=str(folder)) == (0, {})
    (folder / "python3").symlink_to(PYTHON)
    assert run_step(project, "Look for a Python", PATH=str(folder)) == (0, {"python-path": str(PYTHON)})


@pytest.fixture
def moved_python(project):
    """This Python as setup-python leaves it on a self-hosted runner: away from where it seeks libpython."""
    prefix = project.home / "tool cache"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "lib").symlink_to(Path(sys.base_prefix, "lib"))
    python = shutil.copy(PYTHON, prefix / "bin")
    if "libpython" in Path("/proc/self/maps").read_text():
        patchelf = Path(sys.executable).with_name("patchelf")
        subprocess.run([patchelf, "--set-rpath", project.home / "absent", python], check=True)
    return python


@pytest.mark.docker  # It needs no engine, but is too slow for the quick tests.
def test_on_a_self_hosted_runner(project, moved_python):
    own = project.write("lib/click.py", "raise ImportError('the job has modules of its own')").parent
    env = {"PYTHON": moved_python, "INSTALLED_PYTHON": "", "PYTHONPATH": str(own), "LD_LIBRARY_PATH": ""}
    assert run_step(project, "Install tfci", PIP_COMPILE="false", **env) == (0, {})
    # A job's second use of the action installs nothing.
    assert run_step(project, "Install tfci", PIP_NO_INDEX="true", **env) == (0, {})

    project.job("job", 'echo "$LD_LIBRARY_PATH,$PYTHONPATH" >seen; cat /proc/$PPID/maps >maps')
    code, outputs = run_step(project, "Run tfci", INPUT_ARGS="run job", **env)
    assert (code, outputs["verdict"], project.read("seen")) == (0, "passed", f",{own}\n")
    # The system may have another libpython of the same name.
    assert libpython_in(project.read("maps")) == libpython_in(Path("/proc/self/maps").read_text())


def libpython_in(maps):
    return {line.partition("/")[2] for line in maps.split("\n") if "libpython" in line}


def test_inputs_reach_tfci_as_words_and_never_as_a_script(project):
    project.job("job", 'echo "$TFCI_PYTHON_VERSION $X" >seen; exit 4')
    code, outputs = run_action(project, "run job --set 'export.X=$(touch ran); a'", "py312")
    assert project.read("seen") == "3.12 $(touch ran); a\n"
    assert (code, outputs["verdict"], outputs["exit-code"]) == (4, "failed", "4")
    assert set(outputs) <= set(ACTION["outputs"])


def test_the_matrix_is_an_output(project):
    _, outputs = run_action(project, "matrix any --axis py311,py312 --list")
    assert [row["tfci"] for row in json.loads(outputs["matrix"])["include"]] == ["py311", "py312"]


def test_a_job_of_a_listed_matrix_tells_the_merge_of_the_other_cells(project):
    project.job("job", "true")
    project.commit()
    _, outputs = run_action(project, "matrix job --axis py311,py312 --list")
    row = json.loads(outputs["matrix"])["include"][0]
    assert "matrix.axes" in ACTION["runs"]["steps"][-1]["env"]["LISTED_AXES"]
    run_step(project, "Run tfci", INPUT_ARGS="run job", INPUT_PROFILES=row["tfci"], LISTED_AXES=row["axes"])
    assert "The cell py312 is missing" in project.tfci("merge", "build_output", code=1).out


def test_no_script_has_an_expression_in_its_text():
    workflows = [*REPOSITORY.glob(".github/workflows/*.yml"), *REPOSITORY.glob("docs/workflows/*.yml")]
    jobs = [job for path in workflows for job in yaml.safe_load(path.read_text())["jobs"].values()]
    scripts = [step["run"] for job in (ACTION["runs"], *jobs) for step in job["steps"] if "run" in step]
    assert scripts
    assert not any("${{" in script for script in scripts)
