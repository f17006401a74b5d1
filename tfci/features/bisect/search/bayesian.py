"""The Bayesian search, for a test that may fail on good commits or pass on bad ones.

The test fails at one unknown rate before the culprit and at a higher one from the culprit on, or at
a single rate everywhere if there is no culprit. An *answer* is a position, or 0 for "no culprit".

This module loads numpy, so only a search that is flaky imports it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb, nextafter

import numpy as np
from numpy.typing import NDArray

from tfci.features.bisect.search.model import (
    DEFAULT_CONFIDENCE,
    RUNS_ONLY,
    Advice,
    BisectVerdict,
    Costs,
    SearchEvidence,
    SearchOutcome,
    build_chances,
    last_position,
)

_Floats = NDArray[np.float64]
_Ints = NDArray[np.intp]

_NEVER_FAILED_BEFORE = 0.35
_ALWAYS_FAILS_AFTER = 0.25
# A higher power blames fewer innocent commits, and takes more runs than scripts/bench allows.
_DOUBT_OF_LARGE_RISES = 1.5
# The priors are guesses. With a small rise, the chance of a wrong answer may be this many times theirs.
_OVERCONFIDENCE = 4

# Low on purpose: calling off the search for a real culprit is worse than a few more probes.
_NO_CULPRIT = 0.1
# What is learnt of the rates helps only later probes, so in a batch it counts for this much.
_WORTH_OF_RATES = 0.2
_TINY = np.finfo(float).tiny

# From this many runs for the price of a move, it is worth ruling out a small rise too.
_CHEAP_RUNS = 10
# Another probe in place is reckoned at no less than this share of a move, so that batches are not tiny.
_LEAST_STAY = 0.05
_QUANTILES = (0.3, 0.5, 0.7)

# Rates are evenly spaced in arcsin(sqrt(rate)), where equal steps take equally many runs to tell apart.
# None is exactly 0 or 1, so one freak result cannot rule out the truth.
_ANGLES = np.linspace(0, np.pi / 2, 17)
_RATES = np.clip(np.sin(_ANGLES) ** 2, 0.001, 0.999)

# The numbers of runs that a probe may make.
_BATCHES = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
# For each rate, the chance of each number of failures, in one batch after another.
_FAILURE_COUNTS = np.array(
    [
        [
            comb(runs, n) * rate**n * (1 - rate) ** (runs - n)
            for runs in _BATCHES.tolist()
            for n in range(runs + 1)
        ]
        for rate in _RATES
    ]
)
_BATCH_STARTS = np.cumsum([0, *(_BATCHES[:-1] + 1)])


def _entropy(rate: _Floats) -> _Floats:
    """Return the bits in one run of a test that fails at this rate."""
    return -rate * np.log2(rate) - (1 - rate) * np.log2(1 - rate)


def _entropy_by_batch(chances: _Floats) -> _Floats:
    """Return the bits in each batch's number of failures, from rows like those of _FAILURE_COUNTS."""
    terms = -chances * np.log2(chances + _TINY)
    bits: _Floats = np.add.reduceat(terms, _BATCH_STARTS, axis=-1)
    return bits


@dataclass(frozen=True)
class _RatePrior:
    """The pairs of rates that a culprit can have, as indexes into _RATES, and the chance of each pair."""

    before: _Ints
    after: _Ints
    chances: _Floats


def _rate_prior(least_rise: float, full_rise: float) -> _RatePrior:
    """Return a prior in which a rise counts fully from one angle on, and fades out down to another.

    If any rise counted, no number of runs could show that there is no culprit.
    """
    # A test that people rely on was steady, or failed now and then.
    before = (1 - _RATES) ** 5
    before *= (1 - _NEVER_FAILED_BEFORE) / before[1:].sum()
    before[0] = _NEVER_FAILED_BEFORE
    # A break is total, or of any size with middling ones the likeliest.
    after = _RATES * (1 - _RATES)
    after *= (1 - _ALWAYS_FAILS_AFTER) / after[:-1].sum()
    after[-1] = _ALWAYS_FAILS_AFTER
    rise = _ANGLES[None, :] - _ANGLES[:, None]
    chance = np.outer(before, after) * np.interp(rise, (least_rise, full_rise), (0, 1))
    rows, columns = np.nonzero(chance)
    return _RatePrior(rows, columns, chance[rows, columns] / chance.sum())


def _favouring_small_rises(prior: _RatePrior) -> _RatePrior:
    """Return a prior with the same pairs, in which a pair is the less likely the larger its rise."""
    chances = prior.chances / (_ANGLES[prior.after] - _ANGLES[prior.before]) ** _DOUBT_OF_LARGE_RISES
    return _RatePrior(prior.before, prior.after, chances / chances.sum())


