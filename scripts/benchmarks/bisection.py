"""What the searches cost on simulated histories, and how often they are right.

Run `python scripts/benchmarks/bisection.py` for the targets, or add pairs of failure rates in percent,
such as `5/40 0/10`, to measure those instead.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The searches run side by side.

import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from multiprocessing import Pool
from typing import NamedTuple

from tfci.features.bisect.search import bayesian, binary
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import (
    RUNS_ONLY,
    Advice,
    Costs,
    Probe,
    Sample,
    SearchEvidence,
    SearchOutcome,
    weights_for,
)
from tfci.features.bisect.search.per_test import PerTestSearch, next_search

COMMITS = 1024
SEARCHES = 500
RELEVANT = 32
MOVE = 100
MOST_INNOCENT = 0.02
GIVE_UP_AFTER = 3000  # Runs.
RIVAL_SEARCHES, RIVAL_GIVES_UP_AFTER = 100, 600

BUILDS = Costs(move=MOVE, revisit=MOVE)
# Percent failing before and after, and the most mean cost.
COST_TARGETS = [(0, 50, 1600), (0, 30, 1700), (10, 100, 1500), (10, 60, 1800), (10, 30, 3000), (30, 30, 3000)]
# The same with free moves: 15% above the runs of the first release.
RUN_TARGETS = [(0, 50, 67.3), (0, 30, 119.0), (10, 100, 27.4), (10, 60, 107.5), (30, 30, 116.3)]
# Near the smallest rise that the search looks for, only the stated confidence is held.
RUN_TARGETS.append((10, 30, math.inf))
UNFLAGGED_ROWS = [(0, 30), (0, 50), (0, 80), (10, 100), (10, 50), (0, 100)]


class Search(NamedTuple):
    """One simulated search."""

    is_right: bool
    blames_innocent: bool
    confidence: float | None
    probes: int
    builds: int
    runs: int


class StraightHistory:
    """Stands in for a CommitRange with no merges. A commit's name is its position."""

    line = tuple(map(str, range(COMMITS + 1)))

    def parents(self, commit: str) -> list[str]:
        return [str(int(commit) - 1)]


def simulate(method: Method, before: int, after: int, seed: int, tests: int = 1) -> Search:
    """Search for one culprit for each test, as `tfci bisect` does."""
    rng = random.Random(f"{before}/{after}/{seed}")
    culprits = {f"//:{number}": rng.randint(1, COMMITS) for number in range(tests)}
    searches = PerTestSearch(lambda _: StraightHistory(), ["0"], str(COMMITS), method)
    probes: list[Probe] = []
    while True:
        states = searches.states(list(culprits), probes)
        state, runs = next_search(states.values()), sum(probe.runs for probe in probes)
        if state is None or runs >= GIVE_UP_AFTER:
            break
        samples = {}
        for test, culprit in culprits.items():
            rate = after if int(state.next_commit) >= culprit else before
            passes = sum(rng.random() * 100 >= rate for _ in range(state.next_runs))
            is_bad = passes < state.next_runs
            samples[test] = Sample("bad" if is_bad else "good", "", state.next_runs, passes if is_bad else 0)
        probes.append(Probe(state.next_commit, "bad", "", 0, "", runs=state.next_runs, tests=samples))

    def is_right(test: str) -> bool:
        if before == after:
            return states[test].verdict == "no-culprit"
        return (states[test].verdict, states[test].candidates) == ("culprit", [str(culprits[test])])

    innocent = any(states[test].verdict == "culprit" and not is_right(test) for test in culprits)
    builds = len(list(groupby(probe.commit for probe in probes)))
    return Search(
        all(map(is_right, culprits)), innocent, states["//:0"].confidence, len(probes), builds, runs
    )


def git_bisect(before: int, after: int, seed: int) -> Search:
    """Halve the range on each single run, which is what `git bisect run` does on a straight history."""
    rng = random.Random(f"{before}/{after}/{seed}")
    culprit, good, bad, runs = rng.randint(1, COMMITS), 0, COMMITS, 0
    while bad - good > 1:
        middle, runs = (good + bad) // 2, runs + 1
        fails = rng.random() * 100 < (after if middle >= culprit else before)
        good, bad = (good, middle) if fails else (middle, bad)
    is_right = bad == culprit and before != after
    return Search(is_right, not is_right, None, runs, runs, runs)


