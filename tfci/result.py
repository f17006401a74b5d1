"""What happened in a run. The public field names are the keys of `result.json`, so they never change."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tfci.masking import UNMASKED
from tfci.plan import Where
from tfci.request import Mode

# Metadata for a field that the reports use, but that stays out of result.json.
PRIVATE = {"private": True}
Verdict = Literal["running", "passed", "failed", "error", "interrupted"]
StepStatus = Literal["skipped", "running", "passed", "failed", "stopped"]
TargetStatus = Literal["unbuilt", "failed", "timeout", "flaky", "skipped", "passed"]
FAILING: tuple[TargetStatus, ...] = ("unbuilt", "failed", "timeout")
TARGET_STATUSES: tuple[TargetStatus, ...] = (*FAILING, "flaky", "skipped", "passed")


@dataclass
class StepResult:
    """The outcome of one step."""

    name: str
    where: Where = field(metadata=UNMASKED)
    argv: list[str]
    status: StepStatus = field(default="skipped", metadata=UNMASKED)
    exit_code: int | None = None
    start: float = 0.0  # Seconds into the run.
    seconds: float = 0.0
    links: list[str] = field(default_factory=list)
    log_tail: str = field(default="", metadata=PRIVATE)
    bazel_verb: str = field(default="", metadata=PRIVATE | UNMASKED)
    # Once `bazel run` has built its program, the exit code is the program's.
    code_is_bazels: bool = field(default=False, metadata=PRIVATE)


@dataclass
class Target:
    """The outcome of a test, or of another target that did not build."""

    label: str = field(metadata=UNMASKED)
    status: TargetStatus = field(metadata=UNMASKED)
    cached: bool = False
    seconds: float = 0.0
    log: str | None = field(default=None, metadata=UNMASKED)
    log_tail: str = field(default="", metadata=PRIVATE)
    failed_logs: list[str] = field(default_factory=list, metadata=PRIVATE)  # Of its shards and attempts.
    xml: list[str] = field(default_factory=list, metadata=PRIVATE | UNMASKED)
    repeat: str = field(default="", metadata=PRIVATE)


@dataclass
class CacheStats:
    """How many of Bazel's actions were executed, and how many each cache served."""

    executed: int = 0
    local_hits: int = 0
    disk_hits: int = 0
    remote_hits: int = 0

    @property
    def hits(self) -> int:
        return self.local_hits + self.disk_hits + self.remote_hits

    def add(self, other: "CacheStats") -> None:
        """Add the counts of another Bazel call."""
        self.executed += other.executed
        self.local_hits += other.local_hits
        self.disk_hits += other.disk_hits
        self.remote_hits += other.remote_hits


@dataclass
class Artifact:
    """A file that the run produced, with its size limit if one applies."""

    path: str = field(metadata=UNMASKED)
    size: int
    sha256: str
    limit: int | None = None


@dataclass
class Image:
    """The image that the run used. Only one from a registry has a digest."""

    name: str
    id: str
    digest: str | None


@dataclass
class Result:
    """The outcome of a run, which every report reads."""

    job: str = field(metadata=UNMASKED)
    arguments: list[str]
    only: list[str] = field(metadata=UNMASKED)
    commit: str | None
    profiles: list[str] = field(metadata=UNMASKED)
    overrides: list[str]
    settings: dict[str, str]
    started: str
    repeat: str
    steps: list[StepResult]
    verdict: Verdict = field(default="running", metadata=UNMASKED)
    exit_code: int | None = None
    message: str = ""
    seconds: float = 0.0
    image: Image | None = None
    tests: list[Target] = field(default_factory=list)
    build_failures: list[Target] = field(default_factory=list)
    rerun_targets: list[str] = field(default_factory=list, metadata=UNMASKED)
    rerun_mode: Mode = field(default="test", metadata=UNMASKED)
    rerun_step: int = 0
    cache: CacheStats = field(default_factory=CacheStats)
    artifacts: list[Artifact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Target]:
        """The targets that did not build, then the tests that failed."""
        return [*self.build_failures, *(test for test in self.tests if test.status in FAILING)]

    @property
    def flaky_tests(self) -> list[Target]:
        return [test for test in self.tests if test.status == "flaky"]

    @property
    def failed_step(self) -> StepResult | None:
        """The step that ended the run, unless the run passed."""
        ran = [step for step in self.steps if step.status != "skipped"]
        if ran and ran[-1].status != "passed" and self.verdict != "passed":
            return ran[-1]
        return None

    @property
    def counts(self) -> dict[TargetStatus, int]:
        """The number of tests with each status, worst first."""
        counted = Counter(test.status for test in self.tests)
        return {status: counted[status] for status in TARGET_STATUSES if counted[status]}
