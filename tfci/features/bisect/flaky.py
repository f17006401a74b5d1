"""The Bayesian search, for a test that may fail on good commits or pass on bad ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfci.features.bisect.posterior import Posterior
from tfci.features.bisect.rates import (
    BATCHES,
    LARGE_RISES,
    MOSTLY_SMALL_RISES,
    SMALL_RISES,
    Floats,
    Ints,
    RatePrior,
)
from tfci.features.bisect.result import BisectVerdict
from tfci.features.bisect.search import (
    DEFAULT_CONFIDENCE,
    RUNS_ONLY,
    Advice,
    Costs,
    SearchEvidence,
    SearchOutcome,
    build_chances,
    last_position,
)

# From this many runs for the price of a move, it is worth ruling out a small rise too.
_CHEAP_RUNS = 10
# Another probe in place is reckoned at no less than this share of a move, so that batches are not tiny.
_LEAST_STAY = 0.05
_QUANTILES = (0.3, 0.5, 0.7)


def advise(
    weights: Sequence[float],
    evidence: SearchEvidence,
    *,
    confidence: float = DEFAULT_CONFIDENCE,
    costs: Costs = RUNS_ONLY,
) -> Advice:
    """Probe where the most can be learnt for the cost, until one answer holds `confidence` of the chance."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
    if costs.move >= _CHEAP_RUNS * costs.run:
        return _advise(weights, evidence, confidence, costs, SMALL_RISES)
    # Ruling out a small rise would double the runs. The stated confidence still allows for one.
    advice = _advise(weights, evidence, confidence, costs, LARGE_RISES)
    if advice.probe is not None:
        return advice
    if advice.verdict == "no-culprit":
        chances = _advise(weights, evidence, confidence, costs, SMALL_RISES).chances
        return replace(advice, confidence=chances[0], chances=chances)
    return _advise(weights, evidence, confidence, costs, MOSTLY_SMALL_RISES)


def _advise(
    weights: Sequence[float], evidence: SearchEvidence, confidence: float, costs: Costs, rates: RatePrior
) -> Advice:
    n = last_position(weights, evidence)
    failed = [at for at, outcome in evidence if outcome == SearchOutcome.BAD]
    passed = [at for at, outcome in evidence if outcome == SearchOutcome.GOOD]
    skipped = {at for at, outcome in evidence if outcome == SearchOutcome.SKIP}
    posterior = Posterior(weights, failed, passed, rates)
    chances = posterior.chances

    groups = _groups(n, skipped)
    group_chances = np.bincount(groups, chances).astype(np.float64)
    best = group_chances.argmax()
    if group_chances[best] >= confidence or not groups.any():
        if groups[0] == best and chances[0] >= confidence * group_chances[best]:
            return Advice(None, "no-culprit", (), float(chances[0]), chances.tolist(), 0.0)
        answers = np.flatnonzero(groups == best)
        answers = answers[np.argsort(-chances[answers], kind="stable")]
        # A strong prior must not convict by itself: see the commit fail and its parent pass.
        commits = answers[answers > 0]
        for at, shown in (int(commits.max()), failed), (int(commits.min()) - 1, passed):
            if at not in shown and at not in skipped:
                return _advice(at, "undecided", answers, chances, 1.0)
        return _advice(None, "culprit" if len(answers) == 1 else "ambiguous", answers, chances, 0.0)

    last = evidence[-1][0] if evidence else None
    at, runs = _next_probe(posterior, {*failed, *passed}, skipped, last, costs)
    ranked = np.argsort(-chances, kind="stable")
    answers = ranked[: np.searchsorted(chances[ranked].cumsum(), confidence) + 1]
    bits_left = _bits_left(group_chances, confidence)
    probes_left = max(1.0, bits_left * max(1.0, posterior.runs_per_bit() / runs))
    return replace(_advice(at, "undecided", answers, chances, probes_left), runs=runs)


def _next_probe(
    posterior: Posterior, built: set[int], skipped: set[int], last: int | None, costs: Costs
) -> tuple[int, int]:
    """Return the position and the number of runs that give the most bits for their cost."""
    n = len(posterior.chances) - 1
    worth, at_stake = posterior.bits_of_one_run(), posterior.bits_at_stake()
    builds = np.array(build_chances(n, built, skipped)) if skipped else np.ones(n + 1)
    if skipped:
        # Without the cap, refining the rates would long outbid trying the inside of a broken stretch.
        worth = np.minimum(worth, at_stake) * builds
        worth[list(skipped)] = -np.inf
    if costs.move <= costs.run:
        return int(worth.argmax()), 1

    # Weighing batches is costly, so only these positions are tried.
    so_far = posterior.chances[1:].cumsum()
    quantiles = np.searchsorted(so_far, np.multiply(_QUANTILES, so_far[-1])).tolist()
    shortlist = {int(worth.argmax()), int((at_stake * builds).argmax()), 0, n}
    shortlist |= {at + offset for at in quantiles for offset in (0, 1)}
    shortlist |= {*sorted(built, key=lambda at: -at_stake[at])[:2], *([] if last is None else [last])}
    options = []
    for at in sorted(shortlist - skipped):
        if at == last:
            travel = max(costs.stay, _LEAST_STAY * costs.move)
        else:
            travel = costs.revisit if at in built else costs.move
        bits = posterior.bits_by_batch(at)
        if skipped:
            bits = np.minimum(bits, at_stake[at]) * builds[at]
        ratios = bits / (travel + BATCHES * costs.run)
        options.append((float(ratios.max()), at, int(BATCHES[ratios.argmax()])))
    _, at, runs = max(options)
    return at, runs


def _advice(probe: int | None, verdict: BisectVerdict, answers: Ints, chances: Floats, left: float) -> Advice:
    commits = answers[answers > 0]
    held = min(1.0, float(chances[commits].sum()))
    return Advice(probe, verdict, tuple(commits.tolist()), held, chances.tolist(), left)


def _groups(n: int, skipped: set[int]) -> Ints:
    """Return a label for each answer, shared by those that no remaining probe can tell apart.

    Only a probe of k parts culprit k from culprit k + 1. The answers form a ring, because only the
    good end parts culprit 1 from "no culprit", and only the bad end parts culprit n from it.
    """
    parts = np.ones(n + 1, dtype=np.intp)
    parts[list(skipped)] = 0
    labels: Ints = parts.cumsum() - parts
    return labels % max(1, int(parts.sum()))


def _bits_left(chances: Floats, confidence: float) -> float:
    """Return the bits needed to single out an answer, and then to bring its odds up to those asked for."""
    chances = chances[chances > 0]
    best = min(chances.max(), confidence)
    odds = max(1.0, best / (1 - best))
    return float(-chances @ np.log2(chances) + np.log2(confidence / (1 - confidence) / odds))
