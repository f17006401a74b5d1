"""What the steps of one run share."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tfci.bazel.build_events import Build
from tfci.errors import UsageError
from tfci.events import Events
from tfci.execution.containers.engine import Engine
from tfci.execution.kept_files import KeptFiles
from tfci.executor import BoundExecutor, Executor
from tfci.plan import Action, Command, Where
from tfci.profiles.specs import VersionField
from tfci.record import RunRecord, Tree
from tfci.release import versions
from tfci.release.versions import ProjectVersion
from tfci.result import CacheStats, NearTimeout, Result, StepResult
from tfci.runs.owned_files import OwnedFiles
from tfci.system.files import changed_ns
from tfci.util import log
from tfci.workspace.checkout import Checkout
from tfci.workspace.undo import UndoLog

if TYPE_CHECKING:
    from tfci.release.release import Release, UploadChange


@dataclass(frozen=True)
class Bump:
    """The nightly that a run made of the checkout."""

    version: ProjectVersion
    date: str
    fields: Sequence[VersionField]


@dataclass
class ReleaseState:
    """The wheels that a run has collected, or the release that it is uploading."""

    bump: Bump | None = None
    wheels: list[Path] = field(default_factory=list)
    latest_wheels: list[Path] = field(default_factory=list)  # Those of the latest build.
    # The files that differed from the commit at the start, by more than a nightly's bump.
    uncommitted: list[str] | None = None
    hidden_edits: set[str] = field(default_factory=set)  # Those that git's status did not show then.
    has_source_changes: bool = False
    matrix: Sequence[tuple[str, ...]] = ()  # The profiles of each cell of its matrix that stages files.
    staged_to: set[str] = field(default_factory=set)
    staged: "Release | None" = None
    changes: "dict[Action, UploadChange]" = field(default_factory=dict)  # By the action that makes each.

    def require_latest_wheels(self) -> list[Path]:
        """Return the wheels of the latest build, or raise if there are none."""
        if not self.latest_wheels:
            raise UsageError(
                "This run has collected no wheel.", "Put the action collect-wheels before this step."
            )
        return self.latest_wheels


class Environment:
    """Adds the current version and the captured output of earlier steps to a plan's variables."""

    def __init__(
        self, planned: Mapping[Where, Mapping[str, str]], root: Path, version_fields: Sequence[VersionField]
    ) -> None:
        self._planned = planned
        self._root = root
        self.version_fields = version_fields
        self._captured: dict[str, str] = {}

    def variables(self, where: Where, *, with_version: bool = True) -> dict[str, str]:
        """Return the variables to add to a command's environment."""
        variables = dict(self._planned[where])
        if with_version and self.version_fields:
            with contextlib.suppress(UsageError):  # Only a step that changes the version depends on it.
                variables |= versions.variables(self._root, self.version_fields)
        return {name: self.fill(value) for name, value in variables.items()}

    @property
    def has_captures(self) -> bool:
        return bool(self._captured)

    def capture(self, name: str, value: str) -> None:
        """Make `{{name}}` stand for a value in later commands."""
        self._captured[name] = value
        # It may be a token, and only the debug log shows commands with their placeholders filled.
        log.masker.add([value])

    def fill(self, text: str) -> str:
        """Replace each `{{NAME}}` that a step has captured."""
        return re.sub(r"\{\{(\w+)\}\}", lambda match: self._captured.get(match[1], match[0]), text)


@dataclass(frozen=True)
class Repeats:
    """A Bazel step, and what to call after each of its calls, given the result so far."""

    step: Command
    next_call: Callable[[Result], Command | None]
    execution_log: Path  # Where such a call may write one.


@dataclass(frozen=True)
class BazelTimes:
    """What one call of Bazel has left for the run's timing."""

    step: StepResult
    trace: Path | None  # In the scratch folder.
    seconds: float | None
    analysis_seconds: float | None
    cache: CacheStats
    near_timeout: Sequence[NearTimeout]


@dataclass
class RunContext:
    """The state of a run in progress. It holds no settings, so an action can read only its own inputs."""

    checkout: Checkout
    events: Events
    result: Result
    record: RunRecord
    environment: Environment
    executors: dict[Where, Executor]  # The step that starts the container adds its executor.
    engine_name: str  # The value of docker.engine.
    engine_timeout: float
    output_files: OwnedFiles
    kept_files: KeptFiles
    read_tree: Callable[[], Tree]
    for_present_tools: Callable[[Where, Sequence[str], Mapping[str, str]], list[str]]  # See launching.py.
    started_ns: int = 0  # By the file system's clock.
    repeats: Repeats | None = None
    last_build: Build | None = None
    has_new_server: bool = False  # Bazel's server has started in this run, before its first build.
    began_cold: bool = False  # Its first build had nothing to go on but the caches.
    action_logs: dict[str, Path] = field(default_factory=dict)  # The folder of each that it kept, by name.
    refuses_execution_log: bool = False  # Bazel is too old for tfci's flag, or an image's rc file has one.
    has_recalled_lessons: bool = False  # The record has what earlier runs learnt about memory.
    artifacts: dict[Path, int | None] = field(default_factory=dict)  # With their size limits.
    release: ReleaseState = field(default_factory=ReleaseState)
    bazel_times: list[BazelTimes] = field(default_factory=list)

    @property
    def root(self) -> Path:
        return self.checkout.root

    @cached_property
    def undo_log(self) -> UndoLog:
        """The changes to the checkout that are undone when the run ends."""
        return UndoLog.pending(self.checkout)

    @cached_property
    def engine(self) -> Engine:
        """The container engine, connected on first use."""
        return Engine(self.engine_name, self.engine_timeout)

    def job_commands(self) -> BoundExecutor:
        """Return a way for an action to run commands of its own where the job's commands run."""
        where: Where = "container" if "container" in self.executors else "host"
        return BoundExecutor(self.executors[where], self.environment.variables(where), self.events.output)

    def new_folder(self, name: str) -> Path:
        """Make an empty folder that lasts until the run ends."""
        folder = self.checkout.scratch / f"{name}-{os.urandom(4).hex()}"
        folder.mkdir(parents=True)
        return folder

    def is_cold(self, build: Build) -> bool:
        """Return whether a build that is not yet recorded had nothing to go on but the caches."""
        is_first = build.is_servers_first or (self.has_new_server and self.last_build is None)
        return is_first and not build.cache.local_hits

    def is_new(self, path: Path) -> bool:
        """Return whether a file was written during this run."""
        return path.is_file() and changed_ns(path) >= self.started_ns
