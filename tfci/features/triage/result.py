"""What a triage found, and the events through which it tells its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from tfci.events import Listener, Notifier
from tfci.features.rerun.lookup import PastRun
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.result import EXCUSED, Target, TriageVerdict

Side = Literal["here", "base"]


@dataclass(frozen=True)
class JudgedFailure:
    """One failure with its verdict. All of it is masked."""

    target: Target
    verdict: TriageVerdict
    evidence: str
    logs: dict[Side, str]  # From the output folder, or from the run's folder in the history.


@dataclass
class TriageResult:
    """The verdicts on a run, and whatever else keeps the change from being cleared."""

    run: PastRun | None
    base: str | None = None
    findings: list[JudgedFailure] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    @property
    def is_cleared(self) -> bool:
        return not self.obstacles and all(finding.verdict in EXCUSED for finding in self.findings)


class TriageListener(Notifier, Protocol):
    """The report of a triage."""

    def trials_started(self, config: Config, run: PastRun, history: Path) -> None:
        """The run's failures are about to be repeated, with this configuration of the user's checkout."""

    def trial_started(self, description: str, config: Config, plan: Plan) -> Sequence[Listener]:
        """Return the listeners for a trial. They write its log to the config's output folder."""
