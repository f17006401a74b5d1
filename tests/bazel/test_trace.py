import gzip
import json
import random
import tracemalloc

import pytest

from tfci.bazel import trace

from support import traces
from support.traces import action, event, load, on_path


@pytest.mark.parametrize("seed", range(5))
def test_the_slowest_actions_are_the_executed_ones_without_their_waits(tmp_path, seed):
    rng, ends, timed, executed = random.Random(seed), [0.0] * 8, [], {}
    for number in range(400):
        thread, label, is_hit = rng.randrange(8), f"//p:t{number}", rng.random() < 0.5
        seconds, waited = rng.uniform(0.2, 9), 0 if is_hit else rng.choice([0, rng.uniform(1, 20)])
        timed += action(label, ends[thread], seconds, thread, waited, is_hit)
        ends[thread] += waited + seconds + 0.01
        if not is_hit:
            executed[label] = seconds
    timed.sort(key=lambda one: one["ts"] + one["dur"] + 5 * (one["cat"] == "action processing"))
    found = trace.read(traces.write(tmp_path / "trace", timed, max(ends)), max(ends))
    expected = sorted(executed, key=executed.get, reverse=True)[: trace.MOST_ACTIONS]
    assert [one.label for one in found.slowest_actions] == expected
    assert [one.seconds for one in found.slowest_actions] == pytest.approx(
        [executed[one] for one in expected], abs=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_load_is_the_overlap_of_its_spans_with_each_slice(seed):
    rng, summed = random.Random(seed), trace.Load(0.5, 20)
    spans = [(rng.uniform(-2, 12), rng.uniform(0, 4)) for _ in range(30)]
    for span in spans:
        summed.add(*span)
    expected = [
        sum(max(0, min(start + length, at / 2 + 0.5) - max(start, at / 2)) for start, length in spans) * 2
        for at in range(20)
    ]
    assert summed.means() == pytest.approx(expected)


def test_a_step_of_the_path_gets_the_label_of_its_own_action_among_those_of_one_name(tmp_path):
    events = [
        event("action processing", "Compiling a.cc", start, 2, target=label)
        for start, label in ((0, "//:one"), (3, "@@//:two"), (6, "//:three"))
    ]
    events.append(event("critical path component", "action 'Compiling a.cc'", 3, 2))
    [step] = trace.read(traces.write(tmp_path / "trace", events, 8), 8).critical_path
    assert (step.label, step.name, step.seconds) == ("//:two", "Compiling a.cc", 2)


def test_a_wait_that_only_the_path_has_is_no_part_of_it(tmp_path):
    events = [*action("//:a", 5, 2), on_path("//:a", 1, 6), on_path("//:merged", 7, 4)]
    found = trace.read(traces.write(tmp_path / "trace", events, 11), 11)
    assert [step.seconds for step in found.critical_path] == [2, 0.25]
    assert found.critical_path[0] == found.slowest_actions[0]


def test_the_path_is_no_shorter_than_the_slowest_action(tmp_path):
    events = [*action("//:long", 0, 8), *action("//:late", 0, 1, 2, waited=8), on_path("//:late", 0, 9)]
    found = trace.read(traces.write(tmp_path / "trace", events, 9), 9)
    assert ([step.label for step in found.critical_path], found.critical_path_seconds) == (["//:long"], 8)


def test_a_long_path_keeps_its_longest_steps_in_order_and_its_whole_length(tmp_path):
    steps = [(f"//:t{at}", 2 * at, 2 if at % 10 == 0 else 1) for at in range(300)]
    events = [*(one for step in steps for one in action(*step)), *(on_path(*step) for step in steps[::-1])]
    found = trace.read(traces.write(tmp_path / "trace", events, 600), 600)
    assert [step.label for step in found.critical_path] == [f"//:t{at}" for at in range(0, 300, 10)]
    assert found.critical_path_seconds == 330


def test_a_trace_that_is_cut_before_the_builds_end_or_damaged_is_not_read(tmp_path):
    text, path = traces.text_of([*action("//:a", 0, 1), on_path("//:a", 0, 1)], 2), tmp_path / "trace"
    packed = gzip.compress(text)
    faulty = [packed[:size] for size in range(len(packed))]
    faulty += (text[:size] for size in range(text.index(b"Complete build")))
    faulty += (
        text.replace(b'"dur":1000000', b'"dur":%s' % value) for value in (b"NaN", b"1e300", b'"x"', b"[")
    )
    faulty += [packed[:40] + bytes(8) + packed[48:], text.replace(b'"ts":2000000', b'"ts":900000000')]
    for data in faulty:
        path.write_bytes(data)
        assert trace.read(path, 2) is None, data
    for data in (text, packed):
        path.write_bytes(data)
        assert trace.read(path, 2).critical_path_seconds == 1


def test_a_stopped_builds_trace_that_lacks_its_end_has_its_actions_but_no_half_of_a_path(tmp_path):
    text = traces.text_of([*action("//:a", 0, 1), *action("//:b", 1, 2)], 3).removesuffix(b"\n  ]\n}")
    later = (on_path("//:a", 0, 1), on_path("//:b", 1, 2), *load(0, 1, actions=1, cpu=1))
    end = "".join(f",\n    {json.dumps(one, separators=(',', ':'))}" for one in later).encode()
    for size in range(2, len(end), 7):
        (tmp_path / "trace").write_bytes(gzip.compress(text + end[:size]))
        found = trace.read(tmp_path / "trace", 3)
        assert [one.label for one in found.slowest_actions] == ["//:b", "//:a"]
        assert (found.critical_path, found.cpu_known) == ([], None)
        assert sum(found.running.means()) * found.width == pytest.approx(3)
        assert (
            json.loads(b"".join(trace.chunks(tmp_path / "trace")))["traceEvents"][-1]["name"] == "Cut short"
        )


def test_memory_does_not_grow_with_the_trace(tmp_path):
    def peak(count):
        events = (one for at in range(count) for one in action(f"//{'p' * 400}:t{at}", at, 0.5, at % 8))
        path = traces.write(tmp_path / "trace", events, count)
        tracemalloc.start()
        try:
            assert trace.read(path, count).slowest_actions
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(16_000) < 1.2 * peak(4000)
