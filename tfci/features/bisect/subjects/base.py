"""What the loop and the prober need of the thing that they step through."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.execution.subrunner import SubRunner
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.result import BisectResult
from tfci.features.bisect.search.model import Edit, Installed, Probe, Problem, Range, SearchState
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.bisect.spec import BisectSpec, ProbeTargets
from tfci.plan import Plan
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.workspace.checkout import Checkout
from tfci.workspace.git import Commit

OUTPUT_FOLDER = "bisect"


@dataclass(frozen=True)
class ProbeTask:
    """What one probe is to do."""

    commit: str
    runs: int
    targets: ProbeTargets | None  # None for the whole job.
    timeout: float | None  # For each run.
    with_parent: bool = False  # Inside a bump, it holds the bump's parent.
    with_own_settings: bool = False  # It has the commit's tfci.toml and profiles, and not today's.


@dataclass(frozen=True)
class PreparedProbe:
    """A run that is ready to start."""

    config: Config
    plan: Plan
    installed: Installed | None = None


class Untestable(Exception):
    """A commit or a version cannot be set up, and so is skipped."""

    def __init__(self, reason: str, log: str = "", output: str = "") -> None:
        super().__init__(reason)
        self.reason, self.log, self.output = reason, log, output


class Subject(ABC):
    """The part of a bisection that differs for commits and for versions. A version stands in for a commit."""

    runner: SubRunner

    def __init__(
        self, main: Checkout, spec: BisectSpec, snapshot: Snapshot, selection: ProfileSelection
    ) -> None:
        self._root, self._spec, self.snapshot = main.root, spec, snapshot
        self.selection = replace(selection, profiles=snapshot.profile_list(spec.profiles))
        # Of the user's own checkout. Reports name the user's own profiles, not the snapshot's copies.
        self.config = replace(compose(main, self.selection, snapshot.profile_dirs), profiles=spec.profiles)

    @property
    def output(self) -> Path:
        """The folder for the probes' output and the page."""
        return self.config.output / OUTPUT_FOLDER

    @abstractmethod
    def good_ends(self) -> list[str]:
        """Return the good end, or else all the commits to step back through, newest first."""

    @abstractmethod
    def range_between(self, old: str, new: str) -> Range: ...

    @abstractmethod
    def describe(self, commits: Iterable[str]) -> dict[str, Commit]: ...

    @abstractmethod
    def oldest_first(self, commits: Iterable[str]) -> list[str]: ...

    @abstractmethod
    def prepare(self, listener: BisectListener) -> None:
        """Do what comes before the first probe."""

    def relevant_commits(self, commits: Range, listener: BisectListener) -> list[str]:
        """Return the commits that are the most likely to matter, if that can be told."""
        return []

    def ways_to_probe(self, task: ProbeTask) -> list[ProbeTask]:
        """Return the ways in which to try a commit, until one of them is conclusive."""
        return [task]

    def is_conclusive(self, probe: Probe) -> bool:
        """Return whether a probe makes other ways to try its commit needless."""
        return probe.outcome != "skip"

    def edit_of(self, commit: str) -> Edit | None:
        """Return the words that a commit takes out and puts in, if they are known."""
        return None

    def controls(self, states: Mapping[str, SearchState], task: ProbeTask) -> Iterable[ProbeTask]:
        """Return the variants of a task that are still needed to check the answers of some searches."""
        return ()

    def clears(self, test: str, state: SearchState) -> bool:
        """Return whether the controls show that a test's cause is not in this subject."""
        return False

    @abstractmethod
    def set_up(self, task: ProbeTask, folder: Path, listener: BisectListener) -> PreparedProbe:
        """Get a commit ready, and plan a run with its output in `folder`. Raise Untestable to skip it."""

    def withdraw_if_doubtful(self, test: str, state: SearchState, probes: Sequence[Probe]) -> SearchState:
        """Return a search's state, as undecided if there is reason to doubt its answer."""
        return state

    @abstractmethod
    def hints_for(self, problem: Problem | None) -> list[str]:
        """Return hints for a search that has a problem, or else that had to stop."""

    @abstractmethod
    def add_details(self, result: BisectResult, targets: ProbeTargets | None) -> BisectResult:
        """Add to a result what changed at each culprit, and how to see it again."""

    @abstractmethod
    def finish(self, *, has_verdict: bool) -> None:
        """Free what the probes used. Without a verdict, a resume may follow."""
