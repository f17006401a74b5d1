"""What happened in a run. The public field names are the keys of `result.json`, so they never change."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tfci.masking import UNMASKED
from tfci.plan import Where
from tfci.record import FAILING, TARGET_STATUSES, RunRecord, StepStatus, TargetStatus, TestRuns
from tfci.request import Mode, Shard

# Metadata for a field that the reports use, but that stays out of result.json.
PRIVATE = {"private": True}
Verdict = Literal["running", "passed", "failed", "error", "interrupted"]
TriageVerdict = Literal["new", "already-failing", "flaky", "unknown"]
EXCUSED: tuple[TriageVerdict, ...] = ("already-failing", "flaky")
MOST_FAILED_CASES = 1000
CauseKind = Literal[
    "source",
    "nondeterministic",
    "flag",
    "variable",
    "tool",
    "image",
    "bazel-version",
    "stamping",
    "configuration",
    "new",
    "evicted",
    "uncacheable",
    "failed",
    "unexplained",
]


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
    # A download of Bazel's has failed. It is transient if each may succeed on another try.
    failed_download: Literal["", "transient", "lasting"] = field(default="", metadata=PRIVATE | UNMASKED)
    split_seconds: float = field(default=0.0, metadata=PRIVATE)  # What it took a shard to find its part.


@dataclass(slots=True)
class Failure:
    """One failure of a test case, as its runner wrote it."""

    message: str
    text: str
    file: str = ""
    line: int | None = None
    type: str = ""  # Such as an exception's class.
    is_cut: bool = False  # It was too long to be kept whole.


@dataclass(slots=True)
class Case:
    """A test case of any outcome. Cases are read as a stream, and are not in result.json."""

    name: str
    classname: str
    seconds: float
    file: str = ""
    line: int | None = None
    skipped: str | None = None  # The reason, which may be empty.
    is_placeholder: bool = False  # It stands for a whole test that named no cases.
    failures: list[Failure] = field(default_factory=list)
    flaky_failures: tuple[Failure, ...] = ()  # Of the attempts before the one that passed.
    suite: str = ""  # The names of the suites around it.
    repetition: int = 0  # How many cases before it in its file have the same names. See `numbered`.

    @property
    def identity(self) -> tuple[str, str, str, int]:
        """What tells it from every other case of its file."""
        return self.full_name, self.suite, self.file, self.repetition

    @property
    def full_name(self) -> str:
        classname = self.classname.removeprefix("__main__.")
        return f"{classname}.{self.name}" if classname else self.name


@dataclass(slots=True)
class FailedCase:
    """A test case that failed, with the essence of its first failure."""

    name: str
    message: str
    file: str | None
    line: int | None


@dataclass(slots=True)
class Attempt:
    """One execution of a test: a shard of a run, which Bazel may have retried. Its paths are Bazel's own."""

    shard: int
    run: int
    passed: bool
    is_last: bool
    cached: bool = False
    log: str = ""
    xml: str = ""
    outputs: dict[str, str] = field(default_factory=dict)  # Its undeclared outputs, by name.
    status: str = ""  # In Bazel's words.
    is_remote: bool = False


@dataclass(slots=True)
class Target:
    """The outcome of a test, or of another target that did not build."""

    label: str = field(metadata=UNMASKED)
    status: TargetStatus = field(metadata=UNMASKED)
    cached: bool = False
    seconds: float = 0.0
    log: str | None = field(default=None, metadata=UNMASKED)
    error: str = ""  # The first real error, if one was recognised.
    failed_cases: list[FailedCase] = field(default_factory=list)
    failed_case_count: int = 0  # The list stops at MOST_FAILED_CASES.
    outputs: list[str] = field(default_factory=list, metadata=UNMASKED)
    killed: bool = False  # It, or all that it lacks, was killed for memory. So its code is untried.
    file: str = field(default="", metadata=PRIVATE)  # The error's place.
    line: int | None = field(default=None, metadata=PRIVATE)
    spread: str = field(default="", metadata=PRIVATE | UNMASKED)  # Such as "4 of 4 shards".
    needs: list[str] = field(default_factory=list, metadata=PRIVATE | UNMASKED)  # What kept it from building.
    log_tail: str = field(default="", metadata=PRIVATE)
    attempts: list[Attempt] = field(default_factory=list, metadata=PRIVATE | UNMASKED)
    cases: list[Case] = field(default_factory=list, metadata=PRIVATE)  # Those that no XML file holds.
    repeat: str = field(default="", metadata=PRIVATE)
    # Each way in which it failed, and how often that was seen. They are masked when they are found.
    symptoms: dict[str, int] = field(default_factory=dict, metadata=PRIVATE | UNMASKED)

    @property
    def runs(self) -> int:
        """How often it really ran. A cached result is no run, and nor is one that was killed."""
        if self.cached or self.killed or self.status in ("unbuilt", "skipped"):
            return 0
        return len({one.run for one in self.attempts if not one.cached}) if self.attempts else 1

    @property
    def failed_runs(self) -> int:
        """The runs in which a shard failed, even if a retry then passed."""
        if not self.attempts:
            return 0 if self.status == "passed" else self.runs
        return min(self.runs, len({one.run for one in self.attempts if not (one.passed or one.cached)}))

    def test_runs(self) -> TestRuns:
        """Return what its runs showed."""
        runs = self.runs
        seconds = round(self.seconds / (runs or 1), 3)
        if self.symptoms:
            return TestRuns(self.status, runs, self.failed_runs, Counter(self.symptoms), seconds)
        return TestRuns(self.status, runs, self.failed_runs, seconds=seconds)


