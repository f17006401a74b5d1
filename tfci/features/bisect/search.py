"""The types and priors that the steady (deterministic) and the flaky (Bayesian) search share.

Commits are positions 0..n: 0 is the good end, n the bad end, and a culprit is one of 1..n. A search
is a function of the evidence and keeps no state, so a journal can be replayed and commits spliced in.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby, pairwise

from tfci.features.bisect.result import BisectVerdict, Problem

DEFAULT_CONFIDENCE = 0.98
# The prior chance that the culprit touches the build graph.
RELEVANT_SHARE = 0.9


class SearchOutcome(StrEnum):
    """What one run says of its commit."""

    GOOD = "good"
    BAD = "bad"
    SKIP = "skip"


# One entry for each run of the test, in the order in which they were made.
SearchEvidence = Sequence[tuple[int, SearchOutcome]]


@dataclass(frozen=True)
class Advice:
    """A search's next probe, or its verdict."""

    probe: int | None
    """The position to test next, or None when the search is over."""
    verdict: BisectVerdict
    candidates: tuple[int, ...]
    """The positions still suspected, never 0. The flaky search puts the likeliest first."""
    confidence: float | None
    """The chance that the culprit is a candidate; for `no-culprit`, that there is none. Flaky only."""
    chances: Sequence[float]
    """The chance that each position is the culprit. Index 0 stands for "no culprit"."""
    probes_left: float
    """A rough estimate."""
    problem: Problem | None = None
    """Why the search gave up, or found no culprit."""
    runs: int = 1
    """How often to run the test at `probe`."""


@dataclass(frozen=True)
class Costs:
    """What a probe costs, in any one unit: getting to its commit, and then each run."""

    move: float = 0.0  # To a commit that has not been built.
    revisit: float = 0.0  # To one that has.
    stay: float = 0.0  # For another probe of the last one's commit.
    run: float = 1.0


RUNS_ONLY = Costs()


def weights_for(n: int, relevant: Collection[int]) -> list[float]:
    """Return a prior that favours the relevant positions and rules out none. Index 0 is unused."""
    favoured = {position for position in relevant if 1 <= position <= n}
    bonus = RELEVANT_SHARE / len(favoured) if favoured else 0.0
    base = (1 - RELEVANT_SHARE if favoured else 1) / n
    return [0.0] + [base + bonus if position in favoured else base for position in range(1, n + 1)]


def last_position(weights: Sequence[float], evidence: SearchEvidence) -> int:
    """Return the bad end's position, after checking that the arguments describe a search."""
    n = len(weights) - 1
    if n < 1 or min(weights[1:]) <= 0:
        raise ValueError("a search needs at least one commit after the good end, each with a positive weight")
    if any(not 0 <= position <= n for position, _ in evidence):
        raise ValueError(f"the evidence names a position outside 0..{n}")
    return n


def build_chances(n: int, built: Collection[int], skipped: Collection[int]) -> list[float]:
    """Estimate the chance that a probe of each position gives a result. It is 0 only where one was skipped.

    Builds break in stretches, so a search that discounts by this jumps clear of a skip, bisects for
    the stretch's edges, and tries its inside last.
    """
    chances = [1.0] * (n + 1)
    known = sorted({-1, *built, *skipped, n + 1})
    runs = [(is_skipped, list(run)) for is_skipped, run in groupby(known, lambda at: at in skipped)]
    for index, (is_skipped, stretch) in enumerate(runs):
        if not is_skipped:
            continue
        for left, right in pairwise(stretch):
            for at in range(left + 1, right):
                centrality = 2 * min(at - left, right - at) / (right - left)
                chances[at] = centrality / len(stretch) ** 2
        # A stretch is as likely as not to go on for its known length again, short of a commit that built.
        length = stretch[-1] - stretch[0] + 1
        for edge, limit in (stretch[0], runs[index - 1][1][-1]), (stretch[-1], runs[index + 1][1][0]):
            for at in range(min(edge, limit) + 1, max(edge, limit)):
                chances[at] = 1 - length / (length + abs(at - edge)) * (limit - at) / (limit - edge)
    for at in skipped:
        chances[at] = 0.0
    return chances
