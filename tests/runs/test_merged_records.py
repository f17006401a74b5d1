"""No execution of a test counts twice, however its shard reaches the histories."""

import random
from collections import Counter
from dataclasses import replace

from tfci import record
from tfci.runs import compaction
from tfci.runs.project_history import ProjectHistory
from tfci.runs.store import HistoryStore
from tfci.runs.timeline import timelines

from support.shared_histories import new_record


def shard(number, label, status="passed"):
    outcome = record.TestRuns(status, 1, int(status == "failed"), seconds=number)
    return replace(new_record(number, {label: outcome}), scope="shard")


def merged(number, shards, scope="whole"):
    first, last = (end(one.started_ns for one in shards) for end in (min, max))
    made = new_record(number, {label: test for one in shards for label, test in one.tests.items()})
    parts = tuple(one.id for one in shards)
    return replace(made, started_ns=first, seconds=(last - first + 0.5) / 1e9, scope=scope, parts=parts)


def executions(records):
    return Counter(test.seconds for one in records for test in one.tests.values())


def test_each_execution_that_was_pushed_in_any_order_is_there_once():
    for seed in range(200):
        rng = random.Random(seed)
        latest = {index: shard(index + 1, f"//:t{index}") for index in range(3)}
        pushes = [*latest.values(), merged(100, list(latest.values()))]
        for retry in range(10, 10 + rng.randrange(4)):
            index = rng.randrange(3)
            latest[index] = shard(retry, f"//:t{index}", rng.choice(["passed", "failed"]))
            some = rng.sample(list(latest.values()), 2)
            pushes += [
                latest[index],
                merged(200 + retry, some, "shard"),
                merged(100 + retry, latest.values()),
            ]
        last = pushes[-1]
        pushes = [last, *rng.choices(pushes, k=6)]
        rng.shuffle(pushes)
        kept = []
        for pushed in pushes:
            kept = compaction.compact(kept if pushed.id in (one.id for one in kept) else [*kept, pushed])
        assert executions(kept) == Counter(set(executions(pushes))), seed
        assert last in kept, seed
        assert all(
            set(one.parts).isdisjoint(last.parts) for one in kept if one.scope == "whole" and one != last
        )
        assert all(one is other for one, other in zip(kept, compaction.compact(kept), strict=True))


def test_a_run_here_that_a_shared_merge_holds_counts_once(tmp_path):
    local = HistoryStore(tmp_path, print)
    shards = [shard(1, "//:a", "failed"), shard(2, "//:a"), shard(3, "//:b")]
    cell = replace(shard(4, "//:a"), scope="whole")
    for one in (*shards, cell):
        local.add(one, one.id)
    history = ProjectHistory(local, local.entries(), [merged(100, shards[1:]), merged(101, [cell])])
    seen = timelines(history, ["//:a"], history.entries)["//:a"].observations
    assert [(run.scope, history.is_shared(run), test.seconds) for run, test in seen] == [
        ("whole", False, 4),
        ("whole", True, 2),
        ("shard", False, 1),
    ]
