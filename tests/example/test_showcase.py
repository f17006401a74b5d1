"""A failing, a flaky, a timed-out and an unbuildable target, in every format, on Bazel 7, 8 and 9."""

import re
import shlex
from types import SimpleNamespace

import pytest
from junitparser import JUnitXml

from support.browser import opened
from support.later_bazels import use_for_mini_tensorflow
from support.project import Project

pytestmark = pytest.mark.docker
EXPECTED = {
    "//showcase:failing_test": "failed",
    "//showcase:flaky_test": "flaky",
    "//showcase:passing_test": "passed",
    "//showcase:timeout_test": "timeout",
    "//showcase:unbuildable_test": "unbuilt",
}
FAILURES = {label for label, status in EXPECTED.items() if status not in ("passed", "flaky")}


@pytest.fixture(scope="module", params=[7, 8, 9])
def run(request, tmp_path_factory):
    with Project.new(tmp_path_factory.mktemp("showcase")) as project:
        project.copy_example("mini_tensorflow")
        use_for_mini_tensorflow(project, request.param)
        files = {
            "GITHUB_STEP_SUMMARY": str(project.root / "summary"),
            "GITHUB_OUTPUT": str(project.root / "outputs"),
        }
        arguments = ["--config=showcase", "//showcase/..."]
        done = project.tfci("run", "any", "--", *arguments, env={"GITHUB_ACTIONS": "true", **files}, code=1)
        assert ".bazelversion" not in done.err  # It would warn of another Bazel.
        yield SimpleNamespace(project=project, out=done.out, output=project.root / "build_output")


def test_the_result(run):
    assert run.project.statuses == EXPECTED
    assert (run.project.result["verdict"], set(run.project.result["rerun_targets"])) == ("failed", FAILURES)


def test_the_summary(run):
    for label, status in EXPECTED.items():
        assert bool(re.search(rf"(?m)^{status.upper()} +{label}$", run.out)) == (status != "passed")
    assert "  | expected 4, got 3\n  | showcase/failing_test.c:7\n" in run.out
    logs = re.findall(r"(?m)^  log +(.*)", run.out)
    assert len(logs) == 4
    assert all(run.project.read(log) for log in logs)


def test_junit_and_the_sponge_log(run):
    cases = {
        case.name: [type(outcome).__name__ for outcome in case.result]
        for suite in JUnitXml.fromfile(str(run.output / "junit.xml"))
        for case in suite
    }
    assert cases == {
        "mean_of_even_numbers": [],
        "mean_of_odd_numbers": ["Failure"],
        "test_passes_on_the_second_attempt": [],
        "multiplies": [],
        "//showcase:timeout_test": ["Error"],
        "//showcase:unbuildable_test": ["Error"],
    }
    assert "<flakyFailure" in (run.output / "junit.xml").read_text()
    assert JUnitXml.fromfile(str(run.output / "Bazel_Test_and_Build_Results/sponge_log.xml")).errors == 1


def test_github(run):
    annotations = re.findall(
        r"(?m)^::(\w+) title=//showcase%3A(\w+)%3A (\w+),file=([^,]+),line=(\d+)::", run.out
    )
    assert annotations == [
        ("error", "failing_test", "failed", "showcase/failing_test.c", "7"),
        ("error", "timeout_test", "timeout", "showcase/BUILD", "27"),
        ("error", "unbuildable_test", "unbuilt", "showcase/unbuildable_test.c", "3"),
        ("warning", "flaky_test", "flaky", "showcase/flaky_test.py", "11"),
    ]
    assert "<b>timeout</b> <code>//showcase:timeout_test</code>" in run.project.read("summary")
    assert "verdict=failed\nexit-code=1\n" in run.project.read("outputs")


def test_the_page(run):
    with opened(run.output / "index.html") as page:
        assert page.locator("body > *").first.inner_text().startswith("Failed")
        assert page.locator(".failure").count() == 4
        assert page.get_by_text("expected 4, got 3").first.is_visible()
        rows = page.locator("#tests tbody tr:visible")
        assert dict(text.split()[:2] for text in rows.all_inner_texts()) == EXPECTED
        page.fill("#filter", "ING")
        assert rows.count() == 2
        page.select_option("#status", "passed")
        assert "passing_test" in rows.inner_text()
        link = page.get_by_text("Whole log").first.get_attribute("href")
        assert "expected 4" in (run.output / link).read_text()


def test_the_commands_that_repeat_failures_and_then_pycpp(run):
    """Last, since it replaces the records that the others read."""
    run.project.tfci("run", "--failed", code=1)
    assert set(run.project.statuses) == FAILURES
    run.project.tfci(*shlex.split(re.search(r"(?m)^  repeat tfci (.*)", run.out)[1]), code=3)
    assert run.project.statuses == {"//showcase:failing_test": "failed"}
    assert list(run.output.rglob("*_test.log")) == [run.output / "logs/showcase/failing_test.log"]
    # Bazel 9 has no analyze-profile, and a step that only reports never decides the result.
    run.project.tfci("run", "pycpp")