# Fully from 0 -> 9%, or 30% -> 59%.
_SMALL_RISES = _rate_prior(0.1, 0.3)
# Fully from 0 -> 15%, or 30% -> 69%. It must not overlook 10% -> 30%.
_LARGER_RISES = _favouring_small_rises(_rate_prior(0.2, 0.4))
# Single runs show little of a rise's size, and one that is overrated puts the blame on a neighbour.
_MOSTLY_SMALL_RISES = _favouring_small_rises(_SMALL_RISES)

_LOG_RATES = np.log([_RATES, 1 - _RATES])
_RATE_TRAITS = np.array([np.ones_like(_RATES), _RATES, _entropy(_RATES)])
_NOISE_BY_BATCH = _entropy_by_batch(_FAILURE_COUNTS)


class _Posterior:
    """The joint chances of an answer and its rates, given where runs have failed and passed."""

    def __init__(
        self, weights: Sequence[float], failed: list[int], passed: list[int], rates: _RatePrior
    ) -> None:
        size = len(weights)
        runs = np.array(
            [np.bincount(np.array(ats, dtype=np.intp), minlength=size) for ats in (failed, passed)]
        )

        # Culprits between the same two probed positions explain the evidence equally well, so the costly
        # work is done once for each such segment, however long the history.
        probed = runs.any(axis=0)
        segment = probed.cumsum() - probed
        earlier = np.vstack([[0, 0], runs.T[probed].cumsum(axis=0)])
        totals = earlier[-1]
        log_pairs = earlier @ _LOG_RATES[:, rates.before] + (totals - earlier) @ _LOG_RATES[:, rates.after]
        log_flat = totals @ _LOG_RATES

        prior = np.array(weights, dtype=np.float64)
        prior[0] = 0
        prior /= prior.sum()
        # No commit starts out likelier than "no culprit", or a short history would convict by chance.
        no_culprit = max(_NO_CULPRIT, prior.max() / (1 + prior.max()))
        prior *= 1 - no_culprit
        segment_prior = np.bincount(segment, prior, minlength=len(earlier))
        # A segment beyond either end holds no commit, yet could fit so well that all others underflow.
        log_pairs[segment_prior == 0] = -np.inf
        peak = max(log_pairs.max(), log_flat.max())
        pairs = np.exp(log_pairs - peak) * rates.chances
        flat = np.exp(log_flat - peak) * no_culprit / len(_RATES)
        total = (segment_prior @ pairs).sum() + flat.sum()

        self._rates, self._prior, self._segment = rates, prior, segment
        self._pairs, self._flat = pairs / total, flat / total
        self._pair_chances = segment_prior @ self._pairs
        self.chances: _Floats = self._pairs.sum(axis=1).take(segment) * prior  # Of each answer.
        self.chances[0] = self._flat.sum()

    def bits_of_one_run(self) -> _Floats:
        """Return the bits that one run at each position is expected to give."""
        # For each answer: its chance times the failure rate and the noise, on each side of it.
        traits = np.vstack([_RATE_TRAITS[1:, self._rates.before], _RATE_TRAITS[1:, self._rates.after]])
        weighted = (traits @ self._pairs.T).take(self._segment, axis=1) * self._prior
        before, after = weighted[:2], weighted[2:]
        before[:, 0] = after[:, 0] = _RATE_TRAITS[1:] @ self._flat
        # A run sees the later rate of every culprit up to itself, and the earlier rate of the rest.
        failure, noise = before.sum(axis=1, keepdims=True) + (after - before).cumsum(axis=1)
        bits: _Floats = _entropy(failure) - noise
        return bits

    def bits_by_batch(self, at: int) -> _Floats:
        """Return the bits that each of _BATCHES is expected to give at one position."""
        # The chance of each rate here, with the culprit up to here, with a later one, and with none.
        sides = np.array(
            [
                np.bincount(self._rates.after, self._pairs_within(slice(at + 1)), len(_RATES)),
                np.bincount(self._rates.before, self._pairs_within(slice(at + 1, None)), len(_RATES)),
                self._flat,
            ]
        )
        side_chances, counts = sides.sum(axis=1), sides @ _FAILURE_COUNTS
        outcome = _entropy_by_batch(counts.sum(axis=0))
        about_side = (
            outcome - _entropy_by_batch(counts).sum(axis=0) - side_chances @ np.log2(side_chances + _TINY)
        )
        about_all = outcome - sides.sum(axis=0) @ _NOISE_BY_BATCH
        bits: _Floats = about_side + _WORTH_OF_RATES * (about_all - about_side)
        return bits

    def bits_at_stake(self) -> _Floats:
        """Return the most that a probe of each position could reveal: culprit up to there, later, or none."""
        so_far, none = self.chances.cumsum(), self.chances[0]
        sides = np.array([so_far - none, 1 - so_far, np.full_like(so_far, none)]).clip(_TINY, 1)
        bits: _Floats = -(sides * np.log2(sides)).sum(axis=0)
        return bits

    def runs_per_bit(self) -> float:
        """Return the runs that one bit takes, at the rates that now look likely."""
        before, after = _RATES[self._rates.before], _RATES[self._rates.after]
        bits = _entropy((before + after) / 2) - (_entropy(before) + _entropy(after)) / 2
        return float(1 / np.average(bits, weights=self._pair_chances + _TINY))

    def _pairs_within(self, positions: slice) -> _Floats:
        by_segment = np.bincount(self._segment[positions], self._prior[positions], len(self._pairs))
        chances: _Floats = by_segment @ self._pairs
        return chances


