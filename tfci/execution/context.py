"""What the steps of one run share."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tfci.bazel.build_events import Build
from tfci.events import Events
from tfci.execution.containers.engine import Engine
from tfci.execution.environment import Environment
from tfci.execution.kept_files import KeptFiles
from tfci.execution.release_state import ReleaseState
from tfci.executor import BoundExecutor, Executor
from tfci.owned_files import OwnedFiles
from tfci.plan import Command, Where
from tfci.result import Result
from tfci.tree import Tree
from tfci.workspace.checkout import Checkout
from tfci.workspace.undo import UndoLog


@dataclass(frozen=True)
class Repeats:
    """A Bazel step, and what to call after each of its calls, given the result so far."""

    step: Command
    next_call: Callable[[Result], Command | None]
    execution_log: Path  # Where such a call may write one.


@dataclass
class RunContext:
    """The state of a run in progress. It holds no settings, so an action can read only its own inputs."""

    checkout: Checkout
    events: Events
    result: Result
    environment: Environment
    executors: dict[Where, Executor]  # The step that starts the container adds its executor.
    engine_name: str  # The value of docker.engine.
    engine_timeout: float
    output_files: OwnedFiles
    kept_files: KeptFiles
    read_tree: Callable[[], Tree]
    started_ns: int = 0  # By the file system's clock.
    repeats: Repeats | None = None
    last_build: Build | None = None
    artifacts: dict[Path, int | None] = field(default_factory=dict)  # With their size limits.
    release: ReleaseState = field(default_factory=ReleaseState)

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

    def is_new(self, path: Path) -> bool:
        """Return whether a file was written during this run."""
        return path.is_file() and path.stat().st_ctime_ns >= self.started_ns
