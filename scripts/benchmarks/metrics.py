"""What the search of a number costs on simulated histories, and how often it is right."""

import random
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from multiprocessing import Pool
from typing import NamedTuple

from bisection import BUILDS, COMMITS, MOVE, SEARCHES, StraightHistory, mark

from tfci.features.bisect.metric.search import MetricSearch
from tfci.features.bisect.search.line import Method
from tfci.features.bisect.search.model import DEFAULT_CONFIDENCE, Probe
from tfci.features.bisect.spec import SearchOptions
from tfci.features.bisect.subjects.packages import VersionRange

NOISE, OUTLIER_CHANCE, OUTLIER_FACTOR = 0.05, 0.05, 1.5
MOST_INNOCENT = 0.02
OTHER_SEARCHES = 200
HISTORY = VersionRange(StraightHistory.line)


def steady_machine(_rng: random.Random) -> float:
    return 1.0


def unsteady_machine(rng: random.Random) -> float:
    return rng.gauss(1, NOISE)


def shared_machine(rng: random.Random) -> float:
    return 1.2 if rng.random() < 0.3 else 1.0


class Row(NamedTuple):
    """A kind of history, and its targets."""

    name: str
    steps: Sequence[float]
    least_right: float = 0.0
    most_cost: float = 0.0
    is_exact: bool = False
    growth: float = 0.0  # Spread evenly over all commits.
    machine: Callable[[random.Random], float] = steady_machine  # A factor for all the runs of one visit.
    confidence: float = DEFAULT_CONFIDENCE


TARGETS = [
    Row("an exact number", [0.03], 1.0, 1250, is_exact=True),
    Row("20%", [0.2], 0.98, 1400),
    Row("10%", [0.1], 0.98, 1600),
    Row("5%", [0.05], 0.95, 2000),
    Row("none", [], 0.95, 1000),
    Row("15% and 10%", [0.15, 0.1], 0.9, 3200),
]
OTHERS = [
    Row("slow growth of 20%, exact", [], is_exact=True, growth=0.2),
    Row("slow growth of 20%", [], growth=0.2),
    Row("20%, in slow growth of 10%", [0.2], growth=0.1),
    Row("none; each visit is off by 5%", [], machine=unsteady_machine),
    Row("30%; each visit is off by 5%", [0.3], machine=unsteady_machine),
    Row("none; 3 visits in 10 are 20% slower", [], machine=shared_machine),
    Row("the same, with --confidence 0.999", [], machine=shared_machine, confidence=0.999),
]


class Search(NamedTuple):
    """One simulated search."""

    is_right: float
    blames_innocent: float
    moves: float
    runs: float

    @property
    def cost(self) -> float:
        return MOVE * self.moves + self.runs


def simulate(row: Row, seed: int) -> Search:
    """Search as `tfci bisect --metric` does. It is not told whether the number is exact."""
    rng = random.Random(f"{row.name}/{seed}")
    steps = dict(zip(rng.sample(range(1, COMMITS + 1), len(row.steps)), row.steps, strict=True))
    method, probes, speed = Method(costs=BUILDS, confidence=row.confidence), [], 1.0

    def run(at: int) -> float:
        value = 100 * speed * (1 + row.growth * at / COMMITS)
        for culprit, step in steps.items():
            value *= 1 + step if at >= culprit else 1
        if row.is_exact:
            return value
        return value * rng.gauss(1, NOISE) * (OUTLIER_FACTOR if rng.random() < OUTLIER_CHANCE else 1)

    while True:
        state = MetricSearch(lambda _: HISTORY, ["0"], str(COMMITS), method, False, probes).state()
        if not state.next_commit or len(probes) >= SearchOptions.max_probes:
            break
        if not probes or probes[-1].commit != state.next_commit:
            speed = row.machine(rng)
        values = tuple(run(int(state.next_commit)) for _ in range(state.next_runs))
        probes.append(Probe(state.next_commit, "good", "", 0, "", runs=len(values), values=values))

    found = state.measurements
    named = {int(step.new) for step in found.steps}
    if steps:
        is_right = state.verdict == "culprit" and named == set(steps)
    else:
        is_right = state.verdict == "no-culprit" and found.is_gradual == bool(row.growth)
    moves = len(list(groupby(probe.commit for probe in probes)))
    return Search(is_right, bool(named - set(steps)), moves, sum(probe.runs for probe in probes))


def measure(row: Row, count: int) -> Search:
    """Print the mean of each field over seeded searches, and return it."""
    with Pool() as pool:
        found = pool.map(partial(simulate, row), range(count), chunksize=10)
    mean = Search(*map(statistics.fmean, zip(*found, strict=True)))
    figures = (
        f"{mean.is_right:8.1%}{mean.blames_innocent:10.1%}{mean.cost:8.0f}{mean.moves:7.1f}{mean.runs:7.0f}"
    )
    print(f"{row.name:38}{figures}", end="")
    return mean


def main() -> bool:
    print(f"{COMMITS:,} commits, where a move costs {MOVE} and a run 1")
    print(f"{f'Step, {SEARCHES} searches a row':38}   right  innocent    cost  moves   runs  target")
    results = []
    for row in TARGETS:
        mean = measure(row, SEARCHES)
        is_right = mean.is_right >= row.least_right and mean.blames_innocent <= MOST_INNOCENT
        results.append(is_right and mean.cost <= row.most_cost)
        print(f"  {row.least_right:.0%}, {row.most_cost:,}  {mark(results[-1])}", flush=True)
    print(f"\nWith no target, {OTHER_SEARCHES} searches a row")
    for row in OTHERS:
        measure(row, OTHER_SEARCHES)
        print(flush=True)
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
