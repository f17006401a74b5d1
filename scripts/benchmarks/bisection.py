"""How many probes the searches take on simulated histories, and how often they are right.

Run `python scripts/benchmarks/bisection.py` for the targets, or add pairs of failure rates in percent,
such as `5/40 0/10`, to measure those instead.
"""

import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence

from tfci.bisect import flaky, steady
from tfci.bisect.search import Advice, Evidence, Outcome, weights_for

COMMITS = 1024
SEARCHES = 500
RELEVANT = 32
RIGHT_AT_LEAST = 0.95
GIVE_UP_AFTER = 2000

Search = Callable[[Sequence[float], Evidence], Advice]

# The search, percent failing before and after, mean probes at most, and git-bayesect 1.2's recorded mean.
TARGETS = [
    (steady.advise, 0, 100, 14, "18"),
    (flaky.advise, 0, 50, 62, "68"),
    (flaky.advise, 0, 30, 110, "128"),
    (flaky.advise, 10, 100, 24, "24"),
    (flaky.advise, 10, 60, 118, "99"),
    (flaky.advise, 30, 30, 120, "no answer in 600"),
]


def simulate(
    search: Search, weights: Sequence[float], culprit: int, before: int, after: int, rng: random.Random
) -> tuple[bool, Evidence]:
    """Whether one search is right, and its probes."""
    evidence: list[tuple[int, Outcome]] = []
    while (advice := search(weights, evidence)).probe is not None and len(evidence) < GIVE_UP_AFTER:
        fails = rng.random() * 100 < (after if advice.probe >= culprit else before)
        evidence.append((advice.probe, Outcome.BAD if fails else Outcome.GOOD))
    truth = ("no-culprit", ()) if before == after else ("culprit", (culprit,))
    return (advice.verdict, advice.candidates) == truth, evidence


def measure(search: Search, before: int, after: int) -> tuple[float, float]:
    """The mean number of probes, and the share of searches that are right."""
    weights = weights_for(COMMITS, ())
    rngs = (random.Random(f"{before}/{after}/{seed}") for seed in range(SEARCHES))
    runs = [simulate(search, weights, rng.randint(1, COMMITS), before, after, rng) for rng in rngs]
    return statistics.fmean(len(probes) for _, probes in runs), statistics.fmean(right for right, _ in runs)


def mark(holds: bool) -> str:
    return "ok" if holds else "MISSED"


def rate_table() -> bool:
    print(f"{COMMITS:,} commits, {SEARCHES} searches a row, confidence {flaky.DEFAULT_CONFIDENCE}")
    print(f"{'search':8}{'before':>7}{'after':>7}{'probes':>8}{'right':>8}{'at most':>9}  git-bayesect")
    results = []
    for search, before, after, target, rival in TARGETS:
        probes, right = measure(search, before, after)
        results.append(probes <= target and right >= RIGHT_AT_LEAST)
        name = "steady" if search is steady.advise else "flaky"
        figures = f"{before:6}%{after:6}%{probes:8.1f}{right:8.1%}{target:9}"
        print(f"{name:8}{figures}  {rival:18}{mark(results[-1])}", flush=True)
    return all(results)


def steady_probes(relevant: Sequence[int], culprits: Sequence[int]) -> list[int]:
    weights = weights_for(COMMITS, relevant)
    runs = [simulate(steady.advise, weights, culprit, 0, 100, random.Random(0)) for culprit in culprits]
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

    def timed(weights: Sequence[float], evidence: Evidence) -> Advice:
        start = time.perf_counter()
        advice = flaky.advise(weights, evidence)
        seconds.append(time.perf_counter() - start)
        return advice

    for seed in range(10):
        rng = random.Random(seed)
        simulate(timed, weights_for(commits, ()), rng.randint(1, commits), 10, 60, rng)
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
    results = [rate_table(), relevant_table(), scaling()]
    return all(results)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(not main())
    for pair in sys.argv[1:]:
        probes, right = measure(flaky.advise, *map(int, pair.split("/")))
        print(f"{pair:>7}%  {probes:6.1f} probes  {right:6.1%} right", flush=True)
