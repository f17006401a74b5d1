"""Putting the states of a bisection's searches together as one result."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfci.features.bisect.result import WHOLE, BisectResult, Culprit, Probe, SearchState, short
from tfci.features.bisect.spec import BisectSpec
from tfci.features.bisect.subject import Subject
from tfci.features.bisect.values import Measurements


def combine(
    subject: Subject, spec: BisectSpec, states: Mapping[str, SearchState], probes: Sequence[Probe]
) -> BisectResult:
    """Return the result. Its verdict is `culprit` only if every test is explained, or was flaky all along."""
    state = next(iter(states.values()))
    if state.measurements:
        result = _of_metric(subject, state, state.measurements, probes)
    else:
        result = _of_tests(subject, states, probes, is_fix=spec.is_fix)
    commits = subject.describe([*result.state.candidates, *(probe.commit for probe in probes)])
    package = spec.package.name if spec.package else ""
    return replace(result, commits=commits, is_fix=spec.is_fix, metric=spec.metric, package=package)


def _of_metric(
    subject: Subject, state: SearchState, found: Measurements, probes: Sequence[Probe]
) -> BisectResult:
    steps = [step for step in found.steps if len(step.candidates) == 1]
    commits = subject.describe(step.new for step in steps)
    culprits = [Culprit(commits[step.new], (), step.confidence, step=step) for step in steps]
    return BisectResult(state, probes, culprits=culprits)


def _of_tests(
    subject: Subject, states: Mapping[str, SearchState], probes: Sequence[Probe], *, is_fix: bool
) -> BisectResult:
    explained: dict[str, list[str]] = defaultdict(list)
    flaky, unexplained = [], []
    for test, state in states.items():
        if state.verdict == "culprit":
            explained[state.candidates[0]].append(test)
        elif state.verdict == "no-culprit" and state.flaky and not state.problem:
            flaky.append(test)
        else:
            unexplained.append(test)
    oldest_first = subject.oldest_first(explained)

    if unexplained:
        deciding = states[unexplained[0]]
        if explained and deciding.verdict == "no-culprit":
            deciding = replace(deciding, verdict="undecided")
    elif explained:
        deciding = replace(
            states[explained[oldest_first[0]][0]], confidence=_confidence(list(states.values()))
        )
    else:
        deciding = states[flaky[0]]

    commits = subject.describe(explained)
    culprits = [
        Culprit(
            commits[commit],
            [test for test in explained[commit] if test != WHOLE],
            _confidence([states[test] for test in explained[commit]]),
            "" if is_fix else _error_at(commit, explained[commit][0], probes),
        )
        for commit in oldest_first
    ]
    return BisectResult(
        deciding,
        probes,
        culprits=culprits,
        flaky_tests=[test for test in flaky if test != WHOLE],
        unexplained={test: _reason(states[test]) for test in unexplained if test != WHOLE},
    )


def _confidence(states: Sequence[SearchState]) -> float | None:
    """Return the chance that all of some searches are right, if any has measured its own."""
    measured = [state.confidence for state in states if state.confidence is not None]
    return math.prod(measured) if measured else None


def _error_at(commit: str, test: str, probes: Sequence[Probe]) -> str:
    samples = (probe.sample(test) for probe in probes if probe.commit == commit)
    return next((sample.error for sample in samples if sample and sample.error), "")


def _reason(state: SearchState) -> str:
    if state.verdict == "ambiguous" and not state.message:
        first, last = state.candidates[0], state.candidates[-1]
        return f"Commits that cannot be tested hide its culprit, between {short(first)} and {short(last)}."
    return state.message or "Its search did not finish."