def git_bayesect(before: int, after: int, seed: int) -> Search:
    """Drive git-bayesect's own search as its `run` command does, to its default confidence of 95%."""
    from git_bayesect import Bisector

    rng = random.Random(f"{before}/{after}/{seed}")
    culprit, bisector, visited = rng.randint(1, COMMITS), Bisector([1.0] * (COMMITS + 1)), []
    while not visited or (bisector.distribution.max() < 0.95 and len(visited) < RIVAL_GIVES_UP_AFTER):
        visited.append(bisector.select())  # It counts from the newest commit.
        bisector.record(
            visited[-1], rng.random() * 100 < (after if COMMITS - visited[-1] >= culprit else before)
        )
    has_answer = bisector.distribution.max() >= 0.95
    is_right = has_answer and before != after and COMMITS - bisector.distribution.argmax() == culprit
    builds = len(list(groupby(visited)))
    return Search(is_right, has_answer and not is_right, None, len(visited), builds, len(visited))


def measure(search: Callable[[int], Search], count: int = SEARCHES) -> tuple[Search, list[Search]]:
    """The mean of each field over seeded searches, and the searches."""
    with Pool() as pool:
        found = pool.map(search, range(count), chunksize=10)
    columns = ([value for value in column if value is not None] for column in zip(*found, strict=True))
    return Search(*(statistics.fmean(column or [0]) for column in columns)), found


def mark(holds: bool) -> str:
    return "ok" if holds else "MISSED"


def flaky_table(title: str, costs: Costs, targets: Sequence[tuple[int, int, float]]) -> bool:
    print(f"\n--flaky, {title}\nbefore  after    cost  builds    runs   right  stated  innocent  at most")
    results = []
    for before, after, most in targets:
        mean, _ = measure(partial(simulate, Method(flaky=True, costs=costs), before, after))
        cost = costs.move * mean.builds + mean.runs
        # A share of so few searches is only known to within its sampling error.
        error = math.sqrt(mean.confidence * (1 - mean.confidence) / SEARCHES)
        is_honest = mean.is_right >= mean.confidence - error and mean.blames_innocent <= MOST_INNOCENT
        results.append(cost <= most and is_honest)
        figures = f"{cost:8.1f}{mean.builds:8.1f}{mean.runs:8.1f}{mean.is_right:8.1%}{mean.confidence:8.1%}"
        print(
            f"{before:5}%{after:6}%{figures}{mean.blames_innocent:10.1%}{most:9}  {mark(results[-1])}",
            flush=True,
        )
    return all(results)


def rival_table() -> None:
    print("\nOther tools, as builds and the share right\nbefore  after      git bisect    git-bayesect")
    for before, after, _ in COST_TARGETS:
        means = (
            measure(partial(git_bisect, before, after))[0],
            measure(partial(git_bayesect, before, after), RIVAL_SEARCHES)[0],
        )
        print(
            f"{before:5}%{after:6}%" + "".join(f"{m.builds:8.1f}{m.is_right:8.1%}" for m in means), flush=True
        )


def unflagged_table() -> bool:
    print(f"\nNo flag, where a move costs {MOVE}\nbefore  after  probes    runs   right  innocent")
    method, results = Method(repeats=binary.REPEATED_RUNS, costs=BUILDS), []
    for before, after in UNFLAGGED_ROWS:
        mean, found = measure(partial(simulate, method, before, after))
        holds = mean.is_right >= 0.9 and mean.blames_innocent <= MOST_INNOCENT
        if (before, after) == (0, 100):
            holds = all(one.is_right and one.probes <= 14 and one.runs <= 24 for one in found)
        results.append(holds)
        figures = f"{mean.probes:8.1f}{mean.runs:8.1f}{mean.is_right:8.1%}{mean.blames_innocent:10.1%}"
        print(f"{before:5}%{after:6}%{figures}  {mark(holds)}", flush=True)
    mean, _ = measure(partial(simulate, method, 0, 100, tests=2))
    results.append(mean.probes <= 25 and mean.is_right == 1)
    print(f"two steady culprits: {mean.probes:.1f} probes, at most 25  {mark(results[-1])}")
    return all(results)


