"""The state of a bisection as it goes, and its result.

The field names of a probe and of a sample are keys of the journal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tfci.masking import UNMASKED
from tfci.workspace.git import Commit

Verdict = Literal["culprit", "ambiguous", "no-culprit", "undecided"]
# "other" means that it failed, but without the --match text.
ProbeOutcome = Literal["good", "bad", "skip", "other", "hang"]
Problem = Literal["good-end-fails", "bad-end-passes", "end-skipped", "contradiction"]
# Stands for a test's label where the job or the command is searched as a whole.
WHOLE = ""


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
class Probe:
    """One checkout and build, and the runs on it. The first release made one run, of the whole job."""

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
    later_steps: tuple[str, ...] = ()  # Those that their failure kept from running.
    load_error: str = ""  # A package did not load, so its tests are not among them.
    timeout: float | None = None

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
    verdict: Verdict = field(metadata=UNMASKED)
    confidence: float | None
    flaky: bool
    message: str = ""
    next_runs: int = 1
    problem: Problem | None = field(default=None, metadata=UNMASKED)


@dataclass(frozen=True)
class Culprit:
    """A commit that the search names, and the tests that it explains."""

    commit: Commit
    tests: Sequence[str] = field(metadata=UNMASKED)  # None for a job that was searched as a whole.
    confidence: float | None
    error: str
    files: Sequence[str]
    reproduce: str


@dataclass(frozen=True)
class BisectResult:
    """How a bisection ended, with its evidence."""

    state: SearchState  # Of the test that decides the verdict.
    probes: Sequence[Probe]
    commits: dict[str, Commit]  # The candidates, and all that were probed.
    culprits: Sequence[Culprit] = ()  # Oldest first.
    flaky_tests: Sequence[str] = field(default=(), metadata=UNMASKED)  # As flaky at one end as at the other.
    unexplained: Mapping[str, str] = field(default_factory=dict)  # The reason, by label.
    notes: Sequence[str] = ()
    is_fix: bool = False

    @property
    def culprit(self) -> Commit | None:
        """The oldest culprit, if every failure is explained."""
        return self.culprits[0].commit if self.state.verdict == "culprit" else None

    @property
    def runs(self) -> int:
        return sum(probe.runs for probe in self.probes)
