"""What holds for a run, on the host and in a container alike."""

import re
import signal
import subprocess
import time

import pytest

from support.project import wait_for
from support.terminal import on_a_terminal

HEARTBEAT = "(trap '' INT TERM; while :; do echo beat >>beats; sleep 0.1; done) & wait"


@pytest.fixture(params=["host", pytest.param("container", marks=pytest.mark.docker)])
def place(request, project):
    if request.param == "container":
        project.use_container()
    return project


def start_beating(project, *args):
    process = project.start(*args)
    wait_for((project.root / "beats").exists)
    return process


def still_beats(project):
    before = project.read("beats")
    time.sleep(0.5)
    return project.read("beats") != before


def test_a_failed_step_gives_its_own_code_and_ends_the_job(place):
    place.job("job", "echo one", "echo two >&2; exit 7", "touch three")
    done = place.tfci("run", "job", code=7)
    assert "one\n" in done.out
    assert "FAILED job" in done.err
    assert re.search(r"(?ms)^one$.*^two$.*^FAILED job", place.read("build_output/script.log"))
    assert [step["status"] for step in place.result["steps"]][-3:] == ["passed", "failed", "skipped"]
    assert place.git("status", "--porcelain") == "?? tfci.toml"


def test_output_comes_while_the_step_runs(place):
    place.job("job", "echo early; while [ ! -e go ]; do sleep 0.1; done")
    process = place.start("run", "job")
    while process.stdout.readline() != b"early\n":
        assert process.poll() is None
    assert place.result["verdict"] == "running"
    place.write("go", "")
    place.finish(process)


def test_a_script_that_is_not_executable_is_126(place):
    place.write("script", "true")
    place.job("job", "./script")
    assert "check its permissions" in place.tfci("run", "job", code=126).err


def test_a_missing_program_is_127(place):
    place.job("job", '{ run = ["no-such-program"] }')
    assert "no-such-program" in place.tfci("run", "job", code=127).out


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_even_work_that_ignores_it(place, number, code):
    place.job("job", HEARTBEAT)
    process = start_beating(place, "run", "job")
    process.send_signal(number)
    time.sleep(0.3)
    process.send_signal(number)
    assert "INTERRUPTED" in place.finish(process, code).err
    assert not still_beats(place)
    assert (place.result["verdict"], place.result["exit_code"]) == ("interrupted", code)
    assert "Interrupted" in place.read("build_output/index.html")


def test_the_deadline_stops_the_work_even_if_it_then_exits_with_0(place):
    place.job("warm", "true")
    place.job("job", "trap 'exit 0' INT; while :; do echo beat >>beats; sleep 0.1; done")
    place.tfci("run", "warm")
    assert "deadline" in place.tfci("run", "job", "--timeout", "6s", code=124).err
    assert not still_beats(place)


@pytest.mark.parametrize("command", [("run", "job"), ("exec", "--", "sh", "work.sh")], ids=["run", "exec"])
def test_a_stopped_command_cleans_up_and_its_last_output_is_kept(place, command):
    clean_up = "seq 50000; sleep 1; echo last words; touch cleaned; exit 1"
    place.write("work.sh", f"trap '{clean_up}' INT; while :; do echo beat >>beats; sleep 0.1; done")
    place.job("job", '{ run = ["sh", "work.sh"] }')
    process = start_beating(place, *command)
    process.send_signal(signal.SIGTERM)
    assert "50000\nlast words\n" in place.finish(process, 143).out
    assert (place.root / "cleaned").exists()
    if "run" in command:
        assert "last words\n" in place.read("build_output/script.log")


def test_a_signal_stops_work_whose_output_nobody_reads(place):
    place.job("job", f"seq 10000000 & {HEARTBEAT}")
    process = start_beating(place, "run", "job")
    time.sleep(1)  # The pipe fills.
    process.send_signal(signal.SIGTERM)
    wait_for(lambda: not still_beats(place))
    place.finish(process, 143)


def test_the_run_after_a_kill_stops_what_was_left_running(place):
    place.job("job", HEARTBEAT)
    place.job("next", "true")
    place.tfci("run", "next")
    process = start_beating(place, "run", "job")
    process.kill()
    process.wait()
    assert still_beats(place)
    assert place.result["verdict"] == "running"
    assert "left work running" in place.tfci("run", "next").err
    assert not still_beats(place)


def test_eight_runs_in_one_checkout_run_one_at_a_time(place):
    place.job("job", "mkdir inside && sleep 0.4 && rmdir inside && echo x >>count")
    processes = [place.start("run", "job") for _ in range(8)]
    texts = [place.finish(process).text for process in processes]
    assert place.read("count") == "x\n" * 8
    assert any("Waiting for another tfci run" in text for text in texts)


def test_eight_checkouts_run_side_by_side(place):
    meeting = place.home / "meeting"
    place.job(
        "job", f'touch "{meeting}/$(cat name)"; until [ $(ls "{meeting}" | wc -l) = 8 ]; do sleep 0.2; done'
    )
    others = [place.beside(f"copy{number}") for number in range(8)]
    meeting.mkdir(parents=True)
    for other in others:
        other.write("tfci.toml", place.read("tfci.toml"))
        other.write("name", other.root.name)
    for process in [
        o.start("run", "job", "--timeout=2m", f"--set=docker.args+=-v {meeting}:{meeting}") for o in others
    ]:
        place.finish(process)


