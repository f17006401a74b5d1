"""A run's record: what was asked, all that the outcome depended on, and what became of each step and test.

It is masked, and means the same on any machine. Its field names are the keys of `tfci-record.json`.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tfci.masking import UNMASKED
from tfci.request import ALL_TARGETS, NO_TARGETS, Inputs, MatrixSpec, Mode, Shard, StepTargets, kind_of
from tfci.util.files import digest

StepStatus = Literal["skipped", "running", "passed", "failed", "stopped"]
TargetStatus = Literal["unbuilt", "failed", "timeout", "flaky", "skipped", "passed"]
FAILING: tuple[TargetStatus, ...] = ("unbuilt", "failed", "timeout")
TARGET_STATUSES: tuple[TargetStatus, ...] = (*FAILING, "flaky", "skipped", "passed")
# A probe belongs to a bisection, and a trial to the run that was triaged. An import came in an output folder
# from elsewhere, and so is no evidence of anything.
RunKind = Literal["run", "import", "bisection", "probe", "trial"]
# A run has all of its job, all that a change affects, the rest that earlier runs left open, a shard of the
# first two, or some other part.
# A rerun under other inputs than its failures had is "unrelated": it neither opens nor closes any.
Scope = Literal["whole", "affected", "rest", "shard", "part", "unrelated"]
NOT_NARROWED: tuple[Scope, ...] = ("whole", "affected")
# After such a run, the earlier runs of its invocation have nothing more to say.
EXHAUSTIVE: tuple[Scope, ...] = (*NOT_NARROWED, "rest")
BAZEL_STEPS = ("main", "build")
# It stands for a failure that belongs to no step, such as one of the clean-up.
NO_STEP = "other-0"
_NO_SYMPTOMS: Counter[str] = Counter()


@dataclass(frozen=True)
class Tree:
    """A commit, and a digest of each file that differs from it. The field names are stored keys."""

    commit: str | None = None
    edited: dict[str, str] = field(default_factory=dict)
    untracked: dict[str, str] = field(default_factory=dict)

    @property
    def is_dirty(self) -> bool:
        return bool(self.edited or self.untracked)

    @property
    def id(self) -> str:
        """A name that two trees share only if they hold the same code. Outside git it is empty."""
        if not (self.commit and self.is_dirty):
            return self.commit or ""
        return digest(json.dumps([self.commit, self.edited, self.untracked], sort_keys=True).encode())

    def edits_since(self, earlier: "Tree") -> list[str]:
        """Return the tracked files that differ from an earlier state of the same commit."""
        return _differing(self.edited, earlier.edited)

    def untracked_changes_since(self, earlier: "Tree") -> list[str]:
        return _differing(self.untracked, earlier.untracked)


def _differing(one: dict[str, str], other: dict[str, str]) -> list[str]:
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))


@dataclass(frozen=True)
class Invocation:
    """A request with its profiles and overrides, but without its subset. A marker stands for the checkout."""

    job: str = field(metadata=UNMASKED)
    arguments: tuple[str, ...] = ()
    mode: Mode = field(default="test", metadata=UNMASKED)
    profiles: tuple[str, ...] = field(default=(), metadata=UNMASKED)
    overrides: tuple[str, ...] = ()
    affected_base: str | None = None  # Also in a rerun of a run with --affected. It may be empty.
    nightly_date: str = field(default="", metadata=UNMASKED)
    image: str = ""  # As in Request.


class TestRuns(NamedTuple):
    """What some runs of a test showed. A cached result is no run, and a target that is no test has none."""

    status: TargetStatus | Literal["absent"]  # It is absent where the job has no such target.
    runs: int = 0
    failed_runs: int = 0
    symptoms: Counter[str] = _NO_SYMPTOMS  # Each way in which it failed. Empty if they are not known.
    seconds: float = 0.0  # The mean of its runs.

    @property
    def is_built(self) -> bool:
        return self.status not in ("unbuilt", "skipped", "absent")

    @property
    def has_passed(self) -> bool:
        """Whether it passed at least once."""
        return self.status in ("passed", "flaky") or self.failed_runs < self.runs

    @property
    def always_fails(self) -> bool:
        return 0 < self.runs == self.failed_runs

    @property
    def is_mixed(self) -> bool:
        return 0 < self.failed_runs < self.runs

    @property
    def failures(self) -> int:
        """How often it failed, to run or to build."""
        return 1 if self.status == "unbuilt" else self.failed_runs

    def plus(self, more: "TestRuns") -> "TestRuns":
        """Add further runs of the same code. What has no runs does not add up, so the later stands."""
        if not (self.runs and more.runs):
            return more
        runs = self.runs + more.runs
        return TestRuns(
            self.status if self.failed_runs else more.status,
            runs,
            self.failed_runs + more.failed_runs,
            self.symptoms + more.symptoms,
            (self.seconds * self.runs + more.seconds * more.runs) / runs,
        )


NO_RESULT = TestRuns("skipped")


@dataclass
class StepRecord:
    """What a step was asked to run, and what of that failed."""

    id: str = field(metadata=UNMASKED)
    name: str
    verb: str = field(default="", metadata=UNMASKED)  # Of Bazel, as the job has it.
    asked: StepTargets = field(default=ALL_TARGETS, metadata=UNMASKED)
    status: StepStatus = field(default="skipped", metadata=UNMASKED)
    failed: StepTargets = field(default=NO_TARGETS, metadata=UNMASKED)
    is_cut_short: bool = True  # Unless it passed, some of its targets may never have got their turn.
    # In a shard, a hash of which shard has each target. It is empty if the step was not split.
    split: str = field(default="", metadata=UNMASKED)

    @property
    def left_open(self) -> StepTargets:
        """What has not been seen to pass. Bazel cannot say which targets it never reached."""
        if self.status == "passed" or kind_of(self.id) == "optional":
            return NO_TARGETS
        return self.asked | self.failed if self.is_cut_short else self.failed


@dataclass(frozen=True)
class MemoryLesson:
    """How a step of a job got by with too little memory."""

    key: str  # A hash of the step, its flags, the image, the cores and the memory.
    jobs: int
    large: tuple[str, ...]  # The targets that are built last, with `large_jobs`.
    large_jobs: int
    tree: str  # The ID of the code that it was learnt on,
    learnt_ns: int  # and when.


@dataclass
class RunRecord:
    """All that later commands need to know of a run."""

    id: str = field(metadata=UNMASKED)
    kind: RunKind = field(metadata=UNMASKED)
    project: str = field(metadata=UNMASKED)  # Empty if it is not known.
    origin: str = field(metadata=UNMASKED)  # The key of the checkout that made it.
    started: str
    started_ns: int
    invocation: Invocation
    # Runs that were asked for in the same words share one, whatever their subsets and their machines.
    invocation_key: str = field(default="", metadata=UNMASKED)
    repeat: str = ""  # The command that asks for it again.
    scope: Scope = field(default="whole", metadata=UNMASKED)
    tree: Tree = field(default_factory=Tree, metadata=UNMASKED)
    dirty: bool = False  # Unlike the tree, it also tells of edits that were made during the run.
    pull_request_ref: str = ""  # The ref from which a clone can fetch the commit.
    is_ci: bool = False
    attempt: int = 0  # Of the pipeline's job, counted from 1, if the CI host says.
    matrix: MatrixSpec | None = None
    axes: str = ""  # Those of the parallel matrix that it is a job of, as `matrix --list` wrote them.
    shard: Shard | None = None
    parts: tuple[str, ...] = field(default=(), metadata=UNMASKED)  # The IDs of the shards that it joins.
    # Only a run that failed, or a rerun, has looked for the mentioned variables.
    inputs: Inputs = field(default=Inputs("", None, None), metadata=UNMASKED)
    settings: dict[str, str] | None = None  # Those that can change a result, by key.
    definition: str = field(default="", metadata=UNMASKED)  # A hash of the job's steps in tfci.toml.
    image: str = ""  # NAME@DIGEST, if it came from a registry.
    verdict: str = field(default="running", metadata=UNMASKED)
    seconds: float = 0.0
    steps: list[StepRecord] = field(default_factory=list)
    # By label. Of a target that several steps ran, the worst stands. Symptoms are masked when they are found.
    tests: dict[str, TestRuns] = field(default_factory=dict, metadata=UNMASKED)
    build_failures: dict[str, TestRuns] = field(default_factory=dict, metadata=UNMASKED)
    by_products: list[str] = field(default_factory=list, metadata=UNMASKED)  # Untracked files that it wrote.
    # Newest first. Each run hands on those of the runs before it, so that only the latest need be read.
    memory: list[MemoryLesson] = field(default_factory=list, metadata=UNMASKED)

    @property
    def failing_tests(self) -> list[str]:
        return [label for label, test in self.tests.items() if test.status in FAILING]

    @property
    def failures(self) -> dict[str, TestRuns]:
        """The targets that did not build, then the tests that failed, by label."""
        return self.build_failures | {label: self.tests[label] for label in self.failing_tests}

    @property
    def failed_step(self) -> StepRecord | None:
        """The first step that failed or was stopped."""
        return next((step for step in self.steps if step.status not in ("skipped", "passed")), None)

    @property
    def is_cut_short(self) -> bool:
        """Whether the step that failed may have targets that never ran."""
        return self.failed_step is None or self.failed_step.is_cut_short

    @property
    def later_open_steps(self) -> list[StepRecord]:
        """The steps after the failed one that never ran, or that ran as `always` and failed too."""
        return [step for step in self.steps if step.left_open and step is not self.failed_step]

    @property
    def left_open(self) -> dict[str, StepTargets]:
        """What must still pass, by step. A run that did not pass always leaves something."""
        if self.verdict == "passed":
            return {}
        steps = [step for step in self.steps if kind_of(step.id) != "optional"]
        left = {}
        for step in (step for step in steps if step.left_open):
            # A later step may need all that a build makes, and on another machine none of it is there.
            is_needed_whole = step.verb == "build" and step is not steps[-1]
            left[step.id] = step.asked if is_needed_whole else step.left_open
        return left or {NO_STEP: ALL_TARGETS}

    @property
    def has_lasting_failures(self) -> bool:
        """Whether what it left open still matters after later runs have failed.

        A run that had targets typed for it, and that no test failed in, may be a mistake that never passes.
        """
        if self.failing_tests:
            return True
        has_own_targets = self.scope != "part" and self.invocation.job != "any"
        return has_own_targets and any(kind_of(step) in BAZEL_STEPS for step in self.left_open)