def advise(
    weights: Sequence[float],
    evidence: SearchEvidence,
    *,
    confidence: float = DEFAULT_CONFIDENCE,
    costs: Costs = RUNS_ONLY,
) -> Advice:
    """Probe where the most can be learnt for the cost, until one answer can be given with `confidence`."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
    strict = min(1 - (1 - confidence) / _OVERCONFIDENCE, nextafter(1, 0))
    if costs.move >= _CHEAP_RUNS * costs.run:
        return _with_doubt(_advise(weights, evidence, strict, costs, _SMALL_RISES))
    # Ruling out a small rise would double the runs. The stated confidence still allows for one.
    advice = _advise(weights, evidence, strict, costs, _LARGER_RISES)
    if advice.probe is not None:
        return advice
    advice_if_small = _advise(weights, evidence, strict, costs, _MOSTLY_SMALL_RISES)
    if advice.verdict == "no-culprit":
        chances = advice_if_small.chances
        return replace(advice, confidence=min(confidence, chances[0]), chances=chances)
    return _with_doubt(advice_if_small)


def _with_doubt(advice: Advice) -> Advice:
    """Return an advice whose verdict, if it has one, states a confidence that allows for wrong priors."""
    if advice.probe is not None:
        return advice
    # An ambiguous verdict leaves "no culprit" out of its confidence, although it may not be ruled out.
    assert advice.confidence is not None
    doubt = 1 - advice.confidence - (advice.chances[0] if advice.verdict == "ambiguous" else 0.0)
    return replace(advice, confidence=max(0.0, advice.confidence - (_OVERCONFIDENCE - 1) * max(0.0, doubt)))


def _advise(
    weights: Sequence[float], evidence: SearchEvidence, confidence: float, costs: Costs, rates: _RatePrior
) -> Advice:
    n = last_position(weights, evidence)
    failed = [at for at, outcome in evidence if outcome == SearchOutcome.BAD]
    passed = [at for at, outcome in evidence if outcome == SearchOutcome.GOOD]
    skipped = {at for at, outcome in evidence if outcome == SearchOutcome.SKIP}
    posterior = _Posterior(weights, failed, passed, rates)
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
    posterior: _Posterior, built: set[int], skipped: set[int], last: int | None, costs: Costs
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
        ratios = bits / (travel + _BATCHES * costs.run)
        options.append((float(ratios.max()), at, int(_BATCHES[ratios.argmax()])))
    _, at, runs = max(options)
    return at, runs


def _advice(
    probe: int | None, verdict: BisectVerdict, answers: _Ints, chances: _Floats, left: float
) -> Advice:
    commits = answers[answers > 0]
    held = min(1.0, float(chances[commits].sum()))
    return Advice(probe, verdict, tuple(commits.tolist()), held, chances.tolist(), left)


def _groups(n: int, skipped: set[int]) -> _Ints:
    """Return a label for each answer, shared by those that no remaining probe can tell apart.

    Only a probe of k parts culprit k from culprit k + 1. The answers form a ring, because only the
    good end parts culprit 1 from "no culprit", and only the bad end parts culprit n from it.
    """
    parts = np.ones(n + 1, dtype=np.intp)
    parts[list(skipped)] = 0
    labels: _Ints = parts.cumsum() - parts
    return labels % max(1, int(parts.sum()))


def _bits_left(chances: _Floats, confidence: float) -> float:
    """Return the bits needed to single out an answer, and then to bring its odds up to those asked for."""
    chances = chances[chances > 0]
    best = min(chances.max(), confidence)
    odds = max(1.0, best / (1 - best))
    return float(-chances @ np.log2(chances) + np.log2(confidence / (1 - confidence) / odds))
