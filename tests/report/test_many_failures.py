"""Runs with thousands of failures or cases. A script stands in for Bazel, which would take hours."""

import json
from xml.etree import ElementTree

import pytest

from tfci.bazel.test_cases import LARGEST_FILE
from tfci.result import MOST_FAILED_CASES

pytestmark = pytest.mark.slow

BAZEL = """
for word; do
  case $word in
    --build_event_json_file=*) cp events "${word#*=}" ;;
    --target_pattern_file=*) cp "${word#*=}" patterns ;;
  esac
done
exit 3
"""


def bazel_reports(project, events):
    started = {"id": {"started": {}}, "started": {"command": "test"}}
    project.write("events", "\n".join(map(json.dumps, [started, *events])))
    project.fake("bazel", BAZEL)


def failed(label, **files):
    outputs = [{"name": name.replace("_", "."), "uri": path.as_uri()} for name, path in files.items()]
    yield {"id": {"testResult": {"label": label}}, "testResult": {"testActionOutput": outputs}}
    yield {"id": {"testSummary": {"label": label}}, "testSummary": {"overallStatus": "FAILED"}}


def test_30000_unbuilt_tests_fit_a_screen_and_are_rerun_through_a_pattern_file(project):
    labels = sorted(f"//some/long/package/name:test_{number}" for number in range(30_000))
    cause = {"actionCompleted": {"label": "//:library"}}
    events = [{"id": cause, "action": {"failureDetail": {"message": "it broke"}}}]
    for label in labels:
        events.append({"id": {"targetConfigured": {"label": label}}, "configured": {"testSize": "SMALL"}})
        events.append({"id": {"targetCompleted": {"label": label}}, "children": [cause], "completed": {}})
    bazel_reports(project, events)
    out = project.tfci("run", "any", "//...", code=3).out
    assert "blocks 30,000 targets" in out
    assert out.count("\n") < 24
    assert len(project.tfci("run", "--failed", code=3).text) < 3000
    assert project.read("patterns").split() == labels


def test_each_repeat_command_names_only_its_own_target(project):
    labels = [f"//package:test_{number}" for number in range(2000)]
    bazel_reports(project, [event for label in labels[:500] for event in failed(label)])
    out = project.tfci("run", "any", *labels, "--", "--jobs", "3", code=3).out
    assert "  repeat tfci run any --only //package:test_0 -- --jobs 3\n" in out
    assert out.count("\n") < 100
    assert (project.root / "build_output/index.html").stat().st_size < 1_000_000


def test_past_the_limit_the_result_counts_cases_and_junit_still_has_them_all(project):
    count = MOST_FAILED_CASES + 5
    cases = (
        f'<testcase name="c{n}" classname="C"><failure>hunter2hunter2</failure></testcase>'
        for n in range(count)
    )
    xml = project.write("test.xml", f"<testsuite>{''.join(cases)}</testsuite>")
    bazel_reports(project, failed("//:t", test_xml=xml))
    done = project.tfci("run", "any", "//:t", env={"MY_TOKEN": "hunter2hunter2"}, code=3)
    [test] = project.result["tests"]
    assert (len(test["failed_cases"]), test["failed_case_count"]) == (MOST_FAILED_CASES, count)
    assert ElementTree.parse(project.root / "build_output/junit.xml").getroot().get("failures") == str(count)
    files = [path.read_text() for path in (project.root / "build_output").iterdir() if path.is_file()]
    assert "hunter2" not in "".join([done.text, *files])


def test_xml_over_the_limit_is_a_warning_and_the_target_keeps_its_status(project):
    xml = project.write("test.xml", '<testsuite><testcase name="a"/>')
    with xml.open("ab") as file:
        file.truncate(LARGEST_FILE + 1)
    bazel_reports(project, failed("//:t", test_xml=xml))
    assert "The XML of //:t is over the limit of 512.0 MiB" in project.tfci("run", "any", "//:t", code=3).err
    assert project.statuses == {"//:t": "failed"}
    assert 'failures="1"' in project.read("build_output/junit.xml")


def test_a_log_that_is_not_on_this_machine_is_explained(project):
    bazel_reports(project, failed("//:t", test_log=project.root / "elsewhere/test.log"))
    assert "not on this machine, such as" in project.tfci("run", "any", "//:t", code=3).err
