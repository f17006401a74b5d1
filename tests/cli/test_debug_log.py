"""--verbose, and the log that a crash leaves."""

import platform
import re
from importlib import metadata

import pytest

SECRET = "hunter2hunter2"
BUG_IN_A_STEP = """
    import os, tfci.execution.host
    def run(*args, **options):
        raise ZeroDivisionError(f"a bug near {os.environ['MY_TOKEN']}")
    tfci.execution.host.HostExecutor.run = run
"""


def calls(done):
    """The outcome and description of each logged call."""
    return re.findall(r"(?m)^tfci: +\d+\.\d{3}s  (ok|failed|exit \d+) +(.*)", done.err)


def test_verbose_logs_git_and_commands_with_their_times_and_leaves_the_document_alone(project):
    project.job("job", "sleep 0.3; exit 3")
    done = project.tfci("--verbose", "run", "job", "--format=json", code=3)
    assert done.json == project.result
    assert any(call.startswith("git -C") and "rev-parse" in call for _, call in calls(done))
    assert ("exit 3", "sh -ec 'sleep 0.3; exit 3'") in calls(done)
    assert float(re.search(r"(\d+\.\d+)s  exit 3", done.err)[1]) >= 0.3
    assert calls(project.tfci("run", "job", code=3)) == []


@pytest.mark.docker
def test_verbose_logs_the_engines_calls_and_bazel_in_the_container(boxed):
    done = boxed.tfci("--verbose", "run", "any", "--", "//x", f"--remote_header=key={SECRET}", code=127)
    assert any("tfci-busybox" in call for _, call in calls(done))
    [bazel] = [call for outcome, call in calls(done) if outcome == "exit 127"]
    assert "bazel test //x --remote_header=key=***" in bazel
    assert SECRET not in done.text


def test_verbose_masks_secrets_and_captured_values_and_keeps_a_call_on_one_line(project):
    project.write("value", "captured-value")
    project.job("job", '{ run = "cat value", capture = "X" }', f": {{{{X}}}} {SECRET}\n: ::error::no")
    done = project.tfci("--verbose", "run", "job", env={"MY_TOKEN": SECRET})
    assert ("exit 0", r"sh -ec ': *** ***\n: ::error::no'") in calls(done)


def test_a_crash_leaves_a_masked_log_with_versions_and_says_where(project):
    project.job("job", "true")
    project.inject(BUG_IN_A_STEP)
    project.may_crash = True
    done = project.tfci("run", "job", "--set=export.PASSWORD=swordfish", env={"MY_TOKEN": SECRET}, code=125)
    [path] = project.crash_logs
    assert "ZeroDivisionError: a bug near ***" in done.err
    assert str(path) in done.err
    log = path.read_text()
    for text in (f"tfci {metadata.version('tfci')}", platform.python_version(), "tfci run job", "git -C"):
        assert text in log
    assert "runner.py" in log.partition("Traceback")[2]
    assert not re.search(f"{SECRET}|swordfish", log + done.text)
    assert (project.result["verdict"], project.result["exit_code"]) == ("error", 125)


def test_a_crash_log_that_cannot_be_written_is_shown_instead(project):
    project.job("job", "true")
    project.write(project.home / "state/tfci/crashes", "a file in the way")
    project.inject(BUG_IN_A_STEP)
    process = project.start("run", "job", env={"MY_TOKEN": SECRET})
    err = process.communicate()[1].decode()
    assert process.returncode == 125
    assert "Its log could not be written" in err
    assert "runner.py" in err
    assert SECRET not in err


def test_an_expected_error_leaves_no_crash_log(project):
    assert "There is no job" in project.tfci("run", "absent", code=2).err
    assert project.crash_logs == []
