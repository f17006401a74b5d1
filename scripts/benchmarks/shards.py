"""How well `run --shard` balances a job, beside dealing its tests in turn, and how long a split takes.

TIMES names a `.test_durations` file, in which a project that uses pytest-split publishes its tests' measured
seconds. Each of its files counts as one test target, as in Bazel. The builds are random graphs, in which a
file takes its own time to compile, which tfci does not know.
"""

import gc
import json
import os
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from measuring import MAX_GROWTH, SCALE, holds, medians

from tfci.bazel.target_graph import TargetGraph
from tfci.features.shards import splitting
from tfci.features.shards.balancing import assign
from tfci.features.shards.build_graph import BuildGraph
from tfci.request import ALL_TARGETS
from tfci.runs import timings

COUNTS = (4, 16)
SEEDS = 20
TESTS = 50_000
Needs = dict[str, list[str]]


def random_build(tests: Sequence[str], rng: random.Random) -> Needs:
    """A core and some components, each of which may use an earlier one. A folder's tests mostly use one."""
    needs: Needs = {}

    def library(label: str, *pools: Sequence[str]) -> str:
        sources = [f"{label}_{number}.cc" for number in range(rng.randint(1, 4))]
        needs.update({source: [] for source in sources})
        needs[label] = [*sources, *dict.fromkeys(rng.choice(pool) for pool in pools if pool)]
        return label

    core: list[str] = []
    for number in range(len(tests) // 20):
        core.append(library(f"//core:l{number}", core, core))
    components: list[list[str]] = []
    for part in range(rng.randint(8, 30)):
        own: list[str] = []
        used = rng.choice(components) if components and rng.random() < 0.4 else []
        for number in range(max(1, len(tests) // rng.randint(10, 60))):
            own.append(library(f"//part{part}:l{number}", own[-3:], own, used, core))
        components.append(own)
    homes = {folder: rng.choice(components) for folder in sorted({test.rpartition(":")[0] for test in tests})}
    for test in tests:
        home = homes[test.rpartition(":")[0]] if rng.random() < 0.8 else rng.choice(components)
        needs[f"{test}.cc"], needs[test] = [], [f"{test}.cc", rng.choice(home), rng.choice(core)]
    return needs


def write_graph(needs: Needs, path: Path) -> None:
    """As cquery prints it."""
    names = {label: f'"{label} ({"null" if label.endswith(".cc") else "0123abc"})"' for label in needs}
    with path.open("w") as file:
        for label, needed in needs.items():
            file.write(f"  {names[label]}\n")
            file.writelines(f"  {names[label]} -> {names[one]}\n" for one in needed)


def split(
    seconds: Mapping[str, float], others: Iterable[str], graph: Path, count: int
) -> list[Sequence[str]]:
    shards = assign(
        splitting.estimate(seconds, {}, seconds), others, BuildGraph(*TargetGraph.read(graph)), count
    )
    return [[test for test in seconds if shards[test] == shard] for shard in range(count)]


def slowest(shards: Iterable[Sequence[str]], seconds: Mapping[str, float], needs: Needs) -> float:
    """The time of the slowest shard, with all that its tests need."""
    totals = []
    for tests in shards:
        found, waiting = set(), list(tests)
        while waiting:
            if (label := waiting.pop()) not in found:
                found.add(label)
                waiting += needs.get(label, ())
        totals.append(sum(seconds.get(label, 0) for label in found))
    return max(totals)


def balance(seconds: Mapping[str, float], count: int, graph: Path) -> list[bool]:
    tests = sorted(seconds)
    in_turn = [tests[shard::count] for shard in range(count)]
    bound = max(sum(seconds.values()) / count, *seconds.values())
    warm, cold, moved = [], [], []
    for seed in range(SEEDS):
        rng = random.Random(seed)
        needs = random_build(tests, rng)
        write_graph(needs, graph)
        shards = split(seconds, [], graph, count)
        later = {test: time * rng.uniform(0.9, 1.1) for test, time in seconds.items() if rng.random() > 0.01}
        kept = zip(shards, split(later, [], graph, count), strict=True)
        moved.append(1 - sum(len({*before} & {*after}) for before, after in kept) / len(later))
        compiling = {label: rng.lognormvariate(1, 1) for label in needs if label.endswith(".cc")}
        warm.append(slowest(shards, seconds, {}) / bound)
        cold.append(
            slowest(shards, {**seconds, **compiling}, needs)
            / slowest(in_turn, {**seconds, **compiling}, needs)
        )
    print(f"{count} shards, warm, in turn: {slowest(in_turn, seconds, {}) / bound:.2f} times the lower bound")
    print(f"{count} shards, cold, the mean of {SEEDS} builds: {sum(cold) / SEEDS:.2f} times in turn")
    print(
        f"{count} shards, when times move by up to 10% and 1% of the tests go: {sum(moved) / SEEDS:.0%} move"
    )
    return [
        holds(f"{count} shards, warm, the worst", max(warm), 1.1, "times the lower bound"),
        holds(f"{count} shards, cold, the worst", max(cold), 1, "times in turn"),
    ]


def speed(folder: Path) -> list[bool]:
    """All that a shard does with Bazel's answers: its events, its graph and the table of times."""

    def one_shard(graph: Path, table: bytes, events: Sequence[str], others: Sequence[str]) -> None:
        analysis = splitting.analysis_in(map(json.loads, events))
        times = splitting.estimate(analysis.sizes, analysis.sizes, timings.parse(table))
        shards = assign(times, others, BuildGraph(*TargetGraph.read(graph)), 16)
        made = splitting.Split(shards, set(times), ())
        assert made.digest
        assert made.targets_of(1, ALL_TARGETS, with_all_builds=False)

    work, edges = {}, []
    for size in (TESTS // SCALE, TESTS):
        rng, graph = random.Random(size), folder / f"graph-{size}"
        seconds = {f"//tests/p{number // 25}:t{number}": rng.lognormvariate(1, 1.5) for number in range(size)}
        needs = random_build(list(seconds)[::4], rng)
        libraries = [label for label in needs if label.startswith(("//core", "//part")) and needs[label]]
        for test in sorted(seconds.keys() - needs.keys()):
            needs[f"{test}.cc"], needs[test] = [], [f"{test}.cc", *rng.sample(libraries, 2)]
        write_graph(needs, graph)
        edges.append(sum(map(len, needs.values())))
        configured = {"targetKind": "cc_test rule", "testSize": "MEDIUM"}
        events = [
            json.dumps({"id": {"targetConfigured": {"label": test}}, "configured": configured})
            for test in seconds
        ]
        work[f"{size:,} tests and {len(libraries):,} libraries"] = partial(
            one_shard, graph, json.dumps(seconds).encode(), events, libraries
        )
    (_, small), (name, large) = medians(work, 5).items()
    scale = edges[1] / edges[0]
    return [
        holds(f"splitting {name}", large, 2, "s"),
        holds(
            f"beside a graph of 1/{scale:.1f} the edges", large / small, round(MAX_GROWTH * scale / SCALE, 1)
        ),
    ]


def main() -> int:
    gc.set_threshold(200_000)  # As the command does.
    with tempfile.TemporaryDirectory() as name:
        results = speed(Path(name))
        if "TIMES" not in os.environ:
            print("Set TIMES to a project's .test_durations file, to measure the balance.")
            return 1
        seconds: Counter[str] = Counter()
        for case, time in json.loads(Path(os.environ["TIMES"]).read_bytes()).items():
            folder, _, file = case.partition("::")[0].rpartition("/")
            seconds[f"//{folder}:{file}"] += time
        print(f"{len(seconds):,} tests, {seconds.total():,.0f} s, the longest {max(seconds.values()):,.0f} s")
        for count in COUNTS:
            results += balance(seconds, count, Path(name, "graph"))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