def worst_by_label(targets: Iterable[Target]) -> dict[str, Target]:
    """Return the worst outcome of each label, which several steps or cells may have run."""
    best_first = sorted(targets, key=lambda target: -TARGET_STATUSES.index(target.status))
    return {target.label: target for target in best_first}


@dataclass
class CacheStats:
    """How many of Bazel's actions were executed, and how many each cache served."""

    executed: int = 0
    local_hits: int = 0
    disk_hits: int = 0
    remote_hits: int = 0
    remote_runs: int = 0  # Of those that were executed.

    @property
    def hits(self) -> int:
        return self.local_hits + self.disk_hits + self.remote_hits

    def add(self, other: "CacheStats") -> None:
        """Add the counts of another Bazel call."""
        self.executed += other.executed
        self.local_hits += other.local_hits
        self.disk_hits += other.disk_hits
        self.remote_hits += other.remote_hits
        self.remote_runs += other.remote_runs


@dataclass
class Cause:
    """A root cause of some executed actions."""

    kind: CauseKind = field(metadata=UNMASKED)
    name: str  # The file, flag or variable.
    actions: int = 0
    seconds: float = 0.0  # The sum of those actions' times.
    detail: str = ""
    origin: str = ""  # The line of a profile or an rc file that is behind it, or the image.
    targets: list[str] = field(default_factory=list, metadata=UNMASKED)  # The costliest few.


@dataclass
class Rebuild:
    """Why a run's actions were executed. Each of them is counted under one cause."""

    causes: list[Cause]  # The costliest first.
    against: list[str] = field(metadata=UNMASKED)  # The IDs of the runs that it was compared with.


@dataclass
class Phase:
    """A part of a run's time that no other phase has."""

    name: str
    seconds: float
    step: str = ""  # The step that it is only a part of.


@dataclass
class ActionTime:
    """How long an action took, without its wait for a free core or worker."""

    label: str = field(metadata=UNMASKED)  # Empty if it has no target.
    action: str
    seconds: float


@dataclass
class NearTimeout:
    """The longest attempt of a test that came close to its timeout."""

    label: str = field(metadata=UNMASKED)
    seconds: float
    timeout: float
    shard: int | None = None
    timed_out: bool = False  # A retry then passed.


@dataclass
class Advice:
    """What would make one call of Bazel faster."""

    kind: str = field(metadata=UNMASKED)
    text: str
    step: str


@dataclass
class Timing:
    """Where a run's time went. Every field is public."""

    phases: list[Phase] = field(default_factory=list)
    critical_path: list[ActionTime] = field(default_factory=list)  # Its longest steps, in order.
    critical_path_seconds: float = 0.0  # Of all its steps.
    slowest_actions: list[ActionTime] = field(default_factory=list)
    near_timeout: list[NearTimeout] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    traces: list[str] = field(default_factory=list, metadata=UNMASKED)  # Their names in the output folder.

    @property
    def is_plausible(self) -> bool:
        """Whether each of its times can be shown. One that was read from a file may have any number."""
        times = [self.critical_path_seconds, *(phase.seconds for phase in self.phases)]
        times += (action.seconds for action in (*self.critical_path, *self.slowest_actions))
        times += (seconds for test in self.near_timeout for seconds in (test.seconds, test.timeout))
        return all(0 <= seconds < 1e10 for seconds in times)


