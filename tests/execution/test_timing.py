"""What a real build cannot be made to show, or not in a few seconds."""

import gzip
import json

import pytest

from tfci.bazel.names import as_written
from tfci.execution import advice, timed_calls
from tfci.execution import traces as kept_traces
from tfci.execution.context import BazelTimes
from tfci.masking import Masker
from tfci.report import timing
from tfci.report.text import unstyled
from tfci.result import CacheStats, StepResult
from tfci.runs.output_folder import read_result
from tfci.runs.owned_files import OwnedFiles
from tfci.system import cores

from support import traces
from support.leaks import TOKEN, leaks
from support.parts import edit_json
from support.traces import action, event, load, on_path


def call_of(folder, events, seconds, analysis=0, launch=0, remote_runs=0):
    path, whole = traces.write(folder / "trace", events, seconds, launch=launch), launch + seconds
    step, cache = StepResult("build", "host", [], seconds=whole), CacheStats(9, remote_runs=remote_runs)
    return timed_calls.read(BazelTimes(step, path, whole, analysis, cache, ()))


def advice_on(call):
    found = advice.of_call(call, call.chart(4, Masker()), Masker(), keeps_cache=False)
    return {one.kind: one.text for one in found}


def build(seconds, path, *, actions, cpu, waited=0):
    return [
        *action("//:a", 0, path, waited=waited),
        on_path("//:a", 0, waited + path),
        *load(0, seconds, actions=actions, cpu=cpu),
    ]


def test_phases_that_overlap_are_counted_once(tmp_path):
    fetches = [event("Fetching repository", "@@r", *span) for span in ((10, 20), (12, 5), (45, 15))]
    call = call_of(tmp_path, [*fetches, *load(50, 90, actions=3, cpu=1)], 100, analysis=70, launch=4)
    expected = {"launch": 4, "fetching": 25, "loading and analysis": 25, "execution": 50}
    assert call.phases == pytest.approx(expected, abs=0.2)


def test_the_chart_shows_when_cores_were_idle_and_is_small_for_any_length(tmp_path):
    events = [*load(0, 900, actions=4, cpu=4), *load(900, 1800, actions=1, cpu=1)]
    chart = call_of(tmp_path, events, 1800).chart(4, Masker())
    half = len(chart.cpu) // 2
    assert len(chart.cpu) <= 120
    assert (set(chart.cpu[: half - 1]), set(chart.cpu[half + 1 : -1])) == ({4}, {1})
    assert timing.Drawing(chart).idle_share() == pytest.approx(3 / 8, abs=0.01)


@pytest.mark.parametrize(
    ("events", "seconds", "kinds"),
    [
        (build(100, 95, actions=1, cpu=1), 100, ["critical-path"]),
        (build(5, 5, actions=1, cpu=1), 5, []),
        (build(100, 60, actions=4, cpu=4), 100, []),
        (build(100, 5, actions=4, cpu=4), 100, ["cores"]),
        (build(100, 5, actions=5, cpu=4, waited=95), 100, ["cores"]),  # Bazel's own path includes the wait.
        (build(100, 5, actions=4, cpu=1), 100, []),
        (build(100, 5, actions=1, cpu=4), 100, []),  # The load is someone else's.
        ([event("gc notification", "major GC", 0, 30)], 100, ["garbage-collection"]),
        ([event("gc notification", "major GC", 0, 30)], 1000, []),
        ([event("gc notification", "major GC", 0, 3)], 5, []),
        ([event("Fetching repository", "@@llvm", 0, 40)], 100, ["fetching"]),
        ([event("Fetching repository", "@@llvm", 0, 40), *load(0, 100, actions=1, cpu=1)], 100, []),
    ],
)
def test_advice_needs_the_numbers_for_it(tmp_path, events, seconds, kinds):
    assert list(advice_on(call_of(tmp_path, events, seconds))) == kinds


def test_more_cores_are_not_advised_for_remote_actions(tmp_path):
    assert advice_on(call_of(tmp_path, build(100, 5, actions=50, cpu=4), 100, remote_runs=9)) == {}


@pytest.mark.parametrize(
    ("arguments", "count"),
    [(["--cpus=2.5"], 3), (["--cpus", "99"], 16), (["--cpuset-cpus=0-3,8"], 5), (["--cpus=x"], 16), ([], 16)],
)
def test_a_container_has_only_the_cores_that_it_is_given(monkeypatch, arguments, count):
    monkeypatch.setattr(cores, "on_host", lambda: 16)
    assert cores.in_container(arguments) == count


