"""The log of a job on GitHub, GitLab and Buildkite: tfci's markers work, and a build's own do not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfci.report.ci import Buildkite, GitHub, GitLab

from support.bisecting import CHECK, history
from support.job_logs import HOSTS, obeyed
from support.terminal import on_a_terminal

# A diff, Go's and Python's test output, and scripts that were written for one of the hosts.
BUILD_TEXT = (
    "--- a/file\n+++ b/file\n--- FAIL: TestX\n    ~~~^^^\n~~~ quiet\n^^^ +++\n"
    "\x1b[32m--- \x1b[0mgreen\n\x1b[2K+++ erased\n50%\r--- redrawn\n"
    "\x1b[0Ksection_start:1:own\r\x1b[0Kown\ntext \x1b[0Ksection_end:2:own\r\x1b[0K\n"
    "::endgroup::\n  ::error::own\ntext ##[error]own\n---"
)
EACH_HOST = pytest.mark.parametrize("host", HOSTS)


def step(name, script, **more):
    pairs = {"name": name, "run": script, **more}
    return f"{{ {', '.join(f'{key} = {json.dumps(value)}' for key, value in pairs.items())} }}"


def log_of(project, host, *args, code=0):
    """Both streams as one, which is how a host keeps them."""
    return project.tfci(*args, env=HOSTS[host], code=code, one_stream=True).out


@pytest.fixture
def noisy(project):
    project.write("text", BUILD_TEXT.encode())
    project.job(
        "job",
        step("first", "cat text"),
        step("breaks", "cat text; exit 4"),
        step("skipped", "true"),
        step("tidy", "cat text", always=True),
    )
    return project


RUN = {
    "github": [
        *("::group::first", "::endgroup::", "::group::breaks", "::endgroup::"),
        *("::group::tidy", "::endgroup::"),
        "::error title=tfci job::The step 'breaks' failed: sh ended with code 4.",
    ],
    "gitlab": ["start first", "end", "start breaks", "end", "start tidy", "end"],
    "buildkite": ["--- first", "--- breaks", "^^^ +++", "--- tidy", "+++ Failed: job in T, exit code 4"],
}


@EACH_HOST
def test_each_step_that_runs_is_folded_and_a_builds_markers_stay_text(noisy, host):
    log = log_of(noisy, host, "run", "job", code=4)
    assert obeyed(host, log) == RUN[host]
    assert log.count("FAIL: TestX") >= 3
    assert BUILD_TEXT.encode() in (noisy.root / "build_output/script.log").read_bytes()


def test_buildkites_terminal_gets_colours_and_no_redraws(noisy):
    log = on_a_terminal(noisy, "run", "job", env=HOSTS["buildkite"], code=4)
    assert obeyed("buildkite", log) == RUN["buildkite"]
    assert "\\\x1b[32m--- \x1b[0mgreen" in log
    assert "\x1b[2K" not in log


@pytest.mark.parametrize(("host", "end"), [("github", "::endgroup::"), ("gitlab", "section_end:1")])
def test_a_failure_is_in_sight_where_its_section_stays_folded(project, host, end):
    project.job("job", step("breaks", "echo the cause; exit 4"), step("tidy", "true", always=True))
    between_the_sections = log_of(project, host, "run", "job", code=4).split(end)[1]
    assert "The last output of 'breaks':\n  | the cause\n" in between_the_sections


@pytest.mark.parametrize("host", ["gitlab", "buildkite"])
def test_a_folded_warning_is_repeated_with_the_summary(project, host):
    project.job("job", step("report", "echo '<testsuite/>' >empty.xml", junit=["empty.xml"]))
    log = log_of(project, host, "run", "job")
    inside, outside = log.split("section_end:" if host == "gitlab" else "+++ Passed")
    [warning] = [line for line in inside.split("\n") if line.startswith("Warning: ")]
    assert warning in outside


@EACH_HOST
def test_a_name_cannot_add_a_marker(project, host):
    project.job("job", step("a\n+++ b\n::error::c ##[error]d section_end:1:e\r\x1b[0K", "true"))
    start, _ = obeyed(host, log_of(project, host, "run", "job"))
    assert "a +++ b ::error::c" in start


@EACH_HOST
def test_json_keeps_its_value(project, host):
    name = "##[error] section_start:1:x"
    project.job("job", step(name, "true"))
    done = project.tfci("run", "job", "--format=json", env=HOSTS[host])
    assert done.json["steps"][0]["name"] == name
    assert (obeyed(host, done.out), len(obeyed(host, done.err))) == ([], 2)


@EACH_HOST
def test_a_mistake_is_text(project, host):
    log = log_of(project, host, "run", "job", f"--mode={BUILD_TEXT}", code=2)
    assert "FAIL: TestX" in log
    assert obeyed(host, log) == []


def test_on_buildkite_a_matrixs_cells_and_grid_are_unfolded(project):
    project.job("job", step("only", "true"))
    assert obeyed("buildkite", log_of(project, "buildkite", "matrix", "job", "--axis=py311,py312")) == [
        *("+++ Cell 1 of 2: py311", "--- only", "+++ Passed: job (py311) in T"),
        *("+++ Cell 2 of 2: py312", "--- only", "+++ Passed: job (py312) in T"),
        "+++ Matrix of job",
    ]


@EACH_HOST
def test_a_bisection_has_a_section_for_each_probe(project, host):
    project.write("text", BUILD_TEXT.encode())
    good, bad = history(project, [0, 1])
    log = log_of(project, host, "bisect", f"--good={good}", f"--bad={bad}", f"--command=cat text; {CHECK}")
    markers = obeyed(host, log)
    probes = [marker for marker in markers if "Probe" in marker]
    assert {marker.partition(" commit ")[2] for marker in probes} == {"0", "1"}
    assert len(markers) == (len(probes) + 1 if host == "buildkite" else 2 * len(probes))
    assert "  | --- FAIL: TestX" in log


def test_without_a_host_nothing_is_escaped(noisy):
    assert noisy.tfci("run", "job", code=4).out.count(BUILD_TEXT) == 3


PIECES = [
    "-",
    "---",
    "+++",
    "~~~",
    "^^^",
    " ",
    "\t",
    "\n",
    "\r",
    "\b",
    "\x1b",
    "[",
    "0m",
    "\x1b[1m",
    "\x1b[K",
]
PIECES += [":", "::", "#", "##[", "x", "section_", "start:", "end:", "1:a\r\x1b[0K", "\u2003"]


@pytest.mark.parametrize(("host", "kind"), [("github", GitHub), ("gitlab", GitLab), ("buildkite", Buildkite)])
@settings(max_examples=300, deadline=None, database=None)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=12), size=st.integers(1, 9))
def test_escaping_does_not_depend_on_where_a_stream_is_cut(host, kind, pieces, size):
    text, stream = f"{''.join(pieces)}\n".encode(), kind()
    escaped = b"".join(stream.escape(text[start : start + size]) for start in range(0, len(text), size))
    assert escaped == kind().escape(text)
    assert obeyed(host, escaped.decode()) == []
    if host != "buildkite":  # It also drops what moves the cursor.
        assert escaped.replace(b"\\", b"") == text
