"""`--mode run` gives the program the terminal, or the input, with real Bazel."""

import json
import os
import signal
import subprocess
import termios

import pytest

from support.project import need
from support.suites import add_test, new_suite
from support.terminal import Session

READER = """
test -t 0 && test -t 1 && echo "on a terminal of $(stty size)"
trap 'echo caught it' INT
echo ready
while :; do
  read -r line || { test -t 0 && continue; break; }
  case $line in
    quit*) exit ${line#quit} ;;
    size) echo "now $(stty size)" ;;
    raw) stty raw -echo; echo spoiled ;;
    *) echo "got $line" ;;
  esac
done
echo "end of input"
"""
RUN = ("run", "any", "--mode", "run")
PLACES = [pytest.param(place, marks=pytest.mark.docker) for place in ("host", "container")]


@pytest.fixture(scope="module", params=PLACES)
def workspace(request, tmp_path_factory):
    with new_suite(tmp_path_factory.mktemp("run"), on_host=request.param == "host") as project:
        project.on_host = request.param == "host"
        add_test(project, "reader", READER)
        project.write(
            "program.bzl",
            """
            def _program(ctx):
                ctx.actions.run_shell(
                    inputs = [ctx.file.src],
                    outputs = [ctx.outputs.executable],
                    command = ctx.attr.first + "; cp $1 $2",
                    arguments = [ctx.file.src.path, ctx.outputs.executable.path],
                )

            program = rule(
                _program,
                executable = True,
                attrs = {"src": attr.label(allow_single_file = True), "first": attr.string()},
            )
            """,
        )
        project.write(
            "BUILD",
            'load(":program.bzl", "program")\n'
            + project.read("BUILD")
            + 'program(name = "program", src = "reader.sh", first = "true")\n'
            + 'program(name = "broken", src = "reader.sh", first = "echo error: no good; exit 1")\n'
            + 'program(name = "slow", src = "reader.sh", first = "sleep 600")\n',
        )
        yield project


def test_the_program_has_the_terminal_and_its_keys(workspace):
    with Session(workspace, *RUN, "//:program", size=(31, 97)) as session:
        session.expect("on a terminal of 31 97")
        session.expect("ready")
        session.type("hello\n")
        session.expect("got hello")
        session.type("\x03")
        session.expect("caught it")
        session.resize(40, 120)
        session.retype_until("size\n", "now 40 120")
        session.type("raw\n")
        session.expect("spoiled")
        session.type("quit0\n")
        shown = session.finish(0)
        assert session.local_modes & termios.ECHO
        assert session.local_modes & termios.ICANON
    assert "[1/1]" not in shown.partition("ready")[2]  # No status line is drawn over it.
    assert workspace.result["verdict"] == "passed"
    log = workspace.read("build_output/script.log")
    assert "neither masked nor kept in the log" in log
    assert "got hello" not in log


def test_the_programs_code_is_the_runs_and_json_stays_clean(workspace):
    with Session(workspace, *RUN, "--format=json", "//:program", stdout=subprocess.PIPE) as session:
        session.expect("on a terminal")
        session.type("quit8\n")  # From Bazel itself, this code would mean Ctrl-C.
        session.finish(8)
        result = json.loads(session.process.stdout.read())
    assert (result["verdict"], result["exit_code"]) == ("failed", 8)
    assert "the program ended with code 8" in result["message"]


def test_a_build_failure_is_still_explained(workspace):
    workspace.tfci(*RUN, "//:broken", code=1)
    usual = workspace.result
    with Session(workspace, *RUN, "//:broken") as session:
        session.finish(1)
    assert [failure["label"] for failure in workspace.result["build_failures"]] == ["//:broken"]
    assert "no good" in workspace.read("build_output/logs/broken.log")
    for key in ("build_failures", "message", "verdict"):
        assert workspace.result[key] == usual[key]


