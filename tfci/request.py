"""What the user asked to run, and the options with which tfci's own commands run it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tfci.inputs import Inputs
from tfci.masking import UNMASKED

Mode = Literal["test", "build", "run", "coverage"]
MODES: tuple[Mode, ...] = ("test", "build", "run", "coverage")


@dataclass(frozen=True)
class NamedJob:
    """A built-in job, or one from tfci.toml."""

    name: str


@dataclass(frozen=True)
class Script:
    """A script that runs as a job. Its name is its path, from the checkout's root if it is inside."""

    name: str


@dataclass(frozen=True)
class ShellCommand:
    """Text for `sh -c`, from `bisect --command`."""

    text: str
    name = "--command"


@dataclass(frozen=True)
class Program:
    """One program to run where jobs run, without the set-up steps of a job."""

    name: str


Job = NamedJob | Script | ShellCommand | Program
ANY = NamedJob("any")


@dataclass(frozen=True)
class Narrowing:
    """The targets that replace a job's own. There is at least one."""

    targets: tuple[str, ...]


@dataclass(frozen=True)
class Rerun:
    """How a request repeats an earlier run. It never publishes."""

    step: int | None = None  # The first test step to run, and the only one that is narrowed. None for all.
    build_only: bool = False  # None of its targets is a test.
    is_exhaustive: bool = False  # It has all that the job's earlier runs left open.
    counts_builds: bool = False  # `step` is among the job's builds, not its tests.
    stops_after_step: bool = False
    inputs: Inputs | None = None  # Those of the failures that it repeats. Under others it cannot pass.


@dataclass(frozen=True)
class StepTargets:
    """The affected targets of one of a job's steps. There may be none."""

    position: int  # Among the job's own steps.
    tests: tuple[str, ...]
    others: tuple[str, ...]


@dataclass(frozen=True)
class AffectedSince:
    """A request for only what a change affects. It never publishes."""

    base: str  # The revision that was asked for, if any, and once the selection is made, its merge base.
    reason: str = ""  # Empty until the selection is made.
    steps: tuple[StepTargets, ...] = ()  # Any other step runs whole.
    left_out: int = 0  # The number of tests.
    seconds: float = 0.0  # What the selection took.


@dataclass(frozen=True)
class Request:
    """The job that the user asked for, apart from its settings."""

    job: Job
    arguments: tuple[str, ...] = ()
    mode: Mode = "test"
    narrowing: Narrowing | None = None
    version: str = ""
    via_any: bool = False  # `any` chose this job, through TF_ANY_SCRIPT.
    rerun: Rerun | None = None
    preview: bool = False  # An upload only shows what it would change.
    affected: AffectedSince | None = None

    @property
    def narrowed_mode(self) -> Mode:
        """The mode of the step that is narrowed."""
        return "build" if self.rerun and self.rerun.build_only else self.mode

    @property
    def words(self) -> tuple[str, ...]:
        """The free text that the user gave, which may hold secrets."""
        if isinstance(self.job, ShellCommand):
            return (self.job.text, *self.arguments)
        return self.arguments


@dataclass(frozen=True)
class TerminalSpec:
    """The terminal that shows a run."""

    columns: int
    has_colour: bool


@dataclass(frozen=True)
class MatrixSpec:
    """A matrix, as each of its cells records it. The field names are stored keys."""

    started_ns: int
    # Each cell's combination, with the whole profile list that it gives.
    cells: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = field(metadata=UNMASKED)
    overrides: tuple[str, ...]


@dataclass(frozen=True)
class RunOptions:
    """How a bisection, a matrix or another caller wants a request to be run."""

    is_probe: bool = False
    extra_bazel_flags: tuple[str, ...] = ()  # They follow all others, and so win.
    stop_background_work: bool = False  # At the end, stop what the commands left running.
    keep_image: bool = False  # Pull or build the image only if it is missing.
    mounts: tuple[Path, ...] = ()  # Further folders that the container must see.
    terminal: TerminalSpec | None = None
    matrix: MatrixSpec | None = None  # The matrix that the run is a cell of.
    staging_cells: tuple[tuple[str, ...], ...] = ()  # The profiles of each of its cells that stages files.


DEFAULT_OPTIONS = RunOptions()
