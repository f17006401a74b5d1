"""The state of a bisection as it goes, and its result. A probe's field names are keys of the journal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tfci.masking import UNMASKED
from tfci.workspace.git import Commit

Verdict = Literal["culprit", "ambiguous", "no-culprit", "undecided"]
# "other" means that it failed, but without the --match text.
ProbeOutcome = Literal["good", "bad", "skip", "other"]


@dataclass(frozen=True)
class Probe:
    """One run of the job at one commit."""

    commit: str
    outcome: ProbeOutcome = field(metadata=UNMASKED)
    reason: str
    seconds: float
    log: str = field(metadata=UNMASKED)
    flaky: bool = False  # The flaky search chose it.


@dataclass(frozen=True)
class SearchState:
    """What the probes so far show, and which commit to probe next."""

    line: Sequence[str]  # The commits being searched, from the good end to the bad one.
    chances: Sequence[float]  # That each is the culprit. The first stands for "no culprit".
    candidates: Sequence[str]
    next_commit: str | None
    probes_left: float
    verdict: Verdict = field(metadata=UNMASKED)
    confidence: float | None
    flaky: bool
    message: str = ""


@dataclass(frozen=True)
class BisectResult:
    """How a bisection ended, with its evidence."""

    state: SearchState
    probes: Sequence[Probe]
    commits: dict[str, Commit]  # The candidates, and all that were probed.
    files: Sequence[str] = ()  # Those that the culprit changed.
    reproduce: str = ""

    @property
    def culprit(self) -> Commit | None:
        return self.commits[self.state.candidates[0]] if self.state.verdict == "culprit" else None
