"""Putting the states of a bisection's searches together as one result."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bisect.result import WHOLE, BisectResult, Culprit, Probe, SearchState
from tfci.workspace import git


def combine(
    root: Path,
    states: Mapping[str, SearchState],
    probes: Sequence[Probe],
    reproduce: Callable[[Sequence[str]], str],
    *,
    is_fix: bool,
) -> BisectResult:
    """Return the result. Its verdict is `culprit` only if every test is explained, or was flaky all along."""
    explained: dict[str, list[str]] = defaultdict(list)
    flaky, unexplained = [], []
    for test, state in states.items():
        if state.verdict == "culprit":
            explained[state.candidates[0]].append(test)
        elif state.verdict == "no-culprit" and state.flaky and not state.problem:
            flaky.append(test)
        else:
            unexplained.append(test)
    oldest_first = sorted(explained, key=lambda commit: git.count_ancestors(root, commit))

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

    commits = git.describe_commits(root, [*deciding.candidates, *explained, *(one.commit for one in probes)])
    culprits = []
    for commit in oldest_first:
        tests = [test for test in explained[commit] if test != WHOLE]
        culprits.append(
            Culprit(
                commits[commit],
                tests,
                _confidence([states[test] for test in explained[commit]]),
                "" if is_fix else _error_at(commit, explained[commit][0], probes),
                git.files_changed_by(root, commit),
                f"git checkout {commit[:12]} && {reproduce(tests)}",
            )
        )
    return BisectResult(
        deciding,
        probes,
        commits,
        culprits,
        flaky_tests=[test for test in flaky if test != WHOLE],
        unexplained={test: _reason(states[test]) for test in unexplained if test != WHOLE},
        is_fix=is_fix,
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
        return f"Commits that cannot be tested hide its culprit, between {first[:12]} and {last[:12]}."
    return state.message or "Its search did not finish."
