"""The posterior distribution of the culprit's position and of the failure rates.

The test fails at one unknown rate before the culprit and at a higher one from the culprit on, or at
a single rate everywhere if there is no culprit. An *answer* is a position, or 0 for "no culprit".
"""

from collections.abc import Sequence

import numpy as np

from tfci.features.bisect.rates import FAILURE_COUNTS, RATES, Floats, RatePrior, entropy, entropy_by_batch

# Low on purpose: calling off the search for a real culprit is worse than a few more probes.
_NO_CULPRIT = 0.1
# What is learnt of the rates helps only later probes, so in a batch it counts for this much.
_WORTH_OF_RATES = 0.2

_LOG_RATES = np.log([RATES, 1 - RATES])
_RATE_TRAITS = np.array([np.ones_like(RATES), RATES, entropy(RATES)])
_NOISE_BY_BATCH = entropy_by_batch(FAILURE_COUNTS)
_TINY = np.finfo(float).tiny


class Posterior:
    """The joint chances of an answer and its rates, given where runs have failed and passed."""

    def __init__(
        self, weights: Sequence[float], failed: list[int], passed: list[int], rates: RatePrior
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
        flat = np.exp(log_flat - peak) * no_culprit / len(RATES)
        total = (segment_prior @ pairs).sum() + flat.sum()

        self._rates, self._prior, self._segment = rates, prior, segment
        self._pairs, self._flat = pairs / total, flat / total
        self._pair_chances = segment_prior @ self._pairs
        self.chances: Floats = self._pairs.sum(axis=1).take(segment) * prior  # Of each answer.
        self.chances[0] = self._flat.sum()

    def bits_of_one_run(self) -> Floats:
        """Return the bits that one run at each position is expected to give."""
        # For each answer: its chance times the failure rate and the noise, on each side of it.
        traits = np.vstack([_RATE_TRAITS[1:, self._rates.before], _RATE_TRAITS[1:, self._rates.after]])
        weighted = (traits @ self._pairs.T).take(self._segment, axis=1) * self._prior
        before, after = weighted[:2], weighted[2:]
        before[:, 0] = after[:, 0] = _RATE_TRAITS[1:] @ self._flat
        # A run sees the later rate of every culprit up to itself, and the earlier rate of the rest.
        failure, noise = before.sum(axis=1, keepdims=True) + (after - before).cumsum(axis=1)
        bits: Floats = entropy(failure) - noise
        return bits

    def bits_by_batch(self, at: int) -> Floats:
        """Return the bits that each of BATCHES is expected to give at one position."""
        # The chance of each rate here, with the culprit up to here, with a later one, and with none.
        sides = np.array(
            [
                np.bincount(self._rates.after, self._pairs_within(slice(at + 1)), len(RATES)),
                np.bincount(self._rates.before, self._pairs_within(slice(at + 1, None)), len(RATES)),
                self._flat,
            ]
        )
        side_chances, counts = sides.sum(axis=1), sides @ FAILURE_COUNTS
        outcome = entropy_by_batch(counts.sum(axis=0))
        about_side = (
            outcome - entropy_by_batch(counts).sum(axis=0) - side_chances @ np.log2(side_chances + _TINY)
        )
        about_all = outcome - sides.sum(axis=0) @ _NOISE_BY_BATCH
        bits: Floats = about_side + _WORTH_OF_RATES * (about_all - about_side)
        return bits

    def bits_at_stake(self) -> Floats:
        """Return the most that a probe of each position could reveal: culprit up to there, later, or none."""
        so_far, none = self.chances.cumsum(), self.chances[0]
        sides = np.array([so_far - none, 1 - so_far, np.full_like(so_far, none)]).clip(_TINY, 1)
        bits: Floats = -(sides * np.log2(sides)).sum(axis=0)
        return bits

    def runs_per_bit(self) -> float:
        """Return the runs that one bit takes, at the rates that now look likely."""
        before, after = RATES[self._rates.before], RATES[self._rates.after]
        bits = entropy((before + after) / 2) - (entropy(before) + entropy(after)) / 2
        return float(1 / np.average(bits, weights=self._pair_chances + _TINY))

    def _pairs_within(self, positions: slice) -> Floats:
        by_segment = np.bincount(self._segment[positions], self._prior[positions], len(self._pairs))
        chances: Floats = by_segment @ self._pairs
        return chances
