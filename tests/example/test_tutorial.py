"""The commands of the README and the tutorial, as a reader would type them after scripts/demo."""

import os
import re
import subprocess

import pytest

from support.project import REPOSITORY, TFCI

TUTORIAL = (REPOSITORY / "docs/tutorial.md").read_text()
SH = r"```sh\n(.*?)```"
ELSEWHERE, _, FIRST_STEPS = re.findall(SH, (REPOSITORY / "README.md").read_text(), re.DOTALL)
START, *STEPS = re.findall(rf"{SH}(?:\s*<!-- output.*?```text\n(.*?)```)?", TUTORIAL, re.DOTALL)
ACTIVATE = "source .demo/activate"
# For each step, its exit code and what both its real output and the page must show.
PROMISES = [
    (0, "Tests    3 passed", "PASSED pycpp (py311,linux_x86,disk_cache)"),
    (
        3,
        "FAILED   //tensorflow/c:c_api_test\n  | expected 3, got -1\n  | tensorflow/c/c_api_test.c:5",
        "FAILED   //tensorflow/lite:arena_test",
        "  log    build_output/logs/tensorflow/c/c_api_test.log\n  repeat tfci run any",
        "Report   build_output/index.html",
    ),
    (1, "NEW             //tensorflow/c:c_api_test", "ALREADY-FAILING //tensorflow/lite:arena_test"),
    (3, "FAILED   //tensorflow/lite:arena_test", "Tests    1 failed, 1 passed"),
    (0, "Found the culprit", "Subject    Simplify the count of blocks"),
    (0, "test  //tensorflow/python/eager:ops_test\n", "That affects 1 of 3 tests"),
    (0,),
    (0,),
    (0, "ALREADY-FAILING //tensorflow/lite:arena_test"),
    (0,),
]


def follow(project, commands, code=0, **env):
    done = subprocess.run(
        ["bash", "-ec", commands],
        cwd=project.root,
        env=os.environ | project.env | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == code, f"{commands}\n{done.stdout}"
    return done.stdout


def installed():
    return f"{os.path.dirname(TFCI)}:{os.environ['PATH']}"


@pytest.mark.docker
def test_the_first_steps_and_then_the_tutorial(project):
    """One test, so that they share a Bazel server. A command that both pages have runs once."""
    demo = "enter_a_copy .demo/mini_tensorflow; make_tutorial_history; write_activate ../activate"
    follow(project, f'source "$DEMO"; {demo}', DEMO=f"{REPOSITORY}/scripts/lib/demo.sh", PATH=installed())
    assert START[0].splitlines() == ["scripts/demo", ACTIVATE]

    in_tutorial = {line for commands, _ in STEPS for line in commands.splitlines()}
    lines = [line.partition("  #")[0].strip() for line in FIRST_STEPS.splitlines()]
    # A reader's PATH has no tfci, and their TFCI may be meant for another project.
    elsewhere = (folder for folder in os.get_exec_path() if not os.path.exists(f"{folder}/tfci"))
    reader = {"PATH": ":".join(elsewhere), "TFCI": "no_such_profile"}
    out = follow(project, "\n".join(line for line in lines if line not in in_tutorial), **reader)
    assert "PASSED any" in out
    assert "PASSED pycpp (linux_x86,disk_cache,py312)" in out

    for (commands, shown), (code, *phrases) in zip(STEPS, PROMISES, strict=True):
        out = follow(project, f"{ACTIVATE}\n{commands}", code, **reader)
        for phrase in phrases:
            assert phrase in out
            assert phrase in shown
    assert not project.containers()


def test_any_other_workspace(project):
    """Only as far as the plan: test_other_projects.py runs the same job, in a local image."""
    project.copy_example("plain")
    (project.root / "tfci.toml").unlink()
    commands = "\n".join(line.partition("  #")[0].strip() for line in ELSEWHERE.splitlines())
    out = follow(project, f"{commands} --dry-run", PATH=installed())
    assert (project.root / ".github/workflows/tfci.yml").exists()
    assert "image: gcr.io/bazel-public/bazel:7.7.1" in out
    assert re.search(r"bazel test .*//\.\.\.", out)
