"""The composite action's own script, run as GitHub runs it."""

import json
import os
import subprocess
import sys

import yaml

from support.project import REPOSITORY

ACTION = yaml.safe_load((REPOSITORY / ".github/actions/tfci/action.yml").read_text())


def run_action(project, args, profiles=""):
    (project.home / "tfci").parent.mkdir(exist_ok=True)
    (project.home / "tfci").symlink_to(sys.prefix)
    env = {
        "RUNNER_TEMP": str(project.home),
        "GITHUB_ACTIONS": "true",
        "GITHUB_OUTPUT": str(project.home / "outputs"),
    }
    env |= {"INPUT_ARGS": args, "INPUT_PROFILES": profiles}
    script = ACTION["runs"]["steps"][-1]["run"]
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=project.root, env=os.environ | project.env | env
    )
    return done.returncode, dict(
        line.split("=", 1) for line in (project.home / "outputs").read_text().splitlines()
    )


def test_inputs_reach_tfci_as_words_and_never_as_a_script(project):
    project.job("job", 'echo "$TFCI_PYTHON_VERSION $X" >seen; exit 4')
    code, outputs = run_action(project, "run job --set 'export.X=$(touch ran); a'", "py312")
    assert project.read("seen") == "3.12 $(touch ran); a\n"
    assert (code, outputs["verdict"], outputs["exit-code"]) == (4, "failed", "4")
    assert set(outputs) <= set(ACTION["outputs"])


def test_the_matrix_is_an_output(project):
    _, outputs = run_action(project, "matrix any --axis py311,py312 --list")
    assert [row["tfci"] for row in json.loads(outputs["matrix"])["include"]] == ["py311", "py312"]


def test_no_script_has_an_expression_in_its_text():
    workflows = [*REPOSITORY.glob(".github/workflows/*.yml"), *REPOSITORY.glob("docs/workflows/*.yml")]
    jobs = [job for path in workflows for job in yaml.safe_load(path.read_text())["jobs"].values()]
    scripts = [step["run"] for job in (ACTION["runs"], *jobs) for step in job["steps"] if "run" in step]
    assert scripts
    assert not any("${{" in script for script in scripts)
