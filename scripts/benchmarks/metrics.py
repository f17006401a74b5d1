"""What the search of a number costs on simulated machines, and how often it is right."""

import statistics
import sys
from collections.abc import Callable, Sequence
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

from bisection import COMMITS, MOST_INNOCENT, MOVE, mark

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support import machines

SEARCHES = 200
HISTORIES = {"none": (), "10%": (0.1,), "20%": (0.2,), "15% and 10%": (0.15, 0.1)}
UNSTEADY = [
    machines.wandering,
    machines.neighbour,
    machines.bursts,
    machines.warming_up,
    machines.periodic,
    machines.coarse_timer,
]
# With a good end on a steady machine, the most mean cost for each number of steps.
MOST_COST = {0: 2000, 1: 3000, 2: 6000}


class Row(NamedTuple):
    """A kind of history on a kind of machine, and its targets besides those that every row has."""

    machine: Callable[..., object]
    name: str
    steps: Sequence[float]
    has_good: bool = True
    growth: float = 0.0
    least_right: float = 0.0
    most_cost: float = float("inf")


class Search(NamedTuple):
    """What counts of one simulated search."""

    is_right: float
    is_undecided: float
    blames_innocent: float
    explains_away: float  # It says `no-culprit` although there is a step.
    cost: float
    stated: float | None


def rows() -> list[Row]:
    found = []
    for name, steps in HISTORIES.items():
        found.append(Row(machines.steady, name, steps, least_right=0.95, most_cost=MOST_COST[len(steps)]))
        found.append(Row(machines.steady, name, steps, has_good=False, least_right=0.95))
    for machine in UNSTEADY:
        for name, steps in HISTORIES.items():
            found += [Row(machine, name, steps), Row(machine, name, steps, has_good=False)]
    return [
        *found,
        Row(machines.exact, "3%", (0.03,), least_right=1.0, most_cost=MOST_COST[1]),
        Row(machines.exact, "slow growth", (), growth=0.2, least_right=1.0),
        Row(machines.steady, "slow growth", (), growth=0.2, least_right=0.9),
        Row(machines.steady, "20% in growth", (0.2,), growth=0.1, least_right=0.95),
        Row(machines.jittery, "none", (), least_right=0.9),
        Row(machines.jittery, "5%", (0.05,)),
        Row(machines.jittery, "10%", (0.1,), least_right=0.95),
        Row(machines.jittery, "20%", (0.2,), least_right=0.98),
    ]


def simulate(row: Row, seed: int) -> Search:
    one = machines.simulate(row.machine, row.steps, seed, growth=row.growth, has_good=row.has_good)
    explains_away = bool(row.steps) and one.state.verdict == "no-culprit"
    cost = MOVE * one.moves + one.runs
    return Search(
        one.is_right, one.is_undecided, one.blames_innocent, explains_away, cost, one.state.confidence
    )


def measure(row: Row) -> bool:
    """Print the means of seeded searches, and return whether they meet the targets."""
    with Pool() as pool:
        found = pool.starmap(simulate, [(row, seed) for seed in range(SEARCHES)], chunksize=10)
    mean = Search(*(statistics.fmean(one or 0 for one in column) for column in zip(*found, strict=True)))
    # Where there is no step, any answer that states a confidence is wrong, so all searches count.
    stated = [one for one in found if one.stated or not row.steps]
    is_honest = sum(one.stated or 0 for one in stated) <= sum(not one.blames_innocent for one in stated)
    holds = is_honest and max(mean.blames_innocent, mean.explains_away) <= MOST_INNOCENT
    holds = holds and mean.is_right >= row.least_right and mean.cost <= row.most_cost
    shares = "".join(f"{share:11.1%}" for share in mean[:4])
    what = f"{row.machine.__name__:14}{row.name:15}{'yes' if row.has_good else 'no':6}"
    print(f"{what}{shares}{mean.cost:8.0f}  {mark(holds)}", flush=True)
    return holds


def main() -> bool:
    print(f"{COMMITS:,} commits, {SEARCHES} searches a row, where a move costs {MOVE} and a run 1")
    print(f"{'machine':14}{'steps':15}--good      right  undecided   innocent  'no step'    cost")
    results = [measure(row) for row in rows()]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
