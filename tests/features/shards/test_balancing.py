"""The split itself, against sums and closures that are worked out the plain way."""

import random

import pytest

from tfci.bazel.target_graph import TargetGraph
from tfci.features.shards.balancing import assign
from tfci.features.shards.build_graph import BuildGraph
from tfci.features.shards.splitting import Split, estimate
from tfci.request import ALL_TARGETS, StepTargets

NO_GRAPH = BuildGraph(TargetGraph(), [])
SIZES = ["SMALL", "MEDIUM", "LARGE", "ENORMOUS"]


def graph_of(needs, rng=None):
    labels = list(needs)
    if rng:
        rng.shuffle(labels)
    node = {label: at for at, label in enumerate(labels)}
    graph = TargetGraph(labels, [[] for _ in labels])
    for label in labels:
        for needed in needs[label]:
            graph.dependents[node[needed]].append(node[label])
    return BuildGraph(graph, [])


def built_by(needs, labels):
    found, waiting = set(), list(labels)
    while waiting:
        if (label := waiting.pop()) not in found:
            found.add(label)
            waiting += needs[label]
    return found


def random_job(rng):
    needs = {}
    for number in range(rng.choice([0, 3, 40, 700])):
        needs[f"//lib{number % 7}:l{number}"] = rng.sample(list(needs), min(len(needs), rng.randint(0, 2)))
    others = list(needs)
    tests = [f"//t{number % 11}:t{number}" for number in range(rng.choice([0, 1, 5, 60, 900]))]
    needs |= {test: rng.sample(others, min(len(others), rng.randint(0, 2))) for test in tests}
    draw = rng.choice([lambda: 0, lambda: 1, lambda: rng.lognormvariate(0, 2), lambda: rng.choice([0, 1e7])])
    share = rng.choice([0, 0.5, 1])
    history = {label: draw() for label in [*tests, "//gone:test", *others[:2]] if rng.random() < share}
    return needs, tests, others, {test: rng.choice(SIZES) for test in tests}, history


@pytest.mark.parametrize("seed", range(60))
def test_the_shards_partition_the_job_for_any_history_and_agree_in_any_order(seed):
    rng = random.Random(seed)
    needs, tests, others, sizes, history = random_job(rng)
    count = rng.choice([1, 2, 4, 16, 64])

    def as_one_shard_sees_it():
        rng.shuffle(tests)
        rng.shuffle(others)
        shards = assign(estimate(tests, sizes, history), others, graph_of(needs, rng), count)
        return Split({label: shard + 1 for label, shard in shards.items()}, set(tests), ())

    splits = [as_one_shard_sees_it(), as_one_shard_sees_it()]
    assert splits[0].digest == splits[1].digest
    parts = [splits[at % 2].targets_of(at + 1, ALL_TARGETS, with_all_builds=False) for at in range(count)]
    assert sorted(test for part in parts for test in part.tests) == sorted(tests)
    assert sorted(other for part in parts for other in part.others) == sorted(others)

    times = estimate(tests, sizes, history)
    longest, mean = max(times.values(), default=0), sum(times.values()) / count
    slowest = max(sum(times[test] for test in part.tests) for part in parts)
    assert slowest <= max(1.07 * max(mean, longest), mean + max(longest, mean / 4))

    chosen = StepTargets(tuple(tests[::3]), tuple(others[::2]))
    parts = [splits[0].targets_of(at + 1, chosen, with_all_builds=False) for at in range(count)]
    assert sorted(label for part in parts for label in part.labels) == sorted(chosen.labels)


def test_another_assignment_has_another_digest():
    one, other = (Split({"//:a": 1, "//:b": shard}, {"//:a", "//:b"}, ()) for shard in (1, 2))
    assert one.digest != other.digest


def test_no_shard_is_left_idle_for_nothing():
    shards = list(assign({f"//:t{number}": 1000 for number in range(9)}, [], NO_GRAPH, 4).values())
    assert sorted(map(shards.count, range(4))) == [2, 2, 2, 3]


def test_a_long_test_gets_a_shard_to_itself():
    shards = assign({"//:long": 9000} | {f"//:t{n}": 1000 for n in range(9)}, [], NO_GRAPH, 2)
    assert list(shards.values()).count(shards["//:long"]) == 1


def test_a_test_with_no_time_counts_by_its_size_at_the_pace_of_the_others():
    sizes = {"//:small": "SMALL", "//:large": "LARGE", "//:timed": "SMALL"}
    assert estimate(sizes, sizes, {"//:timed": 2}) == {"//:small": 2050, "//:large": 30050, "//:timed": 2050}
    unknown = estimate(sizes, sizes, {})
    assert unknown["//:large"] > 14 * unknown["//:small"]


@pytest.mark.parametrize("seed", range(10))
def test_tests_that_share_a_large_build_stay_together_whatever_their_names(seed):
    rng = random.Random(seed)
    needs = {"//:base": []}
    for part in range(4):
        for number in range(30):
            needs[f"//p{part}:l{number}"] = [f"//p{part}:l{number - 1}" if number else "//:base"]
    for number in range(40):  # The framework is the heaviest chain of every test.
        needs[f"//frame:l{number}"] = [f"//frame:l{number - 1}"] if number else []
    others, parts = list(needs), [number % 4 for number in range(40)]
    rng.shuffle(parts)
    tests = {f"//t:t{number}": 10_000 for number in range(40)}
    needs |= {test: [f"//p{part}:l29", "//frame:l39"] for test, part in zip(tests, parts, strict=True)}

    shards = assign(tests, others, graph_of(needs), 4)
    for shard in range(4):
        assert len(built_by(needs, [label for label in shards if shards[label] == shard])) == 1 + 30 + 40 + 10


@pytest.mark.parametrize("count", [4, 16])
def test_a_new_test_moves_few_others(count):
    rng, moved = random.Random(count), 0
    for _ in range(20):  # Now and then, round-robin happens to be better on one side.
        tests = {f"//p{number % 9}:t{number}": rng.randint(1000, 9000) for number in range(300)}
        before, after = (assign(tests | new, [], NO_GRAPH, count) for new in ({}, {"//p0:new": 5000}))
        moved += sum(before[test] != after[test] for test in tests) / len(tests)
    assert moved / 20 < 0.1


def test_a_build_with_no_tests_is_spread_too():
    needs = {f"//:l{number}": [] for number in range(12)}
    assert sorted(assign({}, needs, graph_of(needs), 3).values()) == [0] * 4 + [1] * 4 + [2] * 4
