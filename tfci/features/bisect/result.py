"""The state of a bisection as it goes, and its result.

The field names of a probe and of its parts are keys of the journal.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tfci.features.bisect.values import Measurements, MetricStep
from tfci.masking import UNMASKED
from tfci.release.wheels.diff import WheelDiff
from tfci.util.findings import Chart
from tfci.workspace.git import Commit

BisectVerdict = Literal["culprit", "ambiguous", "no-culprit", "undecided"]
# "other" means that it failed, but without the --match text.
ProbeOutcome = Literal["good", "bad", "skip", "other", "hang"]
Problem = Literal["good-end-fails", "bad-end-passes", "end-skipped", "contradiction"]
# Stands for a test's label where the job or the command is searched as a whole.
WHOLE = ""


def short(commit: str) -> str:
    """Return a commit's hash as reports show it. A version, which stands in for a commit, stays whole."""
    return commit[:12] if re.fullmatch("[0-9a-f]{40,}", commit) else commit


@dataclass(frozen=True)
class Sample:
    """Some runs of one test, or of the whole job, at one commit. It is bad if any of them failed."""

    outcome: ProbeOutcome = field(metadata=UNMASKED)
    reason: str = ""
    runs: int = 1
    passes: int = 0  # Of a bad sample's runs.
    error: str = ""
    is_missing: bool = False  # The commit has no such test.


@dataclass(frozen=True)
class Installed:
    """The environment in which a version of a package was probed."""

    packages: Mapping[str, str]  # The version of each, by name.
    commit: str  # The one that the package says it was built from, if it does.


@dataclass(frozen=True)
class Probe:
    """One checkout and build, and the runs on it. The defaults describe a probe of the first release."""

    commit: str
    outcome: ProbeOutcome = field(metadata=UNMASKED)
    reason: str
    seconds: float
    log: str = field(metadata=UNMASKED)
    flaky: bool = False  # The flaky search chose it.
    runs: int = 1
    passes: int = 0
    error: str = ""
    first_seconds: float | None = None  # Up to the end of its first run.
    run_seconds: float | None = None  # For each further run.
    is_narrowed: bool = False  # It ran only `tests`. Otherwise those are the ones that did not pass.
    tests: Mapping[str, Sample] = field(default_factory=dict)
    step: int = 0  # Which of the job's test steps had them.
    later_steps: tuple[str, ...] = ()  # Those after the tests that failed too, or never ran.
    load_error: str = ""  # A package did not load, so its tests are not among them.
    timeout: float | None = None
    values: tuple[float, ...] = ()  # A metric's number from each run that passed.
    failed_values: tuple[float, ...] = ()  # The same, from those that failed and still gave one.
    installed: Installed | None = field(default=None, metadata=UNMASKED)

    def sample(self, test: str) -> Sample | None:
        """Return what the probe shows of a test, or of the WHOLE job."""
        if test in self.tests:
            return self.tests[test]
        if self.is_narrowed or (test != WHOLE and self.outcome != "good"):
            return None
        return Sample(self.outcome, self.reason, self.runs, self.passes, self.error)


@dataclass(frozen=True)
class SearchState:
    """What the probes so far show of one test, and which commit to probe next."""

    line: Sequence[str]  # The commits being searched, from the older end to the newer one.
    chances: Sequence[float]  # That each is the culprit. The first stands for "no culprit".
    candidates: Sequence[str]
    next_commit: str | None
    probes_left: float
    verdict: BisectVerdict = field(metadata=UNMASKED)
    confidence: float | None
    flaky: bool
    message: str = ""
    next_runs: int = 1
    problem: Problem | None = field(default=None, metadata=UNMASKED)
    measurements: Measurements | None = None  # In a search of a metric.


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
        return sum(probe.runs for probe in self.probes)
