"""What the searches take and give: probes as evidence, their costs, priors, and a search's state.

A search is a function of the evidence and keeps no state, so a journal can be replayed and commits spliced
in. On a line, commits are positions 0..n: 0 is the good end, n the bad end, and a culprit is one of 1..n.

The field names of a probe and of its parts are keys of the journal.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import groupby, pairwise
from statistics import median
from typing import Literal, Protocol

from tfci.masking import UNMASKED

BisectVerdict = Literal["culprit", "ambiguous", "no-culprit", "undecided"]
# "other" means that it failed, but without the --match text. Reports use it for any other failure too.
ProbeOutcome = Literal["good", "bad", "skip", "other", "hang"]
Problem = Literal["good-end-fails", "bad-end-passes", "end-skipped", "contradiction"]
# Stands for a test's label where the job or the command is searched as a whole.
WHOLE = ""

# From this depth of merges on, a line goes through all further ones.
DEEP_NESTING = 2
_Z_OF_95_PERCENT = 1.96

DEFAULT_CONFIDENCE = 0.98
# The prior chance that the culprit touches the build graph.
_RELEVANT_SHARE = 0.9
_SHORTEST_RUN = 0.001


def short(commit: str) -> str:
    """Return a commit's hash as reports show it. A version, which stands in for a commit, stays whole."""
    return commit[:12] if re.fullmatch("[0-9a-f]{40,}", commit) else commit


@dataclass(frozen=True)
class Signature:
    """How some runs failed. Its symptoms are those of `diagnostics/symptoms.py`, masked as they are found."""

    symptoms: tuple[tuple[str, int], ...]  # Each with how often it was seen.
    runs: int = 1
    passed: tuple[str, ...] = ()  # A hash of the name of each case that passed in those runs.


@dataclass(frozen=True)
class Edit:
    """What a commit's diff takes out and puts in, as a hash of each word. A diff may hold secrets."""

    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample:
    """Some runs of one test, or of the whole job, at one commit. It is bad if any of them failed."""

    outcome: ProbeOutcome = field(metadata=UNMASKED)
    reason: str = ""
    runs: int = 1
    passes: int = 0  # Of a bad sample's runs.
    error: str = ""
    is_missing: bool = False  # The commit has no such test.
    # Of a bad sample. Without one, as with --match, it counts as the failure that is sought.
    signature: Signature | None = field(default=None, metadata=UNMASKED)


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
    signature: Signature | None = field(default=None, metadata=UNMASKED)  # Of the job as a whole.
    edit: Edit | None = field(default=None, metadata=UNMASKED)  # Of its commit, if it has a signature.

    @property
    def is_signed(self) -> bool:
        """Whether it has the signature of any failure."""
        return bool(self.signature or any(sample.signature for sample in self.tests.values()))

    def sample(self, test: str) -> Sample | None:
        """Return what the probe shows of a test, or of the WHOLE job."""
        if test in self.tests:
            return self.tests[test]
        if self.is_narrowed or (test != WHOLE and self.outcome != "good"):
            return None
        return Sample(self.outcome, self.reason, self.runs, self.passes, self.error, signature=self.signature)


class Range(Protocol):
    """What a search needs to know of the graph between its ends."""

    @property
    def line(self) -> Sequence[str]:
        """The main line, from the older end to the newer one."""

    def parents(self, commit: str) -> list[str]: ...

    def lines_to(self, tip: str, cleared: tuple[str, ...], *, longest: bool) -> list[list[str]]:
        """Return the lines to try for the branch that ends at `tip`, or none if it is already cleared."""

    def between(self, commit: str, cleared: tuple[str, ...]) -> list[str]:
        """Return what a commit has and no cleared one does, oldest first."""


@dataclass(frozen=True)
class Estimate:
    """A number with its standard error, which is 0 if it is exact."""

    value: float
    error: float

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return _Z_OF_95_PERCENT * self.error

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, math.hypot(self.error, other.error))


@dataclass(frozen=True)
class MetricStep:
    """A change of the number between two measured commits, with no testable commit between them."""

    old: str
    new: str
    before: Estimate
    after: Estimate
    candidates: Sequence[str]  # Only `new`, unless skipped commits lie between the two.
    confidence: float | None  # None for an exact number.

    @property
    def change(self) -> Estimate:
        return self.after.minus(self.before)


@dataclass(frozen=True)
class Measurements:
    """What a search has found out about its metric."""

    by_commit: Mapping[str, Estimate] = field(metadata=UNMASKED)
    whole: Estimate | None = None  # The change from the older end to the newer one.
    steps: Sequence[MetricStep] = ()  # Oldest first.
    resolution: float | None = None  # If the ends do not differ, the change that would have shown.
    is_gradual: bool = False  # The ends differ, and no commit stands out.
    may_be_drift: bool = False  # A step was confirmed too few times to rule out a change of the machine.

    def share_of(self, step: MetricStep) -> float:
        """Return the part of the whole change that a step explains."""
        return step.change.value / self.whole.value if self.whole and self.whole.value else 1.0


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


