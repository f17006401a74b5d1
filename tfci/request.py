"""What the user asked to run, and the options with which tfci's own commands run it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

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


# A job's main steps are its calls of Bazel that test, or that build if none tests. Only they take --only.
StepKind = Literal["main", "build", "other", "optional", "setup"]


def step_id(kind: StepKind, number: int) -> str:
    """Return a step's ID, such as `main-1`. It is the same in every part of the job, and in every mode."""
    return f"{kind}-{number}"


FIRST_MAIN_STEP = step_id("main", 1)


def kind_of(step: str) -> str:
    return step.partition("-")[0]


def number_of(step: str) -> int:
    return int(step.partition("-")[2])


@dataclass(frozen=True)
class StepTargets:
    """All, some or none of a step's targets. The field names are stored keys."""

    tests: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # These are only built.
    is_all: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.tests, *self.others)

    def __bool__(self) -> bool:
        return bool(self.is_all or self.tests or self.others)

    def __or__(self, other: "StepTargets") -> "StepTargets":
        if self.is_all or other.is_all:
            return ALL_TARGETS
        tests = dict.fromkeys([*self.tests, *other.tests])
        others = dict.fromkeys(label for label in (*self.others, *other.others) if label not in tests)
        return StepTargets(tuple(tests), tuple(others))

    def without_tests(self, labels: Collection[str]) -> "StepTargets":
        return replace(self, tests=tuple(label for label in self.tests if label not in labels))


ALL_TARGETS, NO_TARGETS = StepTargets(is_all=True), StepTargets()


MOST_SHARDS = 256  # The most jobs that a matrix of GitHub's may have.


@dataclass(frozen=True)
class Shard:
    """One of the parts into which a job is split, counted from 1. The field names are stored keys."""

    index: int
    count: int

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MOST_SHARDS:
            raise ValueError(f"a job can have from 1 to {MOST_SHARDS} shards")
        if not 1 <= self.index <= self.count:
            raise ValueError(f"shards are counted from 1 to {self.count}")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Subset:
    """A part of a job: the targets of some of its steps, by ID. Any other step runs whole."""

    steps: Mapping[str, StepTargets] = field(default_factory=dict)
    only: tuple[str, ...] = ()  # The targets of --only, which are for every main step.
    skips_earlier: bool = False  # The test steps before the first of `steps` are left out.
    skips_later: bool = False  # After the last of `steps`, only the steps that clean up are run.
    shard: Shard | None = None  # Its targets are chosen as the run reaches each step.

    @classmethod
    def of_one_step(cls, step: str, targets: StepTargets) -> "Subset":
        """Return the part that has some targets of one step, and the steps that prepare for it."""
        return cls({step: targets}, skips_earlier=True, skips_later=True)

    def __bool__(self) -> bool:
        """Whether it may be less than the whole job."""
        return bool(self.steps or self.only or self.shard)

    def targets_of(self, step: str) -> StepTargets:
        if self.only and kind_of(step) == "main":
            return StepTargets(self.only)
        return self.steps.get(step, ALL_TARGETS)

    @property
    def labels(self) -> tuple[str, ...]:
        """The targets that take the place of the job's own, in any step."""
        named = (label for targets in self.steps.values() for label in targets.labels)
        return self.only or tuple(dict.fromkeys(named))


WHOLE_JOB = Subset()


@dataclass(frozen=True)
class Inputs:
    """A pass says something of a failure only if both runs had the same of these.

    A run may end before it learns its image or Bazel's version. A text that is not known is empty, and
    variables that are not known are None.
    """

    fingerprint: str  # Of the settings, the steps and Bazel's flags.
    variables: Mapping[str, str] | None  # As `jobs/inherited.py` gives them, with `jobs/outside_folders.py`.
    mentioned_variables: Mapping[str, str] | None
    image: str = ""
    bazel_version: str = ""

    def changes_since(self, earlier: "Inputs") -> list[str]:
        """Return a sentence for each way in which these are known to differ from an earlier run's."""
        changes = _variable_changes(earlier.variables, self.variables)
        changes += _variable_changes(earlier.mentioned_variables, self.mentioned_variables)
        if earlier.fingerprint and self.fingerprint != earlier.fingerprint:
            changes.append("Bazel's rc files have changed since that run, and give it other flags.")
        if self.image and earlier.image and self.image != earlier.image:
            changes.append("The image has changed since that run.")
        if self.bazel_version and earlier.bazel_version and self.bazel_version != earlier.bazel_version:
            changes.append(f"Bazel was {earlier.bazel_version} in that run, and is now {self.bazel_version}.")
        return list(dict.fromkeys(changes))


def names_folder(key: str) -> bool:
    """Return whether a key of `Inputs.variables` is a flag, which stands for its outside folder."""
    return key.startswith("--")


def _variable_changes(before: Mapping[str, str] | None, now: Mapping[str, str] | None) -> list[str]:
    if before is None or now is None:
        return []
    changes = []
    for name in sorted(before.keys() | now.keys()):
        if names_folder(name):
            if before.get(name) != now.get(name):
                changes.append(f"The folder of {name} has changed since that run.")
        elif name not in now:
            changes.append(f"The variable {name} was set in that run, and is not now.")
        elif name not in before:
            changes.append(f"The variable {name} is set now, and was not in that run.")
        elif before[name] != now[name]:
            changes.append(f"The variable {name} had another value in that run.")
    return changes


@dataclass(frozen=True)
class Rerun:
    """How a request repeats earlier runs. It never publishes."""

    inputs: tuple[Inputs, ...] = ()  # Those of the failures that it repeats. Under others it cannot pass.
    is_exhaustive: bool = False  # It has all that the earlier runs of its invocation left open.
    obstacle: str = ""  # Why it cannot pass even if its tests do.


@dataclass(frozen=True)
class AffectedSince:
    """A request for only what a change affects. It never publishes."""

    base: str  # The revision that was asked for, if any, and once the selection is made, its merge base.
    reason: str = ""  # Empty until the selection is made.
    subset: Subset = WHOLE_JOB
    left_out: int = 0  # The number of tests.
    seconds: float = 0.0  # What the selection took.
    unseen: str = ""  # A hash of the part of the change that Bazel's cache keys leave out, if there is one.


@dataclass(frozen=True)
class Request:
    """The job that the user asked for, apart from its settings."""

    job: Job
    arguments: tuple[str, ...] = ()
    mode: Mode = "test"
    subset: Subset = WHOLE_JOB
    version: str = ""
    via_any: bool = False  # `any` chose this job, through TF_ANY_SCRIPT.
    rerun: Rerun | None = None
    preview: bool = False  # An upload only shows what it would change.
    affected: AffectedSince | None = None
    image: str = ""  # NAME@DIGEST. If the settings name that image, this very one is used.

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
    by_products: tuple[str, ...] = ()  # Untracked files that the job wrote, which are no change.
    terminal: TerminalSpec | None = None
    matrix: MatrixSpec | None = None  # The matrix that the run is a cell of.
    staging_cells: tuple[tuple[str, ...], ...] = ()  # The profiles of each of its cells that stages files.


DEFAULT_OPTIONS = RunOptions()
