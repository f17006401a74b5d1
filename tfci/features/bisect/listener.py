"""The events through which a bisection tells its report what is happening."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from tfci.events import Listener, Notifier
from tfci.features.bisect.result import BisectResult
from tfci.features.bisect.search.model import Probe, SearchState
from tfci.features.bisect.spec import BisectSpec
from tfci.masking import Masker
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.workspace.git import Commit


class BisectListener(Notifier, Protocol):
    """The report of a bisection."""

    def search_opened(self, config: Config, search_id: str, spec: BisectSpec) -> None:
        """A search is about to start or resume. Its ID stays the same over resumes."""

    def preparing(self, activity: str) -> None:
        """Something that may take minutes comes before the first probe."""

    def search_started(self, line: Sequence[str], relevant: Collection[str], probes: Sequence[Probe]) -> None:
        """The search starts on this line of commits, with the probes that the journal has."""

    def probe_started(self, state: SearchState, commit: Commit, probes: Sequence[Probe]) -> None: ...

    def probe_listeners(self, config: Config, plan: Plan) -> Sequence[Listener]:
        """Return the listeners for a probe's run. They write its log to the config's output folder."""

    def repeat_listeners(self, config: Config, masker: Masker) -> Sequence[Listener]:
        """Return the listeners for a probe's further runs, of which only the log is kept."""

    def probe_finished(self, probe: Probe) -> None: ...

    def search_finished(self, result: BisectResult, folder: Path) -> None:
        """The search has ended, or was cut short. The folder holds the output of its probes."""