def run_search(
    search: Callable[[Sequence[float], SearchEvidence], Advice],
    weights: Sequence[float],
    culprit: int,
    before: int,
    after: int,
    rng: random.Random,
) -> tuple[bool, SearchEvidence]:
    """Whether one search of single runs is right, and its runs."""
    evidence: list[tuple[int, SearchOutcome]] = []
    while (advice := search(weights, evidence)).probe is not None and len(evidence) < GIVE_UP_AFTER:
        fails = rng.random() * 100 < (after if advice.probe >= culprit else before)
        evidence.append((advice.probe, SearchOutcome.BAD if fails else SearchOutcome.GOOD))
    return (advice.verdict, advice.candidates) == ("culprit", (culprit,)), evidence


def steady_probes(relevant: Sequence[int], culprits: Sequence[int]) -> list[int]:
    weights = weights_for(COMMITS, relevant)
    runs = [run_search(binary.advise, weights, culprit, 0, 100, random.Random(0)) for culprit in culprits]
    assert all(right for right, _ in runs), "the steady search named the wrong commit"
    return [len(probes) for _, probes in runs]


def relevant_table() -> bool:
    rng = random.Random("relevant")
    everything = range(1, COMMITS + 1)
    even = range(COMMITS // RELEVANT, COMMITS + 1, COMMITS // RELEVANT)
    layouts = [rng.sample(everything, RELEVANT) for _ in range(50)]

    regular = steady_probes(even, even)
    scattered = [steady_probes(layout, layout) for layout in layouts]
    outside = [
        probes
        for layout in layouts
        for probes in steady_probes(layout, rng.sample(sorted(set(everything) - set(layout)), 10))
    ]

    # Both ends and the confirmation leave six probes, which tell 64 cases apart. When irrelevant commits
    # lie on both sides of every relevant one there are 65, so under any search some culprit takes 11.
    def is_least_possible(layout: Sequence[int], probes: list[int]) -> bool:
        isolated = all(1 < at < COMMITS and at + 1 not in layout for at in layout)
        over_ten = [count for count in probes if count > 10]
        return not over_ten or (isolated and over_ten == [11])

    regular_holds = max(regular) <= 10
    scattered_holds = all(map(is_least_possible, layouts, scattered))
    print(
        f"\n{f'{RELEVANT} relevant commits of {COMMITS:,}':32}{'mean':>6}{'worst':>7}{'over 10':>9}  at most"
    )
    for name, probes, target in [
        ("evenly spaced", regular, f"10  {mark(regular_holds)}"),
        (
            "scattered",
            [count for counts in scattered for count in counts],
            f"10, or 11 for one commit where 10 is impossible  {mark(scattered_holds)}",
        ),
        ("culprit is not one of them", outside, "no target"),
    ]:
        over = statistics.fmean(count > 10 for count in probes)
        print(f"{name:32}{statistics.fmean(probes):6.2f}{max(probes):7}{over:9.1%}  {target}")
    return regular_holds and scattered_holds


def choice_time(commits: int) -> float:
    """The median seconds to choose a probe, over every step of a few searches."""
    seconds = []

    def timed(weights: Sequence[float], evidence: SearchEvidence) -> Advice:
        start = time.perf_counter()
        advice = bayesian.advise(weights, evidence)
        seconds.append(time.perf_counter() - start)
        return advice

    for seed in range(10):
        rng = random.Random(seed)
        run_search(timed, weights_for(commits, ()), rng.randint(1, commits), 10, 60, rng)
    return statistics.median(seconds)


def scaling() -> bool:
    small, large = choice_time(1_000), choice_time(10_000)
    holds = large <= 12 * small
    print(
        f"\nchoosing a flaky probe: {large * 1e3:.2f} ms among 10,000 commits, {small * 1e3:.2f} ms among "
        f"1,000: {large / small:.1f} times, at most 12  {mark(holds)}"
    )
    return holds


def main() -> bool:
    print(f"{COMMITS:,} commits, {SEARCHES} searches a row, confidence {bayesian.DEFAULT_CONFIDENCE}")
    results = [
        flaky_table(f"where a move costs {MOVE} and a run 1", BUILDS, COST_TARGETS),
        unflagged_table(),
        flaky_table("where a move costs nothing", RUNS_ONLY, RUN_TARGETS),
        relevant_table(),
        scaling(),
    ]
    rival_table()
    return all(results)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(not main())
    rows = [(*map(int, pair.split("/")), float("inf")) for pair in sys.argv[1:]]
    flaky_table(f"where a move costs {MOVE} and a run 1", BUILDS, rows)
    flaky_table("where a move costs nothing", RUNS_ONLY, rows)
