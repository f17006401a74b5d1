import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfci.bazel import build_events


def read(tmp_path, *events):
    (path := tmp_path / "events.json").write_text("\n".join(map(json.dumps, events)))
    return build_events.read(path)


def event(kind, identity, **payload):
    return {"id": {kind: identity}, **payload}


def files(name, *uris, inner=()):
    listed = [{"name": uri.rpartition("/")[2], "uri": uri} for uri in uris]
    return event(
        "namedSet", {"id": name}, namedSetOfFiles={"files": listed, "fileSets": [{"id": i} for i in inner]}
    )


def summary(label, **fields):
    return event("testSummary", {"label": label}, testSummary=fields)


def test_wheels_come_from_nested_and_shared_sets_of_the_targets_asked_for(tmp_path):
    build = read(
        tmp_path,
        files("0", "file:///out/a%20b/1%2Blocal.whl", "file:///out/lib.so", "bytestream://host/remote.whl"),
        files("1", inner="0"),
        files("2", inner="01"),
        files("3", "file:///out/unrelated.whl"),
        event(
            "targetCompleted",
            {"label": "//:w"},
            completed={"success": True, "outputGroup": [{"name": "default", "fileSets": [{"id": "2"}]}]},
        ),
    )
    assert list(map(str, build.wheels)) == ["/out/a b/1+local.whl"]


def test_numbers_as_strings_omitted_zeros_and_the_total_row(tmp_path):
    rows = {"total": 10, "internal": 1, "remote cache hit": 4, "disk cache hit": 2, "linux-sandbox": 3}
    counts = [*({"name": name, "count": count} for name, count in rows.items()), {"name": "worker"}]
    build = read(
        tmp_path,
        summary("@@//:a", overallStatus="PASSED", totalRunDurationMillis="1500", totalNumCached=1),
        event("buildMetrics", {}, buildMetrics={"actionSummary": {"runnerCount": counts}}),
        event("buildFinished", {}, finished={"exitCode": {"name": "SUCCESS"}}),
    )
    assert (build.tests["//:a"].seconds, build.tests["//:a"].cached, build.succeeded) == (1.5, True, True)
    assert vars(build.cache) == {
        "executed": 3,
        "local_hits": 0,
        "disk_hits": 2,
        "remote_hits": 4,
        "remote_runs": 0,
    }


def test_of_two_configurations_the_failure_stands(tmp_path):
    for statuses in (["FAILED", "PASSED"], ["PASSED", "FAILED"], ["FLAKY", "FAILED"]):
        build = read(tmp_path, *(summary("//:a", overallStatus=status) for status in statuses))
        assert build.tests["//:a"].status == "failed"


@pytest.mark.parametrize(("code", "failures"), [(1, ["//:absent"]), (8, [])])
def test_a_pattern_that_is_aborted_with_no_reason(tmp_path, code, failures):
    finished = event("buildFinished", {}, finished={"exitCode": {"code": code}})
    assert (
        list(read(tmp_path, finished, event("pattern", {"pattern": ["//:absent"]}, aborted={})).failures)
        == failures
    )


KINDS = {
    "progress": "progress",
    "namedSet": "namedSetOfFiles",
    "targetConfigured": "aborted",
    "pattern": "aborted",
    "targetCompleted": "completed",
    "testResult": "testResult",
    "testSummary": "testSummary",
    "actionCompleted": "action",
    "buildMetrics": "buildMetrics",
}
KEYS = "label id pattern reason description stderr files name uri"
KEYS += " success testActionOutput overallStatus totalNumCached"
ANYTHING = st.recursive(
    st.sampled_from([None, True, 1e999, -1, "", "//:a", "ANALYSIS_FAILURE", "file://%", "x.whl", "FAILED"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(list(KINDS)), ANYTHING | st.just({"label": "//:a"}), ANYTHING)
def test_an_event_of_any_shape_spoils_no_other(tmp_path_factory, kind, identity, payload):
    odd = event(kind, identity, **{KINDS[kind]: payload})
    build = read(tmp_path_factory.getbasetemp(), odd, summary("//:z", overallStatus="TIMEOUT"))
    assert build.tests["//:z"].status == "timeout"
