"""The binary search, for a test that always gives the same result on the same commit."""

from collections import Counter
from collections.abc import Sequence
from math import log2
from typing import NamedTuple

from tfci.features.bisect.search.model import (
    Advice,
    BisectVerdict,
    Problem,
    SearchEvidence,
    SearchOutcome,
    build_chances,
    last_position,
)


class SteadyRepeats(NamedTuple):
    """How many runs the commits that an answer rests on get in all. Every other commit gets one."""

    bad_end: int
    good_end: int
    beside_change: int
    passing_bad_end: int  # Before it is believed to pass.


SINGLE_RUNS = SteadyRepeats(bad_end=1, good_end=1, beside_change=2, passing_bad_end=1)
# Enough to show nearly every flaky test as one, before a commit is named.
REPEATED_RUNS = SteadyRepeats(bad_end=4, good_end=2, beside_change=5, passing_bad_end=12)


def advise(
    weights: Sequence[float],
    evidence: SearchEvidence,
    *,
    confirm: bool = True,
    repeats: SteadyRepeats = SINGLE_RUNS,
) -> Advice:
    """Test both ends, narrow the range, then see the commit on each side of the change again."""
    n = last_position(weights, evidence)
    results = [(at, outcome) for at, outcome in evidence if outcome != SearchOutcome.SKIP]
    seen = Counter(at for at, _ in results)
    skips = Counter(at for at, outcome in evidence if outcome == SearchOutcome.SKIP)
    # A commit that once built gets a second try. After that its lone result can never be confirmed.
    skipped = {at for at in skips if seen[at] < min(skips[at], 2)}

    problem = _problem(n, results, skipped)
    if problem == "bad-end-passes" and seen[n] < repeats.passing_bad_end and not skips[n]:
        everything = range(1, n + 1)
        chances, runs = _chances(weights, everything), repeats.passing_bad_end - seen[n]
        return Advice(n, "undecided", tuple(everything), None, chances, 1.0, runs=runs)
    if problem:
        return _give_up(weights, problem)

    usable = [(at, outcome) for at, outcome in results if at not in skipped]
    good = max((at for at, outcome in usable if outcome == SearchOutcome.GOOD), default=0)
    bad = min((at for at, outcome in usable if outcome == SearchOutcome.BAD), default=n)
    candidates = range(good + 1, bad + 1)
    untested = [at for at in candidates[:-1] if at not in skipped]

    probes = [(end, runs) for end, runs in ((n, repeats.bad_end), (0, repeats.good_end)) if not seen[end]]
    probes_left = float(len(probes))
    if untested:
        blocks = _blocks(weights, candidates)
        worth = _worth_of_cuts(blocks)
        builds = build_chances(n, seen, skipped)
        # The last one is beside the change whatever its result, so it gets those runs at once.
        runs = repeats.beside_change if len(candidates) == 2 else 1
        probes.append((max(untested, key=lambda at: worth[at] * builds[at]), runs))
        probes_left += log2(len(blocks))
    if confirm:
        missing = ((at, repeats.beside_change - seen[at]) for at in (bad, good) if skips[at] < 2)
        unconfirmed = [(at, runs) for at, runs in missing if runs > 0]
        probes += unconfirmed
        probes_left += 2 if untested else len(unconfirmed)

    verdict: BisectVerdict = "culprit" if len(candidates) == 1 else "ambiguous"
    if probes:
        verdict = "undecided"
    probe, runs = probes[0] if probes else (None, 1)
    return Advice(
        probe, verdict, tuple(candidates), None, _chances(weights, candidates), probes_left, runs=runs
    )


def _problem(n: int, results: SearchEvidence, skipped: set[int]) -> Problem | None:
    passed = {at for at, outcome in results if outcome == SearchOutcome.GOOD}
    failed = {at for at, outcome in results if outcome == SearchOutcome.BAD}
    if passed & failed:
        return "contradiction"
    if n in passed:
        return "bad-end-passes"
    if 0 in failed:
        return "good-end-fails"
    if passed and failed and min(failed) <= max(passed):
        return "contradiction"
    if skipped & {0, n}:
        return "end-skipped"
    return None


def _give_up(weights: Sequence[float], problem: Problem) -> Advice:
    everything = range(1, len(weights))
    if problem in ("bad-end-passes", "good-end-fails"):
        return Advice(None, "no-culprit", (), None, [1.0] + [0.0] * len(everything), 0.0, problem)
    return Advice(None, "undecided", tuple(everything), None, _chances(weights, everything), 0.0, problem)


def _chances(weights: Sequence[float], candidates: range) -> list[float]:
    total = sum(weights[at] for at in candidates)
    return [weight / total if at in candidates else 0.0 for at, weight in enumerate(weights)]


def _blocks(weights: Sequence[float], candidates: range) -> list[list[int]]:
    """Group the candidates: each likely one by itself, and each run of unlikely ones together.

    Naming a commit takes a probe on both its sides. Halving the blocks, not the weight, counts that
    cost, and loses little when the culprit is an unlikely commit after all.
    """
    mean = sum(weights[at] for at in candidates) / len(candidates)
    likely = {at for at in candidates if weights[at] > mean} or set(candidates)
    blocks: list[list[int]] = []
    for at in candidates:
        if not blocks or at in likely or at - 1 in likely:
            blocks.append([])
        blocks[-1].append(at)
    return blocks


def _worth_of_cuts(blocks: list[list[int]]) -> dict[int, float]:
    """Score each position, from 0 to 1, by how evenly a probe there divides the blocks."""
    worth = {}
    for index, block in enumerate(blocks):
        for offset, at in enumerate(block, 1):
            before = index + offset / len(block)
            evenness = 4 * before * (len(blocks) - before) / len(blocks) ** 2
            # A cut inside a block is for getting around skips: it leaves the block on both sides.
            worth[at] = evenness if at == block[-1] else evenness / 2
    return worth
