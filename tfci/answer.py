"""Where a bisection stands, in its course and at its end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["culprit", "ambiguous", "no-culprit", "undecided"]


@dataclass(frozen=True)
class Commit:
    sha: str
    author: str
    date: str
    subject: str


@dataclass(frozen=True)
class Probe:
    commit: str
    outcome: Literal["good", "bad", "skip", "other"]  # other: it failed, but without the --match text
    reason: str
    seconds: float
    log: str
    flaky: bool = False  # chosen by the flaky search


@dataclass(frozen=True)
class Standing:
    line: Sequence[str]  # the commits being searched, from the good end to the bad one
    chances: Sequence[float]  # that each is the culprit; the first stands for "no culprit"
    candidates: Sequence[str]
    next_commit: str | None
    probes_left: float
    verdict: Verdict
    confidence: float | None
    flaky: bool
    message: str = ""


@dataclass(frozen=True)
class Answer:
    standing: Standing
    probes: Sequence[Probe]
    commits: dict[str, Commit]  # the candidates, and all that were probed
    files: Sequence[str] = field(default_factory=list)  # that the culprit changed
    reproduce: str = ""

    @property
    def culprit(self) -> Commit | None:
        return self.commits[self.standing.candidates[0]] if self.standing.verdict == "culprit" else None