class SearchOutcome(StrEnum):
    """What one run says of its commit."""

    GOOD = "good"
    BAD = "bad"
    SKIP = "skip"


# One entry for each run of the test, in the order in which they were made.
SearchEvidence = Sequence[tuple[int, SearchOutcome]]


@dataclass(frozen=True)
class Advice:
    """A search's next probe, or its verdict."""

    probe: int | None
    """The position to test next, or None when the search is over."""
    verdict: BisectVerdict
    candidates: tuple[int, ...]
    """The positions still suspected, never 0. The flaky search puts the likeliest first."""
    confidence: float | None
    """The chance that the culprit is a candidate; for `no-culprit`, that there is none. Flaky only."""
    chances: Sequence[float]
    """The chance that each position is the culprit. Index 0 stands for "no culprit"."""
    probes_left: float
    """A rough estimate."""
    problem: Problem | None = None
    """Why the search gave up, or found no culprit."""
    runs: int = 1
    """How often to run the test at `probe`."""


@dataclass(frozen=True)
class Costs:
    """What a probe costs, in any one unit: getting to its commit, and then each run."""

    move: float = 0.0  # To a commit that has not been built.
    revisit: float = 0.0  # To one that has.
    stay: float = 0.0  # For another probe of the last one's commit.
    run: float = 1.0


RUNS_ONLY = Costs()
# Until a probe has repeated a run. It makes the next one do so.
_UNMEASURED = Costs(move=4, revisit=2, stay=0, run=1)


def measure_costs(probes: Sequence[Probe]) -> Costs:
    """Return the seconds of a run, and the median of each kind of move."""
    repeats = [probe.run_seconds for probe in probes if probe.run_seconds is not None]
    if not repeats:
        return _UNMEASURED
    # The least has the least of a call's own overhead in it.
    run = max(min(repeats), _SHORTEST_RUN)
    moves, revisits, stays = [], [], []
    built: set[str] = set()
    for index, probe in enumerate(probes):
        if probe.outcome in ("skip", "hang"):
            continue
        seconds = max(0.0, (probe.first_seconds or probe.seconds) - run)
        if probe.commit not in built:
            moves.append(seconds)
        elif probe.commit == probes[index - 1].commit:
            stays.append(seconds)
        else:
            revisits.append(seconds)
        built.add(probe.commit)
    # The first build began with nothing.
    move = median(moves[1:] or moves or [0.0])
    return Costs(move, median(revisits or [move / 2]), median(stays or [0.0]), run)


def weights_for(n: int, relevant: Collection[int]) -> list[float]:
    """Return a prior that favours the relevant positions and rules out none. Index 0 is unused."""
    favoured = {position for position in relevant if 1 <= position <= n}
    bonus = _RELEVANT_SHARE / len(favoured) if favoured else 0.0
    base = (1 - _RELEVANT_SHARE if favoured else 1) / n
    return [0.0] + [base + bonus if position in favoured else base for position in range(1, n + 1)]


def last_position(weights: Sequence[float], evidence: SearchEvidence) -> int:
    """Return the bad end's position, after checking that the arguments describe a search."""
    n = len(weights) - 1
    if n < 1 or min(weights[1:]) <= 0:
        raise ValueError("a search needs at least one commit after the good end, each with a positive weight")
    if any(not 0 <= position <= n for position, _ in evidence):
        raise ValueError(f"the evidence names a position outside 0..{n}")
    return n


def build_chances(n: int, built: Collection[int], skipped: Collection[int]) -> list[float]:
    """Estimate the chance that a probe of each position gives a result. It is 0 only where one was skipped.

    Builds break in stretches, so a search that discounts by this jumps clear of a skip, bisects for
    the stretch's edges, and tries its inside last.
    """
    chances = [1.0] * (n + 1)
    known = sorted({-1, *built, *skipped, n + 1})
    runs = [(is_skipped, list(run)) for is_skipped, run in groupby(known, lambda at: at in skipped)]
    for index, (is_skipped, stretch) in enumerate(runs):
        if not is_skipped:
            continue
        for left, right in pairwise(stretch):
            for at in range(left + 1, right):
                centrality = 2 * min(at - left, right - at) / (right - left)
                chances[at] = centrality / len(stretch) ** 2
        # A stretch is as likely as not to go on for its known length again, short of a commit that built.
        length = stretch[-1] - stretch[0] + 1
        for edge, limit in (stretch[0], runs[index - 1][1][-1]), (stretch[-1], runs[index + 1][1][0]):
            for at in range(min(edge, limit) + 1, max(edge, limit)):
                chances[at] = 1 - length / (length + abs(at - edge)) * (limit - at) / (limit - edge)
    for at in skipped:
        chances[at] = 0.0
    return chances
