"""From a probe's result to good, bad or skip."""

import pytest

from tfci.errors import CannotRun
from tfci.features.bisect.judging import Undecidable, judge
from tfci.features.bisect.matching import Matcher
from tfci.features.bisect.spec import BisectSpec
from tfci.request import ANY, Request
from tfci.result import Result, StepResult, Target

GOOD, MIDDLE, BAD = "a" * 40, "b" * 40, "c" * 40


def bazel(status, output=""):
    return StepResult("bazel", "host", [], status, log_tail=output, bazel_verb="test", code_is_bazels=True)


def command(status, output=""):
    return StepResult("script", "host", [], status, log_tail=output)


def result_of(code, *steps, **fields):
    fields = {"verdict": "failed" if code else "passed"} | fields
    return Result("job", [], [], None, [], [], {}, "", "", list(steps), exit_code=code, **fields)


def outcome(result, *, symptom="test", commit=MIDDLE, matched=True):
    spec = BisectSpec(GOOD, BAD, Request(ANY), symptom, "", (), ())
    return judge(result, spec, commit, matched=matched).outcome


@pytest.mark.parametrize(
    ("code", "for_a_test", "for_a_build"),
    [
        (0, "good", "good"),
        (1, "skip", "bad"),
        (2, "skip", "skip"),
        (3, "bad", "good"),
        (4, "skip", "good"),
        (33, "skip", "skip"),
        (37, "skip", "skip"),
    ],
)
def test_bazels_exit_code_is_read_by_the_symptom(code, for_a_test, for_a_build):
    result = result_of(code, bazel("failed" if code else "passed"))
    assert (outcome(result), outcome(result, symptom="build")) == (for_a_test, for_a_build)


@pytest.mark.parametrize(
    ("code", "output", "cause"),
    [
        (8, "", "Bazel was interrupted"),
        (34, "INFO: a\nERROR: cache is down\nINFO: b", "ERROR: cache is down"),
        (1, "could not download Bazel: reset", "could not download Bazel"),
    ],
)
def test_a_transient_error_says_nothing_of_the_commit(code, output, cause):
    with pytest.raises(CannotRun, match=f"says nothing of the commit: {cause}"):
        outcome(result_of(code, bazel("failed", output)), symptom="build")


@pytest.mark.parametrize("symptom", ["build", "test"])
def test_a_failed_download_is_no_evidence(symptom):
    step = bazel("failed")
    step.failed_download = "lasting"
    assert outcome(result_of(1, step), symptom=symptom) == "skip"
    step.failed_download = "transient"
    with pytest.raises(CannotRun, match="says nothing of the commit"):
        outcome(result_of(1, step), symptom=symptom)


def test_an_error_of_the_engine_is_no_outcome():
    with pytest.raises(CannotRun, match="The container died"):
        outcome(result_of(125, command("failed"), verdict="error", message="The container died."))


@pytest.mark.parametrize(
    ("code", "step", "commit", "cause"),
    [
        (2, bazel, GOOD, "refuses the command line at aaaaaaaaaaaa: the reason"),
        (2, bazel, BAD, "refuses the command line at cccccccccccc: the reason"),
        (127, bazel, MIDDLE, "Bazel cannot start: the reason"),
        (127, command, GOOD, "cannot start at the good end"),
        (139, command, BAD, "as if it were killed"),
        (137, command, MIDDLE, "as if it were killed"),
    ],
)
def test_the_search_stops_where_going_on_would_blame_the_wrong_commit(code, step, commit, cause):
    with pytest.raises(Undecidable, match=cause):
        outcome(result_of(code, step("failed", "the reason")), commit=commit)


@pytest.mark.parametrize(("code", "expected"), [(1, "bad"), (124, "bad"), (125, "skip"), (127, "bad")])
def test_a_commands_exit_code_is_read_as_git_bisect_run_does(code, expected):
    assert outcome(result_of(code, command("failed"))) == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([bazel("passed"), command("failed")], "good"),
        ([bazel("passed"), command("failed"), bazel("skipped")], "skip"),
        ([command("failed")], "skip"),
    ],
)
def test_another_steps_failure_is_no_build_break(steps, expected):
    assert outcome(result_of(1, *steps), symptom="build") == expected


def test_a_failure_without_the_match_text_is_another_failure():
    assert outcome(result_of(3, bazel("failed")), matched=False) == "other"
    assert outcome(result_of(1, bazel("failed")), matched=False) == "skip"


def test_match_sees_through_chunks_and_colours_and_an_unfinished_last_line():
    matcher = Matcher("^out of memory$")
    for chunk in (b"fine\nout of \x1b[3", b"1mmem", b"ory"):
        matcher.unmasked_output(chunk)
    assert not matcher.found
    matcher.run_finished(result_of(1))
    assert matcher.found


@pytest.mark.parametrize(("status", "found"), [("failed", True), ("flaky", False)])
def test_match_reads_the_logs_of_failed_tests_only(tmp_path, status, found):
    (tmp_path / "test.log").write_text("a\nsegfault")
    matcher = Matcher("segfault")
    matcher.run_finished(result_of(3, tests=[Target("//t", status, log=str(tmp_path / "test.log"))]))
    assert matcher.found is found
