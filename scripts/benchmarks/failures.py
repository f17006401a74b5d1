"""How often a bisection is right in a history with several failures, or with one whose message drifts."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The searches run side by side.

import sys
from dataclasses import replace
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from statistics import fmean

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from support.failures import KINDS, METHOD, History

COMMITS = 1024
SEARCHES = 100
# No search can name the culprit of these, so a right answer lists it among the candidates.
HIDDEN = ("the older one hides it",)
# Its runs may look like two steady failures by chance, and the verdict is then ambiguous.
LEAST_RIGHT = {"each run fails another case": 0.95}


def simulate(kind: str, percent: int, seed: int, **options: bool) -> tuple[bool, bool, int]:
    """Whether one search is right, whether it blames an innocent commit, and its probes."""
    history = History(kind, seed, COMMITS, percent)
    method = replace(METHOD, is_good_end_given=not options.get("steps_back"))
    state, probes = history.search(method, **options)
    has_culprit = str(history.culprit) in state.candidates
    is_right = has_culprit and state.verdict == ("ambiguous" if kind in HIDDEN else "culprit")
    return is_right, state.verdict == "culprit" and not has_culprit, len(probes)


def measure(kind: str, percent: int, searches: int, **options: bool) -> list[float]:
    """The mean of each of those over seeded searches."""
    with Pool() as pool:
        rows = pool.map(partial(simulate, kind, percent, **options), range(searches), chunksize=10)
    return [fmean(column) for column in zip(*rows, strict=True)]


def table(title: str, percent: int, searches: int, least_right: float, **options: bool) -> bool:
    print(f"\n{title}, {searches} searches a row. In brackets: if every failure counts.")
    print(f"{'':32}{'right':>8}{'innocent':>10}{'probes':>8}")
    results = []
    for kind in KINDS:
        right, innocent, probes = measure(kind, percent, searches, **options)
        _, blind_innocent, blind_probes = measure(kind, percent, searches, has_signatures=False, **options)
        is_often_right = right >= LEAST_RIGHT.get(kind, least_right)
        results.append(is_often_right and innocent <= (0 if percent == 100 else 0.02))
        figures = f"{right:8.1%}{innocent:10.1%}{probes:8.1f}  ({blind_innocent:6.1%}{blind_probes:6.1f})"
        print(f"{kind:32}{figures}  {'ok' if results[-1] else 'MISSED'}", flush=True)
    return all(results)


def main() -> bool:
    print(f"{COMMITS:,} commits, with no flag")
    results = [
        table("A steady test", 100, SEARCHES, 1),
        table("A steady test, with no --good", 100, SEARCHES, 1, steps_back=True),
        table("Each bug fails half of the runs", 50, SEARCHES, 0.95),
    ]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
