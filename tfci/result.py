"""What happened in a run. `result.json` is this, field for field, apart from those marked private."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tfci.plan import Where

FORMAT = 1
PRIVATE = {"private": True}
Verdict = Literal["running", "passed", "failed", "error", "interrupted"]
StepStatus = Literal["skipped", "running", "passed", "failed", "stopped"]
TargetStatus = Literal["unbuilt", "failed", "timeout", "flaky", "skipped", "passed"]
FAILING: tuple[TargetStatus, ...] = ("unbuilt", "failed", "timeout")
TARGET_STATUSES: tuple[TargetStatus, ...] = (*FAILING, "flaky", "skipped", "passed")


@dataclass
class StepResult:
    name: str
    where: Where
    argv: list[str]
    status: StepStatus = "skipped"
    exit_code: int | None = None
    start: float = 0.0  # seconds into the run
    seconds: float = 0.0
    links: list[str] = field(default_factory=list)
    log_end: str = field(default="", metadata=PRIVATE)
    bazel_verb: str = field(default="", metadata=PRIVATE)
    code_is_bazels: bool = field(default=False, metadata=PRIVATE)  # not so once `bazel run` has built


@dataclass
class Target:
    """A test, or another target that did not build."""

    label: str
    status: TargetStatus
    cached: bool = False
    seconds: float = 0.0
    log: str | None = None
    log_end: str = field(default="", metadata=PRIVATE)
    failed_logs: list[str] = field(default_factory=list, metadata=PRIVATE)  # of its shards and attempts
    xml: list[str] = field(default_factory=list, metadata=PRIVATE)
    repeat: str = field(default="", metadata=PRIVATE)


@dataclass
class Cache:
    """Where Bazel's actions came from."""

    executed: int = 0
    local_hits: int = 0
    disk_hits: int = 0
    remote_hits: int = 0

    @property
    def hits(self) -> int:
        return self.local_hits + self.disk_hits + self.remote_hits


@dataclass
class Artifact:
    path: str
    size: int
    sha256: str
    limit: int | None = None


@dataclass
class Image:
    name: str
    id: str
    digest: str | None


@dataclass
class Result:
    job: str
    arguments: list[str]
    only: list[str]
    commit: str | None
    profiles: list[str]
    overrides: list[str]
    settings: dict[str, str]
    started: str
    repeat: str
    steps: list[StepResult]
    verdict: Verdict = "running"
    exit_code: int | None = None
    message: str = ""
    seconds: float = 0.0
    image: Image | None = None
    tests: list[Target] = field(default_factory=list)
    build_failures: list[Target] = field(default_factory=list)
    rerun_targets: list[str] = field(default_factory=list)
    rerun_mode: str = "test"
    rerun_step: int = 0
    cache: Cache = field(default_factory=Cache)
    artifacts: list[Artifact] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Target]:
        return [*self.build_failures, *(test for test in self.tests if test.status in FAILING)]

    @property
    def failed_step(self) -> StepResult | None:
        """The step that ended the run."""
        ran = [step for step in self.steps if step.status != "skipped"]
        return ran[-1] if ran and ran[-1].status != "passed" and self.verdict != "passed" else None

    @property
    def counts(self) -> dict[TargetStatus, int]:
        counted = Counter(test.status for test in self.tests)
        return {status: counted[status] for status in TARGET_STATUSES if counted[status]}
