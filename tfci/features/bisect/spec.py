"""What a bisection looks for, and its form in the journal."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

from tfci.bazel import arguments
from tfci.execution.uncached_runs import EVERY_RUN_COUNTS, KEEP_GOING
from tfci.features.bisect.result import Sample
from tfci.features.bisect.search import DEFAULT_CONFIDENCE
from tfci.masking import UNMASKED
from tfci.request import (
    Mode,
    NamedJob,
    Request,
    RunOptions,
    Script,
    ShellCommand,
    StepTargets,
    Subset,
    step_id,
)

Symptom = Literal["test", "build"]
# What a journal has in place of a job's name.
_STORED_SCRIPT, _STORED_COMMAND = "--script", "--command"
_REQUEST_KEYS = ("job", "script", "arguments", "mode", "image")


@dataclass(frozen=True)
class Targets:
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
class BisectSpec:
    """All that decides whether a commit is good or bad."""

    good: str
    bad: str
    request: Request
    symptom: Symptom
    match: str
    profiles: tuple[str, ...]
    overrides: tuple[str, ...]
    targets: Targets | None = None  # Those of --failed. Otherwise the bad end shows which tests fail.
    is_fix: bool = False
    overlay: tuple[str, ...] = ()  # The paths of --with.
    steps_back: bool = False  # `good` is empty, or only the first commit to try.
    branch: str = ""  # As in Ends.
    notes: tuple[str, ...] = ()
    load_error: str = ""  # Of the run of --failed, as in Probe.
    metric: str = ""  # As --metric takes it.
    package: PackageVersions | None = None  # Its versions then stand in for commits.

    def is_given_end(self, commit: str) -> bool:
        """Return whether a commit is an end that the search cannot do without."""
        return commit == self.bad or (commit == self.good and not self.steps_back)

    def request_for(self, targets: Targets | None) -> Request:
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

    def sample_of_absent(self, label: str, *, is_missing: bool, runs: int) -> Sample:
        """Judge a target that a run did not report. A job passes without it, unless it was named."""
        if is_missing and label in arguments.split(self.request.arguments)[1]:
            return Sample("skip", f"it has no {label}; --with adds files to every probe")
        return Sample("good", runs=runs, is_missing=is_missing)


@dataclass(frozen=True)
class StoredSpec:
    """A BisectSpec as the journal holds it. The field names are its keys."""

    good: str
    bad: str
    job: str = field(metadata=UNMASKED)
    script: str
    arguments: tuple[str, ...]
    mode: Mode = field(metadata=UNMASKED)
    symptom: Symptom = field(metadata=UNMASKED)
    match: str
    profiles: tuple[str, ...] = field(metadata=UNMASKED)
    overrides: tuple[str, ...]
    targets: Targets | None = None
    is_fix: bool = False
    overlay: tuple[str, ...] = field(default=(), metadata=UNMASKED)
    steps_back: bool = False
    branch: str = ""
    notes: tuple[str, ...] = field(default=(), metadata=UNMASKED)
    load_error: str = ""
    metric: str = ""
    package: PackageVersions | None = field(default=None, metadata=UNMASKED)
    image: str = ""

    @classmethod
    def of(cls, spec: BisectSpec) -> Self:
        request = spec.request
        job, script = request.job.name, ""
        if isinstance(request.job, Script):
            job, script = _STORED_SCRIPT, request.job.name
        elif isinstance(request.job, ShellCommand):
            job = _STORED_COMMAND
        shared = {name: value for name, value in vars(spec).items() if name != "request"}
        return cls(
            job=job, script=script, arguments=request.words, mode=request.mode, image=request.image, **shared
        )

    def load(self) -> BisectSpec:
        if self.job == _STORED_SCRIPT:
            request = Request(Script(self.script), self.arguments, self.mode)
        elif self.job == _STORED_COMMAND:
            request = Request(ShellCommand(" ".join(self.arguments)))
        else:
            request = Request(NamedJob(self.job), self.arguments, self.mode)
        shared = {name: value for name, value in vars(self).items() if name not in _REQUEST_KEYS}
        return BisectSpec(request=replace(request, image=self.image), **shared)


@dataclass(frozen=True)
class SearchOptions:
    """How to search, which may change on a resume. The field names are keys of the journal."""

    flaky: bool = False
    confidence: float = DEFAULT_CONFIDENCE
    max_probes: int = 400
    single_runs: bool = False
    probe_timeout: float | None = None

    def updated(
        self,
        *,
        flaky: bool | None,
        confidence: float | None,
        max_probes: int | None,
        probe_timeout: float | None,
    ) -> "SearchOptions":
        """Return these options with those that the user gave."""
        return SearchOptions(
            flaky=self.flaky if flaky is None else flaky,
            confidence=confidence or self.confidence,
            max_probes=max_probes or self.max_probes,
            single_runs=self.single_runs if flaky is None else not flaky,
            probe_timeout=probe_timeout or self.probe_timeout,
        )
