"""How a bisection ended, and putting that together from the states of its searches."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tfci.features.bisect.search.model import (
    WHOLE,
    BisectVerdict,
    Measurements,
    MetricStep,
    Probe,
    SearchState,
    short,
)
from tfci.features.bisect.search.per_test import probe_of_failures
from tfci.features.bisect.spec import BisectSpec
from tfci.masking import UNMASKED
from tfci.release.wheels.diff import WheelDiff
from tfci.util.findings import Chart
from tfci.workspace.git import Commit


@dataclass(frozen=True)
class WheelChange:
    """What `wheel diff --deep` shows of a culprit's wheel, against the one before."""

    files: WheelDiff
    charts: Sequence[Chart]
    notes: Sequence[str]


@dataclass(frozen=True)
class PackageChange:
    """A package that differs between two environments. Its version is None where it is not installed."""

    name: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class ReleaseChange:
    """What else differs between the two versions on either side of a change."""

    old: str
    new: str
    others: Sequence[PackageChange]
    old_commit: str
    new_commit: str
    command: str  # The bisection that goes on between those commits, if both are known.


@dataclass(frozen=True)
class Bump:
    """A change of a dependency's pin, from one commit or tag to another."""

    name: str
    old: str
    new: str
    command: str = ""  # The bisection that goes on between them, if that is still to do.


@dataclass(frozen=True)
class Culprit:
    """A commit that the search names, and the tests that it explains."""

    commit: Commit
    tests: Sequence[str] = field(metadata=UNMASKED)  # Empty for a job that was searched as a whole.
    confidence: float | None
    error: str = ""
    files: Sequence[str] = ()
    reproduce: str = ""
    step: MetricStep | None = None  # In a search of a metric.
    wheel: WheelChange | None = field(default=None, metadata=UNMASKED)
    bumps: Sequence[Bump] = ()
    inside: Sequence["BisectResult"] = ()  # Of the searches inside those.


@dataclass(frozen=True)
class BisectResult:
    """How a bisection ended, with its evidence."""

    state: SearchState  # Of the test that decides the verdict.
    probes: Sequence[Probe]
    commits: Mapping[str, Commit] = field(default_factory=dict)  # The candidates, and all that were probed.
    culprits: Sequence[Culprit] = ()  # Oldest first.
    flaky_tests: Sequence[str] = field(default=(), metadata=UNMASKED)  # As flaky at one end as at the other.
    unexplained: Mapping[str, str] = field(default_factory=dict)  # The reason, by label.
    notes: Sequence[str] = ()
    is_fix: bool = False
    metric: str = ""
    package: str = ""
    releases: Sequence[ReleaseChange] = ()
    # Of a search inside a bump:
    dependency: str = ""
    controls: Sequence[Probe] = ()
    is_cleared: bool = False  # What it has no culprit for is shown not to be the dependency's doing.

    @property
    def searches(self) -> list["BisectResult"]:
        """This result, and those of all the searches inside its culprits."""
        inside = (result for culprit in self.culprits for result in culprit.inside)
        return [self, *(one for result in inside for one in result.searches)]

    @property
    def deciding(self) -> "BisectResult":
        """The search inside that leaves something open, or else this one."""
        for culprit in self.culprits if self.culprit else ():
            with_cause = [result for result in culprit.inside if result.culprit]
            for result in with_cause or culprit.inside:
                if not (result.deciding.culprit or result.is_cleared):
                    return result.deciding
        return self

    @property
    def verdict(self) -> BisectVerdict:
        """That of the whole bisection."""
        verdict = self.deciding.state.verdict
        # The bump is a culprit still, so that would mislead.
        return "undecided" if verdict == "no-culprit" and self.deciding is not self else verdict

    @property
    def noun(self) -> str:
        return "version" if self.package else "commit"

    @property
    def culprit(self) -> Commit | None:
        """The oldest culprit, if every failure is explained."""
        return self.culprits[0].commit if self.state.verdict == "culprit" else None

    @property
    def hidden_step(self) -> MetricStep | None:
        """The step of a metric that is somewhere among the candidates of an ambiguous verdict."""
        steps = self.state.measurements.steps if self.state.measurements else ()
        return next((step for step in steps if len(step.candidates) > 1), None)

    @property
    def runs(self) -> int:
        return sum(probe.runs for probe in (*self.probes, *self.controls))


class _Describer(Protocol):
    """The part of a Subject that a result needs."""

    def describe(self, commits: Iterable[str]) -> dict[str, Commit]: ...

    def oldest_first(self, commits: Iterable[str]) -> list[str]: ...


def combine(
    subject: _Describer, spec: BisectSpec, states: Mapping[str, SearchState], probes: Sequence[Probe]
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
    subject: _Describer, state: SearchState, found: Measurements, probes: Sequence[Probe]
) -> BisectResult:
    steps = [step for step in found.steps if len(step.candidates) == 1]
    commits = subject.describe(step.new for step in steps)
    culprits = [Culprit(commits[step.new], (), step.confidence, step=step) for step in steps]
    return BisectResult(state, probes, culprits=culprits)


def _of_tests(
    subject: _Describer, states: Mapping[str, SearchState], probes: Sequence[Probe], *, is_fix: bool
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


def notes_on(spec: BisectSpec, probes: Sequence[Probe], culprits: Sequence[Culprit]) -> Iterator[str]:
    """Yield what the bad end showed, or hid, besides the failures that were searched for."""
    yield from spec.notes
    for test in (test for culprit in culprits for test in culprit.tests):
        samples = [sample for probe in probes if (sample := probe.tests.get(test))]
        has_passed = any(one.passes or (one.outcome == "good" and not one.is_missing) for one in samples)
        if not has_passed and any(one.is_missing for one in samples):
            yield f"{test} has failed since it was added."
    probe = probe_of_failures(probes, spec.bad)
    if probe is None:
        return
    if others := [label for label, one in probe.tests.items() if one.outcome == "other"]:
        yield f"These fail without the --match text, and were left out: {', '.join(others)}"
    if probe.later_steps:
        yield f"At the bad end these later steps failed or never ran: {', '.join(probe.later_steps)}"
