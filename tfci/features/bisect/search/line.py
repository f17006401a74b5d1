"""Applying the binary or the Bayesian search to one line of commits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tfci.features.bisect.search import binary
from tfci.features.bisect.search.model import (
    DEFAULT_CONFIDENCE,
    RUNS_ONLY,
    Advice,
    Costs,
    Sample,
    SearchEvidence,
    SearchOutcome,
    weights_for,
)

_HOPELESS_SKIPS = 3


class Contradiction(Exception):
    """The runs cannot come from a steady test."""


@dataclass(frozen=True)
class Method:
    """How to search."""

    flaky: bool = False
    repeats: binary.SteadyRepeats = binary.SINGLE_RUNS
    confidence: float = DEFAULT_CONFIDENCE
    costs: Costs = RUNS_ONLY
    is_fix: bool = False  # The older end is the one that fails.
    is_good_end_given: bool = True
    relevant: Collection[str] = ()


def runs_in(sample: Sample, *, other_is_good: bool, hang_is_bad: bool) -> list[SearchOutcome]:
    """Return the outcome of each of a sample's runs."""
    if sample.outcome == "bad":
        return [SearchOutcome.BAD] * (sample.runs - sample.passes) + [SearchOutcome.GOOD] * sample.passes
    if sample.outcome == "good" or (sample.outcome == "other" and other_is_good):
        return [SearchOutcome.GOOD] * sample.runs
    return [SearchOutcome.BAD if sample.outcome == "hang" and hang_is_bad else SearchOutcome.SKIP]


def advise_on_line(
    line: Sequence[str], runs: Sequence[tuple[str, SearchOutcome]], method: Method, *, confirm: bool
) -> Advice:
    """Return the advice for a line of commits, oldest first, given each run's commit and outcome."""
    n = len(line) - 1
    relevant = [at for at, commit in enumerate(line) if commit in method.relevant]
    # The searches look for a break. Seen from the newer end, a fix's parent is one.
    positions = {commit: n - at if method.is_fix else at for at, commit in enumerate(line)}
    weights = weights_for(n, [n + 1 - at for at in relevant] if method.is_fix else relevant)
    evidence = [(positions[commit], outcome) for commit, outcome in runs if commit in positions]
    advice = (
        _bayesian(weights, evidence, method) if method.flaky else _binary(weights, evidence, method, confirm)
    )
    if not method.is_fix:
        return advice
    return replace(
        advice,
        probe=None if advice.probe is None else n - advice.probe,
        candidates=tuple(n + 1 - at for at in advice.candidates),
        chances=[advice.chances[0], *advice.chances[:0:-1]],
    )


def _binary(weights: Sequence[float], evidence: SearchEvidence, method: Method, confirm: bool) -> Advice:
    advice = binary.advise(weights, evidence, confirm=confirm, repeats=method.repeats)
    if advice.verdict == "ambiguous" and not confirm:
        advice = binary.advise(weights, evidence, repeats=method.repeats)
    if advice.problem == "contradiction":
        raise Contradiction
    return advice


def _bayesian(weights: Sequence[float], evidence: SearchEvidence, method: Method) -> Advice:
    from tfci.features.bisect.search import bayesian  # It loads numpy.

    advice = bayesian.advise(weights, evidence, confidence=method.confidence, costs=method.costs)
    seen, ends = [outcome for _, outcome in evidence], (0, len(weights) - 1)
    if advice.verdict == "no-culprit" and SearchOutcome.GOOD not in seen:
        return replace(advice, problem="good-end-fails")
    if advice.verdict == "no-culprit" and SearchOutcome.BAD not in seen:
        return replace(advice, problem="bad-end-passes")
    unjudged = len(seen) >= _HOPELESS_SKIPS and set(seen) == {SearchOutcome.SKIP}
    if not (unjudged or (advice.verdict == "ambiguous" and SearchOutcome.BAD not in seen)):
        return advice
    # With no failure to weigh, see first whether the ends can be tested at all.
    at_ends = binary.advise(weights, [run for run in evidence if run[0] in ends])
    return at_ends if at_ends.problem == "end-skipped" or at_ends.probe in ends else advice