def test_the_kept_trace_is_masked_and_is_still_json(tmp_path):
    names = {
        f"curl -H {TOKEN}": "curl -H ***",
        f'local: /bin/process-wrapper --timeout=600 git -c "a\\" {TOKEN[:-1]}...': "local: git",
        "remote: curl -u me:unknown": "remote: curl",
        "pin 1000000": "pin ***",
        "with pässwört-9".encode().decode("latin-1"): "with ***",
        "get https://me:hunter@example.com/a.zip?sig=abc now": "get https://***@example.com/a.zip?*** now",
        "Compiling @@r//:é.cc": "Compiling @@r//:é.cc",
    }
    source = traces.write(tmp_path / "trace", [event("any", name, 1, 1) for name in names], 2)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/tfci-trace.json.gz").write_text("the user's")
    files = OwnedFiles(tmp_path / "out", pytest.fail)
    name = kept_traces.keep(source, files, Masker([TOKEN, "1000000", "pässwört-9"]))
    events = json.loads(gzip.decompress((files.folder / name).read_bytes()))["traceEvents"]
    found = [(as_written(one["name"]), one["ts"]) for one in events if one["cat"] == "any"]
    assert found == [(masked, 1000000) for masked in names.values()]
    assert (files.folder / "tfci-trace.json.gz").read_text() == "the user's"


def with_bazel_that_leaves(project, data):
    """A job whose Bazel executes one action, and names a trace that has these bytes."""
    path = project.home / "base/command.profile.gz"
    events = [
        {"id": {"started": {}}, "started": {"command": "build", "uuid": traces.ID}},
        {"id": {"buildFinished": {}}, "finished": {"exitCode": {}}},
        {
            "id": {"buildMetrics": {}},
            "buildMetrics": {"actionSummary": {"runnerCount": [{"name": "local", "count": 1}]}},
        },
        {"id": {"buildToolLogs": {}}, "buildToolLogs": {"log": [{"name": path.name, "uri": path.as_uri()}]}},
    ]
    project.write(project.home / "base/events", "\n".join(map(json.dumps, events)))
    project.write(project.home / "base/trace", data or b"")
    project.fake(
        "bazel",
        f"""cd {path.parent}; {f"cp trace {path.name}" if data else ""}
        for word; do case $word in --build_event_json_file=*) cp events "${{word#*=}}";; esac; done""",
    )


WHOLE = traces.text_of([*action("//:<b>", 0, 0.5), event("any", TOKEN, 0), on_path("//:<b>", 0, 0.5)], 0.5)


@pytest.mark.parametrize(
    "data",
    [None, WHOLE[:-40], WHOLE.replace(b"0b9d", b"1111"), b"\x1f\x8bnothing"],
    ids=["none", "cut", "stale", "damaged"],
)
def test_a_faulty_trace_leaves_the_step_as_one_phase(project, data):
    project.job("build", '{ name = "compile", bazel = ["build", "//..."] }')
    with_bazel_that_leaves(project, data)
    project.tfci("run", "build")
    found = project.result["timing"]
    assert [phase["name"] for phase in found["phases"]] == ["compile", "other"]
    assert (
        found["critical_path"]
        == found["slowest_actions"]
        == found["traces"]
        == project.result["warnings"]
        == []
    )


def test_the_trace_is_linked_only_where_it_is_and_goes_with_its_run(project):
    step = '{ bazel = ["build", "//..."] }'
    project.job(
        "build",
        step,
        step,
        "ls build_output >seen",
        f'{{ run = "echo {TOKEN[:9]}\'\'{TOKEN[9:]}", capture = "LATE_TOKEN" }}',
    )
    project.job("other", "true")
    with_bazel_that_leaves(project, WHOLE)
    project.tfci("run", "build")
    found, page = project.result["timing"], project.read("build_output/index.html")
    assert found["traces"] == ["tfci-trace.json.gz", "tfci-trace-2.json.gz"]
    assert [step["label"] for step in found["critical_path"]] == ["//:<b>"] * 2
    assert "trace" not in project.read("seen")  # So no step can stage it.
    assert [name for name in leaks(project.root / "build_output") if "trace" in name] == []
    assert 'href="./tfci-trace-2.json.gz"' in page
    assert "<b>" not in page
    kept = project.state("**/index.html").read_text()
    assert "Timeline" in kept
    assert "tfci-trace" not in kept
    project.tfci("run", "other")
    assert list(project.root.glob("build_output/*.gz")) == []


@pytest.mark.parametrize("change", [{}, {"timing": {"phases": [{"name": "x", "seconds": -1e300}]}}])
def test_a_result_without_a_usable_timing_has_the_phases_of_its_steps(project, change):
    project.job("naps", '{ name = "nap", run = "sleep 0.2" }')
    project.tfci("run", "naps")
    edit_json(project.root / "build_output/result.json", lambda one: (one.pop("timing"), one.update(change)))
    result = read_result(project.root / "build_output")
    found = timing.of_result(result)
    assert [phase.name for phase in found.phases] == ["nap", "other"]
    assert sum(phase.seconds for phase in found.phases) == pytest.approx(result.seconds, abs=0.01)
    assert "%  nap\n" in unstyled(timing.lines(found))
