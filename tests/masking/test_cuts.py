"""Wherever text is cut, a secret at the cut is masked first."""

import pytest

from tfci.bazel.test_cases import read_cases
from tfci.diagnostics.tap import TapReader
from tfci.masking import Masker
from tfci.util import log
from tfci.util.findings import Finding

from support.bisecting import bisect, history
from support.leaks import HALVES, TOKEN, leaks

PHRASE = TOKEN.replace("-", " ")


def shows_a_part(text):
    return any(half[at : at + 7] in text for half in HALVES for at in range(len(half) - 6))


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setattr(log, "masker", Masker([TOKEN, PHRASE]))


def test_a_part_of_a_text_has_no_part_of_a_secret():
    text = f"é {TOKEN} é"
    parts = [log.masker.part(text, *span) for span in ((0, 2), (0, 9), (5, 9), (9, len(text)))]
    assert parts == ["é ", "é ***", "***", "*** é"]


@pytest.mark.parametrize("pattern", ["size: (.*)", r"size: x+ (\w+)"])
def test_what_a_metric_pattern_captures(project, pattern):
    command = f"echo size: {'x' * 60} $DEPLOY_TOKEN"
    commits = history(project, [0, 1])
    done = bisect(project, commits, "--metric", pattern, command=command, env={"DEPLOY_TOKEN": TOKEN}, code=2)
    assert "***', which is no finite number" in done.text
    assert not shows_a_part(done.text)
    assert leaks(project.root / "build_output") == leaks(project.home / "state") == []


@pytest.mark.parametrize("secret", [TOKEN, PHRASE])
def test_a_long_failure_in_a_tests_xml(tmp_path, secret):
    for shift in range(0, len(secret), 3):
        text = "x" * shift + f"{secret} " * 40_000
        case = f'<testcase name="a"><failure message="{text[:70_000]} ">{text}</failure></testcase>'
        (tmp_path / "test.xml").write_text(case)
        [failure] = next(read_cases(str(tmp_path / "test.xml"))).failures
        assert (failure.is_cut, "***" in failure.text) == (True, True)
        assert not shows_a_part(log.masker.text(failure.message + failure.text))


def test_long_lines_of_tap():
    reader = TapReader()
    reader.feed(f"not ok 1 {'x' * 1975}{TOKEN}\n# {'x' * 65_520}{TOKEN}".encode())
    reader.feed(b"\n")
    [case] = reader.cases
    assert (case.name[-4:], case.failures[0].text[-5:]) == ("x***", "x***\n")


def test_a_long_problem_of_a_check():
    messages = [Finding.of_problems("check", ["x" * at + TOKEN * 99]).message for at in (0, 15)]
    assert not any(shows_a_part(log.masker.text(message)) for message in messages)


def test_the_output_of_a_shell_profile_that_stops(project):
    project.write("ci/official/envs/stops", f"echo ${{DEPLOY_TOKEN}}{'x' * 1985} >&2; exit 1")
    done = project.tfci("env", "-p", "stops", env={"DEPLOY_TOKEN": TOKEN}, code=2)
    assert ("***xxx" in done.err, shows_a_part(done.err)) == (True, False)
