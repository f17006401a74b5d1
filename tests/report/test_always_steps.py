"""The reports of a run that goes on after a failure."""

import os
import pty

from support.project import wait_for


def test_the_status_line_has_a_steps_number_in_the_plan(project):
    waits = '{ name = "tidy", run = "until [ -e seen ]; do sleep 0.05; done", always = true }'
    project.job("job", "exit 4", "echo skipped", waits, "echo skipped too")
    ours, theirs = pty.openpty()
    process = project.start("run", "job", env={"TERM": "xterm"}, stdout=theirs, stderr=theirs)
    shown = bytearray()

    def has_status():
        shown.extend(os.read(ours, 4096))
        return b"/4] tidy" in shown

    os.close(theirs)
    wait_for(has_status)
    project.write("seen", "")
    project.finish(process, 4)
    os.close(ours)
    assert b"[3/4] tidy" in shown


def test_the_summary_names_a_later_failure_and_keeps_the_first_as_the_verdict(project):
    project.job(
        "job", '{ name = "test", run = "exit 4" }', '{ name = "tidy", run = "exit 5", always = true }'
    )
    done = project.tfci("run", "job", code=4)
    assert [line for line in done.out.split("\n") if line.startswith("Also")] == [
        "Also     the step 'tidy' failed, with exit code 5"
    ]
    assert "'test' failed" in done.err
