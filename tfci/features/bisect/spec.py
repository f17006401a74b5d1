"""What a bisection looks for, and how it searches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tfci.execution.repeats import EVERY_RUN_COUNTS, KEEP_GOING
from tfci.features.bisect.search.model import DEFAULT_CONFIDENCE
from tfci.masking import UNMASKED
from tfci.request import Request, RunOptions, ShellCommand, StepTargets, Subset, step_id

Symptom = Literal["test", "build"]
# The metrics that are no pattern.
WHEEL_SIZE, SECONDS = "wheel-size", "seconds"

_SHELL_SYNTAX = str.maketrans(dict.fromkeys(";&|()<>'\"=", " "))


@dataclass(frozen=True)
class ProbeTargets:
    """Some targets of one of a job's test steps. The field names are keys of the journal."""

    labels: tuple[str, ...] = field(metadata=UNMASKED)
    step: int


@dataclass(frozen=True)
class PackageVersions:
    """A package as its index had it when a search began. The field names are keys of the journal."""

    name: str
    extras: tuple[str, ...]
    versions: tuple[str, ...]  # Oldest first, without the yanked ones.
    without_wheel: tuple[str, ...]  # Those of them that have none for this Python.
    index: str  # A hash of the addresses that pip asked.
    folder: str  # Where the command runs.

    def is_like(self, other: "PackageVersions") -> bool:
        """Return whether two were asked for in the same way. The index may have changed in between."""
        return (self.name, self.extras, self.folder) == (other.name, other.extras, other.folder)

    @property
    def with_wheel(self) -> list[str]:
        unusable = set(self.without_wheel)
        return [version for version in self.versions if version not in unusable]


@dataclass(frozen=True)
class Ends:
    """The commits or versions at the ends. With no good one, the search steps back from the bad one."""

    good: str
    bad: str
    branch: str = ""  # The older end that was named, if it is on another branch. The merge base stands in.


@dataclass(frozen=True)
class BisectSpec:
    """All that decides whether a commit is good or bad."""

    good: str
    bad: str
    request: Request
    symptom: Symptom
    match: str
    profiles: tuple[str, ...]
    overrides: tuple[str, ...]
    targets: ProbeTargets | None = None  # Those of --failed. Otherwise the bad end shows which tests fail.
    is_fix: bool = False
    overlay: tuple[str, ...] = ()  # The paths of --with.
    steps_back: bool = False  # `good` is empty, or only the first commit to try.
    branch: str = ""  # As in Ends.
    notes: tuple[str, ...] = ()
    load_error: str = ""  # Of the run of --failed, as in Probe.
    metric: str = ""  # As --metric takes it.
    package: PackageVersions | None = None  # Its versions then stand in for commits.

    @property
    def command(self) -> str:
        """The text of --command, if it was given."""
        return self.request.job.text if isinstance(self.request.job, ShellCommand) else ""

    def paths_in_command(self) -> list[Path]:
        """Return the words of the command that could be paths inside the folder that it runs in."""
        paths = dict.fromkeys(map(Path, self.command.translate(_SHELL_SYNTAX).split()))
        return [path for path in paths if not path.is_absolute() and ".." not in path.parts]

    def is_given_end(self, commit: str) -> bool:
        """Return whether a commit is an end that the search cannot do without."""
        return commit == self.bad or (commit == self.good and not self.steps_back)

    def request_for(self, targets: ProbeTargets | None) -> Request:
        """Return the request for the whole job, or for the step that has some targets."""
        if targets is None:
            return self.request
        labels = (
            StepTargets(others=targets.labels) if self.symptom == "build" else StepTargets(targets.labels)
        )
        return replace(self.request, subset=Subset.of_one_step(step_id("main", targets.step + 1), labels))

    def run_options(self) -> RunOptions:
        goes_on = (self.symptom == "test" and not self.metric) or self.targets is not None
        return RunOptions(
            is_probe=True, extra_bazel_flags=(*EVERY_RUN_COUNTS, *(KEEP_GOING if goes_on else ()))
        )


@dataclass(frozen=True)
class Into:
    """A dependency to go into, if a culprit bumps it. The field names are keys of the journal."""

    name: str
    clone: str = ""  # An absolute path or a URL. Without one, the pin tells.


@dataclass(frozen=True)
class SearchOptions:
    """How to search, which may change on a resume. The field names are keys of the journal."""

    flaky: bool = False
    confidence: float = DEFAULT_CONFIDENCE
    max_probes: int = 400
    single_runs: bool = False
    probe_timeout: float | None = None
    into: tuple[Into, ...] = ()

    def updated(
        self,
        *,
        flaky: bool | None,
        confidence: float | None,
        max_probes: int | None,
        probe_timeout: float | None,
        into: Sequence[Into],
    ) -> "SearchOptions":
        """Return these options with those that the user gave."""
        return SearchOptions(
            flaky=self.flaky if flaky is None else flaky,
            confidence=confidence or self.confidence,
            max_probes=max_probes or self.max_probes,
            single_runs=self.single_runs if flaky is None else not flaky,
            probe_timeout=probe_timeout or self.probe_timeout,
            into=tuple({one.name: one for one in (*self.into, *into)}.values()),
        )
