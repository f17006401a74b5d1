"""What a run shows of the failures in `broken/`, which real gcc, gtest, unittest, pytest and ASan report."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from support.browser import opened
from support.project import Project

pytestmark = pytest.mark.docker
TEST_FLAGS = ["--runs_per_test=//tests:one_run.*@3", "--flaky_test_attempts=//tests:noisy@2"]


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    with Project.new(tmp_path_factory.mktemp("broken")) as project:
        shutil.copytree(Path(__file__).with_name("broken"), project.root, dirs_exist_ok=True)
        project.write(".bazelrc", "build --keep_going --strip=never\n")
        project.tfci("init", "--image", "tfci-example:latest")
        project.env["TFCI_DOCKER_ARGS"] = "--network=none"
        yield project


def summary_of(project, *words, code, env=None):
    """The last screen of a run: all that follows Bazel's own output."""
    done = project.tfci("run", "any", "--", *words, code=code, env=env)
    return done.out.rpartition("produced successfully.\n")[2] + done.err


@pytest.fixture(scope="module")
def everything(broken):
    env = {"GITHUB_ACTIONS": "true"}
    text = summary_of(broken, "//...", "//build:windows_only", *TEST_FLAGS, code=1, env=env)
    output = shutil.copytree(
        broken.root / "build_output", broken.home / "everything", ignore=shutil.ignore_patterns("cache")
    )
    result = json.loads((output / "result.json").read_text())
    targets = {target["label"]: target for target in (*result["build_failures"], *result["tests"])}
    suites = {suite.get("name"): suite for suite in ElementTree.parse(output / "junit.xml").getroot()}
    return SimpleNamespace(text=text, output=output, targets=targets, suites=suites)


def test_a_sharded_test_names_the_failed_cases_of_every_shard(broken):
    text = summary_of(broken, "//tests:sharded", code=3)
    assert "FAILED   //tests:sharded  in 4 of 4 shards" in text
    assert set(re.findall(r"IsSmall/(\d+)", text)) == {str(number) for number in range(5, 20)}
    assert broken.result["tests"][0]["failed_case_count"] == 15


@pytest.mark.parametrize(
    ("words", "code", "shown", "hidden"),
    [
        ("//tests:noisy", 3, ["tests/noisy.cc:5", "Which is: 41", "Noisy.FailsTwice"], "chatter"),
        (
            "//tests:overflow",
            3,
            ["AddressSanitizer: heap-buffer-overflow", "int) tests/overflow.cc:4", "Heap.Overflows"],
            "Shadow",
        ),
        (
            "//tests:long_diff",
            3,
            ['"tests/long_diff.py", line 15', "AssertionError: Lists differ", "DiffTest.test_lists"],
            "ValueError",
        ),
        ("//tests:with_pytest", 3, ["with_pytest.py:9", "assert 3 == 4", "failed: test_sum"], "1 passed in"),
        ("//tests:with_pytest --test_arg=xml", 3, ["with_pytest.py:9", "assert 3 == 4", ".test_sum"], "def "),
        (
            "//build:needs_template_0",
            1,
            ["build/template.cc:7:12:   required from here", "error: no match for 'operator<'"],
            "candidate",
        ),
        ("//build:link", 1, ["undefined reference to 'Missing(int)'"], "collect2"),
        ("//build:windows_only", 1, ["is incompatible"], "not all targets"),
        ("//build:windows_only --nokeep_going", 1, ["is incompatible"], "not all targets"),
        ("//analysis:picky_1", 1, ['"analysis/rules.bzl", line 4', "the size must be small"], "did NOT"),
        ("//syntax:all", 1, ["syntax/BUILD:1:18: name 'undefined_name' is not defined"], "did NOT"),
        ("//tests:noisy --no_such_flag", 2, ["Unrecognized option: --no_such_flag"], "did NOT"),
    ],
    ids=lambda value: value if str(value).startswith("//") else "",
)
def test_the_summary_shows_the_first_real_error(broken, words, code, shown, hidden):
    text = summary_of(broken, *words.split(), code=code)
    assert [part for part in shown if part not in text] == []
    assert hidden not in text


def test_an_error_that_six_targets_share_is_shown_once(broken):
    text = summary_of(broken, *(f"//build:includes_{number}" for number in range(6)), code=1)
    assert text.count("build/shared.h:1:10: fatal error: missing.h") == 1
    assert "6 targets have this error" in text
    broken.tfci(*shlex.split(re.search(r"(?m)^  repeat tfci (.*)", text)[1]), code=1)
    assert broken.result["arguments"] == []
    assert list(broken.statuses) == ["//build:includes_0"]


