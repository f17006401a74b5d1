"""The Bayesian search, for a test that may fail on good commits or pass on bad ones.

The test fails at one unknown rate before the culprit and at a higher one from the culprit on, or at
a single rate everywhere if there is no culprit. An *answer* is a position, or 0 for "no culprit".
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfci.bisect.result import Verdict
from tfci.bisect.search import DEFAULT_CONFIDENCE, Advice, Evidence, Outcome, build_chances, last_position

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# Low on purpose: calling off the search for a real culprit is worse than a few more probes.
_NO_CULPRIT = 0.1
_NEVER_FAILED_BEFORE = 0.35
_ALWAYS_FAILS_AFTER = 0.25

# Rates are evenly spaced in arcsin(sqrt(rate)), where equal steps take equally many runs to tell apart.
# None is exactly 0 or 1, so one freak result cannot rule out the truth.
_ANGLES = np.linspace(0, np.pi / 2, 17)
_RATES = np.clip(np.sin(_ANGLES) ** 2, 0.001, 0.999)


def _rate_prior() -> tuple[Floats, Floats, Floats]:
    """Return the pairs of failure rates that a culprit can have: before, after, and the pair's chance."""
    # A test that people rely on was steady, or failed now and then.
    before = (1 - _RATES) ** 5
    before *= (1 - _NEVER_FAILED_BEFORE) / before[1:].sum()
    before[0] = _NEVER_FAILED_BEFORE
    # A break is total, or of any size with middling ones the likeliest.
    after = _RATES * (1 - _RATES)
    after *= (1 - _ALWAYS_FAILS_AFTER) / after[:-1].sum()
    after[-1] = _ALWAYS_FAILS_AFTER
    # Small rises fade out, from 0 -> 23% down to 0 -> 4%, or 30% -> 78% down to 30% -> 49%.
    # If any rise counted, no number of probes could show that there is no culprit.
    rise = _ANGLES[None, :] - _ANGLES[:, None]
    chance = np.outer(before, after) * np.interp(rise, (0.2, 0.5), (0, 1))
    rows, columns = np.nonzero(chance)
    return _RATES[rows], _RATES[columns], chance[rows, columns] / chance.sum()


def _entropy(rate: Floats) -> Floats:
    """Return the bits in one run of a test that fails at this rate."""
    return -rate * np.log2(rate) - (1 - rate) * np.log2(1 - rate)


_BEFORE, _AFTER, _PAIR_PRIOR = _rate_prior()
_LOG_PAIRS = np.log([_BEFORE, 1 - _BEFORE, _AFTER, 1 - _AFTER])
_LOG_RATES = np.log([_RATES, 1 - _RATES])
_BITS_PER_PROBE = _entropy((_BEFORE + _AFTER) / 2) - (_entropy(_BEFORE) + _entropy(_AFTER)) / 2
_PAIR_TRAITS = np.array([np.ones_like(_BEFORE), _BEFORE, _entropy(_BEFORE), _AFTER, _entropy(_AFTER)])
_RATE_TRAITS = np.array([np.ones_like(_RATES), _RATES, _entropy(_RATES)])


@dataclass(frozen=True)
class _Posterior:
    chances: Floats
    """Of each answer."""
    information: Floats
    """The bits that a probe of each position is expected to give."""
    probes_per_bit: float
    """At the rates that now look likely."""