@dataclass
class Chart:
    """What the page draws of one call of Bazel. Its columns begin where the launch ends."""

    step: str
    launch: float
    seconds: float  # After the launch.
    column: float  # The seconds of one.
    cores: int
    phases: list[str] = field(default_factory=list, metadata=UNMASKED)  # The main one of each column.
    running: list[float] = field(default_factory=list)  # The mean number of actions.
    cpu: list[float | None] = field(default_factory=list)  # The busy cores, where Bazel has measured them.
    path: list[tuple[float, ActionTime]] = field(default_factory=list)  # Each with its start.
    is_remote: bool = False  # Some actions ran on other machines.


@dataclass
class Kill:
    """Something that the kernel killed for lack of memory."""

    step: str
    label: str = field(metadata=UNMASKED)  # Empty for Bazel itself.
    action: str
    jobs: int  # How many could run at once.


@dataclass
class MemoryUse:
    """What a run did about too little memory."""

    limit: int  # In bytes, or 0 if it is not known.
    kills: list[Kill] = field(default_factory=list)
    retries: int = 0  # The calls of Bazel that kills have cost.
    jobs: int = 0  # The fewest that a call had.
    remembered: bool = False  # It began with what an earlier run had learnt.
    gave_up: bool = False  # Something that was killed never finished.

    @staticmethod
    def of_parts(parts: "Iterable[Result]") -> "MemoryUse | None":
        """Add up the runs of a matrix or a merge."""
        uses = [part.memory for part in parts if part.memory]
        if not uses:
            return None
        return MemoryUse(
            min(use.limit for use in uses),
            [kill for use in uses for kill in use.kills],
            sum(use.retries for use in uses),
            min(use.jobs for use in uses),
            any(use.remembered for use in uses),
            any(use.gave_up for use in uses),
        )


@dataclass
class SavedCache:
    """What `cache.dir` holds after a trim."""

    size: int
    worth_saving: bool  # It has gained enough since the command began.
    freed: int = field(default=0, metadata=PRIVATE)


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
    content: str | None = None  # A hash that survives an identical rebuild. Earlier releases left it out.

    @property
    def identity(self) -> str:
        """What is the same for two images exactly if they give a build the same tools."""
        return self.content or self.id


@dataclass
class AffectedSummary:
    """What `--affected` selected for a run."""

    base: str | None
    everything: bool
    reason: str
    left_out: int  # The number of tests.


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
    id: str = field(default="", metadata=UNMASKED)
    dirty: bool = False
    affected: AffectedSummary | None = None
    shard: Shard | None = None
    cache_dir: SavedCache | None = None
    rebuild: Rebuild | None = None
    memory: MemoryUse | None = None
    timing: Timing | None = None  # A matrix, a merge, a probe and a run of an earlier release have none.
    charts: list[Chart] = field(default_factory=list, metadata=PRIVATE)
    record: RunRecord | None = field(default=None, metadata=PRIVATE)  # A refusal and a matrix have none.
    # Targets that failed analysis in a test command. Bazel does not get as far as saying which are tests.
    unanalyzed: int = field(default=0, metadata=PRIVATE)

    @property
    def failures(self) -> list[Target]:
        """The targets that did not build, then the tests that failed."""
        return [*self.build_failures, *(test for test in self.tests if test.status in FAILING)]

    @property
    def is_whole_or_its_shard(self) -> bool:
        """Whether the run had its whole job, or all that a shard has of that."""
        if self.affected and not self.affected.everything:
            return False
        return self.record is not None and self.record.scope in ("whole", "shard")

    @property
    def lacked_memory(self) -> bool:
        """Whether some of its work is untried, because it was killed."""
        return bool(self.memory and self.memory.gave_up)

    @property
    def flaky_tests(self) -> list[Target]:
        return [test for test in self.tests if test.status == "flaky"]

    @property
    def failed_step(self) -> StepResult | None:
        """The first step that failed or was stopped, unless the run passed."""
        if self.verdict == "passed":
            return None
        return next((step for step in self.steps if step.status not in ("skipped", "passed")), None)

    @property
    def counts(self) -> dict[TargetStatus, int]:
        """The number of tests with each status, worst first."""
        counted = Counter(test.status for test in self.tests)
        return {status: counted[status] for status in TARGET_STATUSES if counted[status]}