def test_binary_output_and_a_100_mb_line_reach_the_log_whole(place):
    data = bytes(range(256)) * 999
    place.write("data", data)
    place.job("job", "cat data; head -c 100000000 /dev/zero | tr '\\0' Z; printf '\\377'; exit 4")
    place.finish(place.start("run", "job", stdout=subprocess.DEVNULL), 4)
    assert data + b"Z" * 100_000_000 + b"\xff" in (place.root / "build_output/script.log").read_bytes()
    assert (place.root / "build_output/index.html").stat().st_size < 100_000
    (place.root / "build_output/script.log").unlink()


@pytest.mark.parametrize("name", ["a b", "a,b:c \"d\" 'é' $x"])
def test_a_checkout_and_an_output_folder_may_have_spaces_quotes_and_commas(place, name):
    place.job("job", 'pwd >"$TFCI_OUTPUT_DIR/where"')
    odd = place.beside(name)
    odd.write("tfci.toml", place.read("tfci.toml"))
    odd.tfci("run", "job", "--set", f"output.dir={place.home / name}")
    assert (place.home / name / "where").read_text() == f"{odd.root}\n"


def test_when_standard_output_closes_the_run_goes_on_to_its_real_result(place):
    place.job("job", "seq 200000; exit 5")
    process = place.start("run", "job")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == 5
    assert b"cannot write to standard output" in process.stderr.read()
    assert "\n200000\n" in place.read("build_output/script.log")
    process.stdout = None


def test_exec_passes_input_output_and_code_straight_through(place):
    script = 'cat; echo "$TFCI_PYTHON_VERSION" >&2; exit 9'
    done = place.tfci("exec", "-p", "py312", "--", "sh", "-c", script, stdin=b"in\0put", code=9)
    assert (done.out, done.err.splitlines()[-1]) == ("in\0put", "3.12")


def test_a_signal_stops_exec_too(place):
    process = start_beating(place, "exec", "--", "sh", "-c", "while :; do echo beat >>beats; sleep 0.1; done")
    process.terminate()
    place.finish(process, 143)
    assert not still_beats(place)


def test_shell_is_interactive(place):
    typed = b'[ -t 0 ] && echo "py=$TFCI_PYTHON_VERSION"; exit 3\n'
    assert "py=3.13" in on_a_terminal(place, "shell", "-p", "py313", typed=typed, code=3)


def test_a_terminal_gets_a_status_line_and_colour_and_a_pipe_gets_neither(project):
    project.job("job", '{ name = "nap", run = "sleep 1.5" }')
    colour = re.compile(r"\x1b\[[\d;]*m")
    assert colour.search(on_a_terminal(project, "run", "job"))
    plain = on_a_terminal(project, "run", "job", env={"NO_COLOR": "1"})
    assert re.search(r"\[1/1\] nap  \d\.\ds", plain)
    assert not colour.search(plain)
    assert not re.search("[\x1b\r]", project.tfci("run", "job").text)


@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"n\n", 2)])
def test_publishing_is_confirmed_before_the_first_step(project, answer, code):
    project.job("job", "touch built", '{ run = "true", publishes = true }')
    assert "would publish" in on_a_terminal(project, "run", "job", typed=answer, code=code)
    assert (project.root / "built").exists() == (code == 0)


def test_with_no_terminal_publishing_needs_yes_or_ci(project):
    project.job("job", '{ run = "echo x >>sent", publishes = true }')
    assert "--yes" in project.tfci("run", "job", code=2).err
    project.tfci("run", "job", "-p", "no_upload")
    project.tfci("run", "job", "--yes")
    project.tfci("run", "job", env={"CI": "true"})
    assert project.read("sent") == "x\nx\n"


def test_a_later_step_gets_what_an_earlier_one_captured(place):
    place.job("job", '{ run = "echo noise >&2; echo  blue ", capture = "COLOUR" }', "echo {{COLOUR}} >seen")
    place.tfci("run", "job")
    assert place.read("seen") == "blue\n"


def test_a_script_gets_the_settings_the_version_and_its_arguments(tensorflow):
    tensorflow.write("my script.sh", '#!/bin/sh\necho "got $TFCI_PYTHON_VERSION $TF_VER_SHORT $1"\n')
    assert (
        "got 3.12 2.21 a b\n"
        in tensorflow.tfci("run", "-p", "py312", "--script", "my script.sh", "--", "a b").out
    )


def test_with_json_standard_output_is_only_the_result(place):
    place.job("job", "echo noise; exit 3")
    done = place.tfci("run", "job", "--format", "json", code=3)
    assert done.json == place.result
    assert "noise\n" in done.err


def test_a_nested_run_is_an_error_and_no_deadlock(project):
    project.job("inner", "true")
    project.job("outer", f"{project.launcher[0]} run inner")
    assert "for ever" in project.tfci("run", "outer", code=2).out


def test_a_child_that_keeps_the_output_open_does_not_hold_up_the_run(place):
    place.job("job", "(until [ -e go ]; do sleep 0.2; done) & echo done")
    place.tfci("run", "job", "--timeout", "60s")
    place.write("go", "")


def test_an_early_line_of_a_step_can_fail_it(project):
    project.job("job", "false\necho done")
    project.tfci("run", "job", code=1)


def test_the_users_own_files_in_the_output_folder_stay(project):
    project.job("job", "true")
    mine = [project.write(f"site/{name}", "mine") for name in ("logs/2025/prod.log", "index.html")]
    for _ in range(2):
        project.tfci("run", "job", "--set=output.dir=site", "--set=output.index_html=0")
    assert [path.read_text() for path in mine] == ["mine", "mine"]
