"""Starting and stopping steps."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.any_system import PYTHON, SLEEPER, has_ended, press_ctrl_c, python, step
from support.project import wait_for

WORDS = [
    "a b",
    "it's",
    'say "x"',
    "*.py",
    "{a,b}",
    "",
    "C:\\a b\\",
    "a\\\\b",
    "a&b|c^",
    '"&echo >ran&"',
    "!PATH! $PATH (a) <b",
    "//a:b",
    "é",
]
NOTE_WORDS = "import json, sys; json.dump(sys.argv[2:], open(sys.argv[1], 'w'))"
LEAVE_A_CHILD = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {SLEEPER!r}, 'child.pid'])"


def test_words_reach_every_kind_of_program_as_they_are(project):
    tools = project.root / "tools"
    project.program("note", NOTE_WORDS, tools)
    project.write("note.sh", '#!/usr/bin/env bash\nprintf "%s\\n" "$@" >script\n', executable=True)
    project.write("tfci.toml", f'export.PATH = "{tools.as_posix()}:$PATH"\n')
    shell = step("sh", "-c", 'printf "%s\\n" "$@" >shell', "sh", *WORDS)
    steps = python(NOTE_WORDS, "program", *WORDS), step("note", "wrapper", *WORDS), step("./note.sh", *WORDS)
    project.job("job", *steps, shell, "echo 'from text' >text")
    project.tfci("run", "job")
    seen = {name: json.loads(project.read(name)) for name in ("program", "wrapper")}
    seen |= {name: project.read(name).splitlines() for name in ("script", "shell")}
    assert seen == dict.fromkeys(seen, WORDS)
    assert project.read("text") == "from text\n"


def test_a_variable_keeps_its_spelling(project):
    project.write("tfci.toml", 'export.from_file = "a${env.From_Caller:-}"\n')
    project.job("job", 'echo "$from_file $From_Caller" >seen')
    project.tfci("run", "job", env={"From_Caller": "b"})
    assert project.read("seen") == "ab b\n"


def test_a_missing_program_is_named(project):
    project.job("job", step("no-such-program"))
    assert "no-such-program: No such file" in project.tfci("run", "job", code=127).out


def test_a_background_child_does_not_hold_up_the_run(project):
    project.job("job", python(LEAVE_A_CHILD))
    project.tfci("run", "job")
    child = project.process_in("child.pid")
    assert not has_ended(child)
    child.kill()


def test_a_timeout_stops_a_step_and_its_orphans(project):
    orphan = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {LEAVE_A_CHILD!r}])\n{SLEEPER}"
    project.job("job", python(orphan, "step.pid"))
    tfci = project.start("run", "job", "--timeout", "20s")
    processes = [project.process_in(name) for name in ("step.pid", "child.pid")]
    project.finish(tfci, code=124)
    assert project.result["verdict"] == "interrupted"
    assert all(map(has_ended, processes))


def test_ctrl_c_interrupts_a_silent_bazel_and_spares_its_server(project):
    project.use_bazel_stand_in()
    project.write("a.test", "hang")
    project.env["SERVER_PID_FILE"] = "server.pid"
    tfci = project.start_in_terminal("run", "test")
    bazel, server = project.process_in("bazel.pid"), project.process_in("server.pid")
    press_ctrl_c(tfci)
    project.finish(tfci, code=130)
    assert (project.root / "interrupted").exists()
    assert (project.result["verdict"], has_ended(bazel), has_ended(server)) == ("interrupted", True, False)
    server.kill()


def test_the_next_run_stops_what_a_killed_one_left(project):
    project.job("job", python(SLEEPER, "step.pid"))
    project.job("next", python("pass"))
    tfci = project.start("run", "job")
    left = project.process_in("step.pid")
    tfci.kill()
    tfci.wait()
    project.tfci("run", "next")
    wait_for(lambda: has_ended(left), seconds=10)


def test_a_report_that_is_written_over_counts_as_new(project):
    report = '<testsuite><testcase name="{}"><failure/></testcase></testsuite>'
    project.write("report.xml", report.format("old"))
    write = f"open('report.xml', 'w').write({report.format('new')!r})"
    project.job("job", python(write, junit=["report.xml"]))
    project.tfci("run", "job", code=1)
    assert 'name="new"' in project.read("build_output/junit.xml")


@pytest.mark.windows
def test_an_exit_code_whose_last_byte_is_0_still_fails_in_a_shell(project):
    project.job("job", python("raise SystemExit(256)"))
    assert "exit code 0x100" in project.tfci("run", "job", code=255).out


@pytest.mark.windows
@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.bat", "@echo off\nexit /b 3\n", 3),
        ("a.CMD", f'@"{PYTHON}" -S -c "raise SystemExit(4)"\n', 4),
        ("a.sh", "#!/bin/bash\nset -e\nfalse\necho passed\n", 1),
        ("a.py", "#!/usr/bin/env python3\nraise SystemExit(-1073741819)\n", 255),
        ("a.ps1", "echo testing\necho passed\n", 126),  # It is valid for sh too.
    ],
)
def test_a_script_with_crlf_fails_its_job(project, name, text, code):
    project.write(name, text.replace("\n", "\r\n").encode())
    project.tfci("run", f"./{name}", code=code)


@pytest.mark.windows
def test_wsls_bash_is_passed_over(project):
    (project.home / "bin").mkdir(parents=True)
    shutil.copy(Path(os.environ["SYSTEMROOT"], "System32/whoami.exe"), project.home / "bin/bash.exe")
    project.job("job", step("bash", "-c", "echo $OSTYPE >seen"))
    project.tfci("run", "job")
    assert project.read("seen").strip() in ("msys", "cygwin")

    (project.root / ".git").rename(project.home / "git")
    only_wsl = {"PATH": str(project.home / "bin"), "BAZEL_SH": ""}
    assert "Install Git for Windows" in project.tfci("run", "job", env=only_wsl, code=127).out


@pytest.mark.windows
def test_shell_text_is_never_cut_short(project):
    project.job("fits", f": {'x' * 7900}; exit 3")
    project.job("long", f": {'x' * 9000}; exit 3")
    project.tfci("run", "fits", code=3)
    assert "MSYS2 takes no argument" in project.tfci("run", "long", code=126).out


@pytest.mark.windows
def test_a_batch_file_gets_no_word_that_cmd_would_expand(project):
    project.program("note", NOTE_WORDS)
    project.job("job", step("note", "seen", "%PATH%"))
    assert "would garble" in project.tfci("run", "job", code=126).out


@pytest.mark.windows
def test_the_repeat_command_is_for_windows_shells(project):
    project.job("job", python("raise SystemExit(1)"))
    project.tfci("run", "job", "--set", "export.A=C:\\a b", env={"MSYSTEM": ""}, code=1)
    assert project.result["repeat"] == 'tfci run job --set "export.A=C:\\a b"'


@pytest.mark.windows
def test_init_writes_a_project_that_runs_here(project):
    project.use_bazel_stand_in()
    (project.root / "tfci.toml").unlink()
    project.write("a.test", "pass")
    project.tfci("init")
    project.tfci("run", "test")
    assert project.statuses == {"//:a": "passed"}
    container = "--set=docker.enable=true", "--set=docker.image=any"
    assert "cannot run containers" in project.tfci("run", "test", *container, "--dry-run").err
    assert "cannot run containers" in project.tfci("run", "test", *container, code=125).err
