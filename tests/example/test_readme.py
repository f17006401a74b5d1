"""The README's commands, as a reader would type them."""

import os
import re
import subprocess

import pytest

from support.project import REPOSITORY, TFCI

pytestmark = pytest.mark.docker
_, IN_TENSORFLOW, ELSEWHERE = re.findall(
    r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL
)


def follow(project, commands, **env):
    env = os.environ | project.env | env | {"PATH": f"{os.path.dirname(TFCI)}:{os.environ['PATH']}"}
    return subprocess.check_output(["bash", "-ec", commands], cwd=project.root, env=env, text=True)


def test_everyday_use(project):
    project.copy_example("mini_tensorflow")
    for number in range(1, 9):
        if number == 6:
            project.replace("tensorflow/c/c_api.c", "a + b", "a - b")
        project.commit(f"change {number}")
    project.replace("tensorflow/c/c_api.c", "a - b", "a + b")
    out = follow(project, IN_TENSORFLOW)
    assert out.count("\nPASSED ") == 5
    assert "Subject    change 6" in out


def test_any_other_workspace(project):
    project.copy_example("plain")
    (project.root / "tfci.toml").unlink()
    assert "3 passed" in follow(
        project, ELSEWHERE, TFCI_DOCKER_IMAGE="tfci-example:latest", TFCI_DOCKER_PULL_ENABLE="0"
    )
    assert '"gcr.io/bazel-public/bazel:7.7.1"' in project.read("tfci.toml")