def test_a_toolchain_that_does_not_load_is_shown_once_for_all_its_targets(broken):
    tests = [f"//build:includes_{number}" for number in range(6)]
    text = summary_of(broken, *tests, "--extra_toolchains=@absent_repository//:toolchain", code=1)
    assert "absent_repository" in text.partition("repeat")[0]
    assert "6 targets failed analysis" in text
    assert text.count("UNBUILT") <= 2


def test_a_coloured_compiler_is_understood_too(broken):
    text = summary_of(broken, "//build:includes_0", "--copt=-fdiagnostics-color=always", code=1)
    assert "  | build/shared.h:1:10: fatal error: missing.h" in text


def test_the_summary_of_everything_is_short_and_accounts_for_every_target(everything):
    summary = everything.text.partition("::error")[0]
    assert summary.count("\n") < 100
    assert "5 targets failed analysis, 11 unbuilt, 8 failed, 1 passed" in summary
    assert "name 'undefined_name' is not defined" in summary
    assert "Heap.Overflows: AddressSanitizer: heap-buffer-overflow" in summary


def test_the_result_names_cases_with_their_places(everything):
    places = {
        label: [(case["name"], case["file"], case["line"]) for case in target["failed_cases"]]
        for label, target in everything.targets.items()
    }
    assert places["//tests:noisy"] == [("Noisy.FailsTwice", "tests/noisy.cc", 5)]
    assert places["//tests:overflow"] == [("Heap.Overflows", "tests/overflow.cc", 4)]
    assert places["//tests:long_diff"] == [("DiffTest.test_lists", "tests/long_diff.py", 15)]
    assert places["//tests:one_run_of_three"] == [("Runs.NotTheSecond", "tests/one_run_of_three.cc", 3)]
    assert everything.targets["//build:needs_template_1"]["error"] == "It needs //build:template."


def test_junit_keeps_every_failure_with_its_place_and_each_case_once(everything):
    noisy = everything.suites["//tests:noisy"]
    assert [case.get("name") for case in noisy] == ["FailsTwice", "Talks"]
    assert (noisy[0].get("file"), noisy[0].get("line")) == ("tests/noisy.cc", "3")
    assert [(failure.get("file"), failure.get("line")) for failure in noisy[0]] == [
        ("tests/noisy.cc", "5"),
        ("tests/noisy.cc", "6"),
    ]
    repeated = everything.suites["//tests:one_run_of_three"]
    assert [case.get("name") for case in repeated] == ["NotTheSecond", "Always"]
    assert repeated[0][0].get("message").startswith("1 of 3 runs: ")
    assert [everything.suites["//tests:sharded"].get(key) for key in ("tests", "failures")] == ["20", "15"]
    assert [case.get("name") for case in everything.suites["//tests:overflow"]] == ["Heap.Overflows"]


def test_similar_labels_keep_their_own_logs_and_undeclared_outputs(everything):
    for label in ("//tests:p[a=1]", "//tests:p[a,1]"):
        target = everything.targets[label]
        assert f"this is {label}" in (everything.output / target["log"]).read_text()
        [archive] = target["outputs"]
        with zipfile.ZipFile(everything.output / archive) as outputs:
            assert outputs.read("screen.txt").decode() == f"picture of {label}\n"


def test_the_next_run_removes_those_files(broken):
    summary_of(broken, "//tests:p[a=1]", code=3)
    assert list(broken.root.glob("build_output/logs/**/outputs.zip"))
    summary_of(broken, "//build:fine", code=0)
    assert [path for path in broken.root.glob("build_output/logs/**/*") if path.is_file()] == []


def test_annotations_point_at_the_projects_own_line_and_name_the_cases(everything):
    annotations = re.findall(r"(?m)^::error title=.*?,file=([^,]+),line=(\d+)::(.*)", everything.text)
    messages = {(file, int(line)): message for file, line, message in annotations}
    assert "The same error: //build:includes_1, " in messages["build/shared.h", 1]
    assert "no match for" in messages["build/template.cc", 7]
    assert "Failed cases: Noisy.FailsTwice" in messages["tests/noisy.cc", 5]


def test_the_page_has_every_error_and_case(everything):
    with opened(everything.output / "index.html") as page:
        sharded = page.locator(".failure", has_text="//tests:sharded")
        assert sharded.locator(".case").count() == 15
        assert "in 4 of 4 shards" in sharded.text_content()
        assert "Which is: 41" in page.locator(".failure", has_text="Noisy.FailsTwice").text_content()
        assert page.locator(".failure", has_text="missing.h").count() == 1
        link = page.locator("a", has_text="outputs.zip").first.get_attribute("href")
        assert link.endswith(".outputs/outputs.zip")
