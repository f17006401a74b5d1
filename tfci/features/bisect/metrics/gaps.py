"""Finding where on a line of commits the number changes, from the commits that have been measured."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tfci.features.bisect.metrics.levels import pooled, z_score
from tfci.features.bisect.values import Estimate


@dataclass(frozen=True)
class Gap:
    """Two neighbours among the measured positions, between which the number most probably changes."""

    left: int
    right: int
    sides: tuple[Sequence[int], Sequence[int]]  # The measured positions of the plateaus around it.
    change: Estimate  # Between the level stretches on its two sides, which is more precise than its own.
    chance: float  # That the change is in this gap, and not in one nearby.
    doubts: Mapping[int, float]  # By measured position, the chance that it is on the other side.


def plateaus(levels: Mapping[int, Estimate], z: float) -> list[list[int]]:
    """Group the measured positions into two or more stretches. Past two, each is `z` errors from the next."""
    groups = [[at] for at in sorted(levels)]
    means = [levels[at] for at in sorted(levels)]
    while len(groups) > 2:
        scores = [abs(z_score(right.minus(left))) for left, right in pairwise(means)]
        index = scores.index(min(scores))
        if scores[index] >= z:
            break
        groups[index : index + 2] = [groups[index] + groups[index + 1]]
        means[index : index + 2] = [pooled(means[index : index + 2])]
    return groups


def change_between(levels: Mapping[int, Estimate], left: Sequence[int], right: Sequence[int]) -> Estimate:
    return pooled([levels[at] for at in right]).minus(pooled([levels[at] for at in left]))


def locate(
    levels: Mapping[int, Estimate], left: Sequence[int], right: Sequence[int], weights: Sequence[float]
) -> Gap:
    """Return the gap that most probably holds the change between two neighbouring plateaus."""
    change = change_between(levels, left, right)
    if not change.error:
        return Gap(left[-1], right[0], (left, right), change, 1.0, {})
    positions = [*left, *right]
    changes = [change_between(levels, positions[:cut], positions[cut:]) for cut in range(1, len(positions))]
    # The log-likelihood of one step in each gap, plus the log of that gap's prior.
    scores = [
        max(0.0, math.copysign(1, change.value) * z_score(one)) ** 2 / 2
        + math.log(sum(weights[before + 1 : after + 1]))
        for one, (before, after) in zip(changes, pairwise(positions), strict=True)
    ]
    odds = [math.exp(score - max(scores)) for score in scores]
    chances = [one / sum(odds) for one in odds]
    best = chances.index(max(chances))
    doubts = {
        at: min(sum(chances[:index]), sum(chances[index:])) for index, at in enumerate(positions[1:-1], 1)
    }
    sides = (positions[: best + 1], positions[best + 1 :])
    return Gap(positions[best], positions[best + 1], sides, changes[best], chances[best], doubts)
