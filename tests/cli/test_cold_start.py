"""The installed program, in a new process, where no other test has imported anything for it."""

import pytest

from tfci.cli import COMMANDS

from support.bisecting import CHECK, history
from support.wheels import build_wheel

# Each command's arguments, its exit code, and a part of what it says.
CALLS = {
    "run": (["job"], 0, "it ran"),
    "matrix": (["job", "--axis=py311,py312"], 0, "py312"),
    "merge": (["absent"], 1, "absent is missing"),
    "affected": (["job", "--base=absent"], 2, "absent"),
    "triage": ([], 2, "run"),
    "explain": ([], 2, "no last run"),
    "history": (["--format=json"], 0, '"runs"'),
    "bisect": (["--good=HEAD~", "--no-flaky", f"--command={CHECK}"], 0, "commit 1"),
    "bazel": (["version"], 0, "bazel got"),
    "exec": (["--", "echo", "it ran"], 0, "it ran"),
    "shell": ([], 0, ""),
    "env": ([], 0, "TFCI_"),
    "profiles": (["check"], 0, "No mistakes"),
    "version": (["show"], 0, "1.2.3"),
    "wheel": (["check", "dist/demo-1.0-py3-none-any.whl"], 0, "demo-1.0"),
    "init": ([], 2, "tfci.toml"),
    "doctor": ([], None, "git"),
    "container": (["list"], 125, "no-engine.sock"),
    "clean": ([], 0, ""),
}
SETTINGS = 'version.fields = [{ file = "VERSION", pattern = "(.+)", value = "{major}.{minor}.{patch}" }]\n'


@pytest.fixture
def project(project):
    project.use_subprocess = True
    project.env |= {"DOCKER_HOST": f"unix://{project.home}/no-engine.sock", "SHELL": "sh"}
    project.write("tfci.toml", SETTINGS)
    project.write("VERSION", "1.2.3")
    project.job("job", "echo it ran")
    project.fake("bazel", 'echo bazel got "$@"')
    return project


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_imports_what_it_needs(project, command):
    args, code, said = CALLS[command]
    build_wheel(project.root / "dist")
    history(project, [0, 1])
    assert said in project.tfci(command, *args, code=code).text


def test_a_run_is_the_same_to_a_process_that_orders_its_sets_otherwise(project):
    project.job("red", '[ -n "$MENDED" ]')
    project.commit()
    args = ("run", "red", "-p", "py311,disk_cache", "--set=export.A=1", "--set=export.B=2")
    project.tfci(*args, env={"PYTHONHASHSEED": "1"}, code=1)
    project.tfci(*args, env={"PYTHONHASHSEED": "2", "MENDED": "1"})
    # The pass has closed the failure, so the step that would fail again does not run.
    project.tfci("run", "--failed", env={"PYTHONHASHSEED": "3"})