def test_ctrl_c_during_the_build_interrupts_the_run(workspace):
    with Session(workspace, *RUN, "//:slow") as session:
        session.expect("Action slow")
        session.type("\x03")
        session.finish(130)
    assert workspace.result["verdict"] == "interrupted"


def test_a_stopped_run_ends_the_program_and_restores_the_terminal(workspace):
    with Session(workspace, *RUN, "//:program") as session:
        session.expect("ready")
        session.type("raw\n")
        session.expect("spoiled")
        session.process.send_signal(signal.SIGTERM)
        session.finish(143)
        assert session.local_modes & termios.ECHO
    assert workspace.result["verdict"] == "interrupted"
    assert "left work running" not in workspace.tfci(*RUN, "//:program").text


def test_a_debugger_works_at_a_test(workspace):
    if not workspace.on_host:
        workspace.write("debugger.sh", '#!/bin/sh\ntest -t 0 && printf "(gdb) "\nread -r _\n"$@"\n', True)
        under = f"'{workspace.root}/debugger.sh'"
    else:
        under = f"{need('gdb')} -nx -q --args /bin/sh"
    with Session(workspace, *RUN, "--", f"--run_under={under}", "//:reader") as session:
        session.expect("(gdb) ")
        session.type("run\n")
        session.expect("ready")
        session.type("hello\n")
        session.expect("got hello")
        if workspace.on_host:
            session.type("\x03")
            session.expect("received signal SIGINT")
            session.type("kill\ny\nquit\n")
        else:
            session.type("quit0\n")
        session.finish(0)


def test_a_test_has_the_terminal_too_and_keeps_the_users_bash_env(workspace):
    own = workspace.write("own.bash", "export FROM_OWN=yes\n")
    add_test(workspace, "shows", f'echo "$FROM_OWN from $BASH_ENV"\n{READER}')
    with Session(workspace, *RUN, f"--set=export.BASH_ENV={own}", "//:shows") as session:
        session.expect(f"yes from {own}")
        session.expect("on a terminal")
        session.expect("ready")
        session.type("\x03")
        session.expect("caught it")
        session.type("quit3\n")
        session.finish(3)
    assert "the program ended with code 3" in workspace.result["message"]


def test_piped_input_reaches_the_program_and_its_output_is_masked_and_logged(workspace):
    lines = b"one\nhunter2-hunter2\n" + (b"x" * 999 + b"\n") * 200
    done = workspace.tfci(*RUN, "//:program", stdin=lines, env={"MY_TOKEN": "hunter2-hunter2"})
    for text in (done.out, workspace.read("build_output/script.log")):
        assert "got one" in text
        assert text.count("got xxx") == 200
        assert "end of input" in text
        assert "hunter2" not in text


def test_a_program_may_end_before_its_input_does(workspace):
    reader, writer = os.pipe()
    with open(reader, "rb") as source, open(writer, "wb", buffering=0) as pipe:
        pipe.write(b"quit5\n")
        workspace.finish(workspace.start(*RUN, "//:program", stdin=source), 5)


def test_in_ci_a_file_is_read_but_nothing_waits_for_a_pipe_or_a_person(workspace, tmp_path):
    env = {"CI": "true"}
    (tmp_path / "input").write_text("one\n")
    with (tmp_path / "input").open() as file:
        assert "got one" in workspace.finish(workspace.start(*RUN, "//:program", stdin=file, env=env)).out

    reader, writer = os.pipe()
    with open(reader, "rb") as source, open(writer, "wb"):
        done = workspace.finish(workspace.start(*RUN, "//:program", stdin=source, env=env))
    assert "The program gets no input" in done.out

    with Session(workspace, *RUN, "//:program", env=env) as session:
        assert "end of input" in session.finish(0)


def test_no_other_step_takes_the_input(project):
    project.job("reads", '{ bazel = ["run", "//:program"] }')
    project.fake("bazel", "cat")
    assert "typed" not in project.tfci("run", "reads", stdin=b"typed\n").out
