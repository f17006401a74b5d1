"""A call of tfci in the test's own process is as good as one in a new process."""

import ast
import gc
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import psutil
import pytest

from tfci.cli import env as env_command
from tfci.util import log

from support import in_process
from support.project import REPOSITORY, TFCI, wait_for

SECRET = "hunter2hunter2"


@pytest.fixture
def project(project):
    project.use_subprocess = False
    return project


def tfci_pid(project, **options):
    return int(project.tfci("exec", "--", "sh", "-c", "echo $PPID", **options).out)


def test_only_a_call_that_needs_a_process_gets_one(project):
    assert tfci_pid(project) == os.getpid()
    assert tfci_pid(project, env={"TZ": "Pacific/Kiritimati"}) != os.getpid()
    project.use_subprocess = True
    assert tfci_pid(project) != os.getpid()


@pytest.mark.parametrize(
    ("args", "options"),
    [
        (["--help"], {}),
        (["--no-such-option"], {"code": 2}),
        (["env", "-p", "py311,linux_x86"], {"env": {"TFCI_OUTPUT_DIR": "für"}}),
        (["run", "pycpp", "-p", "py311,linux_x86", "--dry-run", "--format=json"], {}),
        (["run", "absent"], {"code": 2, "env": {"GITHUB_ACTIONS": "true"}}),
        (["exec", "--", "sh", "-c", "pwd; cat; echo $A >&2; exit 7"], {"code": 7, "stdin": b"x" * 200_000}),
        (["exec", "--", "sh", "-c", "echo 1; echo 2 >&2; echo 3"], {"one_stream": True}),
    ],
)
def test_a_command_gives_the_same_both_ways(tensorflow, args, options):
    tensorflow.env["A"] = "a value"
    here = tensorflow.tfci(*args, **options)
    tensorflow.use_subprocess = True
    assert here.text
    assert here == tensorflow.tfci(*args, **options)


def test_a_secret_of_one_call_is_unknown_in_the_next(project):
    log.masker.add([SECRET])
    assert SECRET in project.tfci("run", SECRET, code=2).err
    assert SECRET not in project.tfci("run", SECRET, env={"MY_TOKEN": SECRET}, code=2).err
    assert log.masker.is_empty
    assert SECRET in project.tfci("run", SECRET, code=2).err


def test_the_ci_host_of_one_call_is_not_that_of_the_next(project):
    assert "::error" in project.tfci("run", "absent", env={"GITHUB_ACTIONS": "true"}, code=2).err
    assert "::error" not in project.tfci("run", "absent", code=2).err


def test_a_deadline_stops_only_its_own_call(project):
    project.job("slow", "sleep 60")
    project.job("quick", "true")
    for _ in range(2):
        project.tfci("run", "slow", "--timeout=0.5s", code=124)
    project.tfci("run", "quick")


def test_a_run_that_began_does_not_hide_the_refusal_of_the_next(project):
    project.job("job", "true")
    project.tfci("run", "job")
    project.tfci("run", "absent", code=2)
    assert "refused" in project.result["message"]


def process_state():
    return (
        os.getcwd(),
        dict(os.environ),
        (sys.argv, sys.stdin, sys.stdout, sys.stderr),
        [os.fstat(fd).st_ino for fd in (0, 1, 2)],
        [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        signal.getitimer(signal.ITIMER_REAL),
        (gc.get_threshold(), gc.get_freeze_count()),
    )


def test_a_call_leaves_the_process_as_it_was(project):
    project.job("job", "true")
    before, threads, files = process_state(), set(threading.enumerate()), psutil.Process().num_fds()
    project.beside("elsewhere").tfci("-C", project.root, "run", "job", "--timeout=1h", env={"A": "b"})
    assert process_state() == before
    assert psutil.Process().num_fds() <= files
    wait_for(lambda: set(threading.enumerate()) <= threads)


def test_what_a_library_says_reaches_standard_error(project, monkeypatch):
    def chatter(**_):
        logging.getLogger("library").warning("a log line")
        warnings.warn("a warning", stacklevel=1)

    monkeypatch.setattr(env_command.command, "callback", chatter)
    err = project.tfci("env").err
    assert "a log line" in err
    assert "UserWarning: a warning" in err


def test_a_call_that_hangs_fails_its_test(project, monkeypatch):
    monkeypatch.setattr(env_command.command, "callback", lambda **_: time.sleep(60))
    with pytest.raises(pytest.fail.Exception, match="took more than"):
        in_process.call([TFCI, "env"], project.root, dict(os.environ), None, one_stream=False, seconds=0.2)


def test_ctrl_c_stops_the_tests(project, monkeypatch):
    monkeypatch.setattr(env_command.command, "callback", lambda **_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        project.tfci("env")


def test_the_tests_own_processes_are_no_leftovers_of_a_killed_run(project):
    project.job("killed", "echo $$ >pid; kill -9 $PPID; exec sleep 60")
    project.job("next", "true")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as server:
        project.tfci("run", "killed", code=-9)
        leftover = psutil.Process(int(project.read("pid")))
        project.tfci("run", "next")
        assert not leftover.is_running() or leftover.status() == psutil.STATUS_ZOMBIE
        assert server.poll() is None


def variables_in(path):
    """A module's lower-case variables, and what its functions rebind in it or on its classes."""
    tree = ast.parse(path.read_text())
    classes = {"cls", *(node.name for node in tree.body if isinstance(node, ast.ClassDef))}
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and "click." not in ast.unparse(node):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (name for name in map(ast.unparse, targets) if name.islower() and name != "__all__")
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            yield from node.names
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and ast.unparse(node.value) in classes:
            yield node.attr


def test_all_of_tfcis_process_wide_state_is_known():
    """New state must be reset in `cli.reset` or in `in_process._forget`, and then listed here."""
    found = {f"{path.stem}.{name}" for path in REPOSITORY.glob("tfci/**/*.py") for name in variables_in(path)}
    assert found == {
        "bazel_flags._host_identities",  # An entry goes with its Config.
        "debug_log._recent_calls",
        "log.logger",
        "log.masker",
        "output_guard._clean",
        "endpoint._services",
        "screen._last_in_job_log",
        "screen._showing_status",
        "signals._state",
        "windows._jobs",  # An entry goes once its processes have ended.
    }