def advise(weights: Sequence[float], evidence: Evidence, *, confidence: float = DEFAULT_CONFIDENCE) -> Advice:
    """Probe where the most can be learnt, until one answer holds `confidence` of the chance."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
    n = last_position(weights, evidence)
    failed = [at for at, outcome in evidence if outcome == Outcome.BAD]
    passed = [at for at, outcome in evidence if outcome == Outcome.GOOD]
    skipped = {at for at, outcome in evidence if outcome == Outcome.SKIP}
    posterior = _posterior(weights, failed, passed)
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

    worth = posterior.information
    if skipped:
        # Without the cap, refining the rates would long outbid trying the inside of a broken stretch.
        worth = np.minimum(worth, _bits_at_stake(chances)) * build_chances(n, {*failed, *passed}, skipped)
        worth[list(skipped)] = -np.inf
    ranked = np.argsort(-chances, kind="stable")
    answers = ranked[: np.searchsorted(chances[ranked].cumsum(), confidence) + 1]
    probes_left = max(1.0, _bits_left(group_chances, confidence) * posterior.probes_per_bit)
    return _advice(int(worth.argmax()), "undecided", answers, chances, probes_left)


def _advice(probe: int | None, verdict: Verdict, answers: Ints, chances: Floats, left: float) -> Advice:
    commits = answers[answers > 0]
    held = min(1.0, float(chances[commits].sum()))
    return Advice(probe, verdict, tuple(commits.tolist()), held, chances.tolist(), left)


def _posterior(weights: Sequence[float], failed: list[int], passed: list[int]) -> _Posterior:
    size = len(weights)
    runs = np.array([np.bincount(np.array(ats, dtype=np.intp), minlength=size) for ats in (failed, passed)])

    # Culprits between the same two probed positions explain the evidence equally well, so the costly
    # work is done once for each such segment, however long the history.
    probed = runs.any(axis=0)
    segment = probed.cumsum() - probed
    earlier = np.vstack([[0, 0], runs.T[probed].cumsum(axis=0)])
    totals = earlier[-1]
    log_pairs = np.hstack([earlier, totals - earlier]) @ _LOG_PAIRS
    log_rates = totals @ _LOG_RATES

    prior = np.array(weights, dtype=np.float64)
    prior[0] = 0
    prior /= prior.sum()
    # No commit starts out likelier than "no culprit", or a short history would convict on chance failures.
    no_culprit = max(_NO_CULPRIT, prior.max() / (1 + prior.max()))
    prior *= 1 - no_culprit
    segment_prior = np.bincount(segment, prior, minlength=len(earlier))
    # A segment beyond either end holds no commit, yet could fit so well that all others underflow.
    log_pairs[segment_prior == 0] = -np.inf
    peak = max(log_pairs.max(), log_rates.max())
    pairs = np.exp(log_pairs - peak) * _PAIR_PRIOR
    rates = np.exp(log_rates - peak) * no_culprit / len(_RATES)
    pair_chances = segment_prior @ pairs
    total = pair_chances.sum() + rates.sum()

    # For each answer: its chance, and that times the failure rate and the noise on each side of it.
    traits = (_PAIR_TRAITS @ pairs.T / total).take(segment, axis=1) * prior
    chances, before, after = traits[0], traits[1:3], traits[3:5]
    none = _RATE_TRAITS @ rates / total
    chances[0], before[:, 0], after[:, 0] = none[0], none[1:], none[1:]

    # A probe sees the later rate of every culprit up to itself, and the earlier rate of the rest.
    failure, noise = before.sum(axis=1, keepdims=True) + (after - before).cumsum(axis=1)
    bits_per_probe = np.average(_BITS_PER_PROBE, weights=pair_chances + np.finfo(float).tiny)
    return _Posterior(chances, _entropy(failure) - noise, float(1 / bits_per_probe))


def _groups(n: int, skipped: set[int]) -> Ints:
    """Return a label for each answer, shared by those that no remaining probe can tell apart.

    Only a probe of k parts culprit k from culprit k + 1. The answers form a ring, because only the
    good end parts culprit 1 from "no culprit", and only the bad end parts culprit n from it.
    """
    parts = np.ones(n + 1, dtype=np.intp)
    parts[list(skipped)] = 0
    labels: Ints = parts.cumsum() - parts
    return labels % max(1, int(parts.sum()))


def _bits_at_stake(chances: Floats) -> Floats:
    """Return the most that a probe of each position could reveal: culprit up to there, later, or none."""
    so_far = chances.cumsum()
    sides = np.array([so_far - chances[0], 1 - so_far, np.full_like(so_far, chances[0])])
    sides = sides.clip(np.finfo(float).tiny, 1)
    bits: Floats = -(sides * np.log2(sides)).sum(axis=0)
    return bits


def _bits_left(chances: Floats, confidence: float) -> float:
    """Return the bits needed to single out an answer, and then to bring its odds up to those asked for."""
    chances = chances[chances > 0]
    best = min(chances.max(), confidence)
    odds = max(1.0, best / (1 - best))
    return float(-chances @ np.log2(chances) + np.log2(confidence / (1 - confidence) / odds))
