"""What red runs left open: the failures that have not passed since, and the targets that never ran.

A failure is closed only by a later run that says something of it as things now stand.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from tfci.errors import UsageError
from tfci.features.rerun import restoring
from tfci.features.rerun.lineage import Lineage
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.jobs import inherited, portable
from tfci.record import BAZEL_STEPS, EXHAUSTIVE, NOT_NARROWED, RunRecord
from tfci.request import (
    FIRST_MAIN_STEP,
    NO_TARGETS,
    WHOLE_JOB,
    Inputs,
    Request,
    Rerun,
    StepTargets,
    Subset,
    kind_of,
)
from tfci.runs.entries import Entry, storable

# For so many of the latest red runs, git is asked whether the code has gone back to theirs.
_MOST_TRACED = 20


@dataclass(frozen=True)
class OpenFailures:
    """What must still pass of one invocation."""

    run: PastRun  # The latest run that left any of it.
    steps: Mapping[str, StepTargets]  # By ID.
    inputs: tuple[Inputs, ...]  # Those under which its targets failed.
    is_exhaustive: bool  # No other run of the invocation has left anything more.

    @property
    def bazel_steps(self) -> dict[str, StepTargets]:
        """The steps that can be run on their own."""
        return {step: targets for step, targets in self.steps.items() if kind_of(step) in BAZEL_STEPS}

    @property
    def subset(self) -> Subset:
        """The part of the job that has all of it."""
        subset = Subset(self.bazel_steps, skips_earlier=True)
        if not subset.labels and (FIRST_MAIN_STEP in subset.steps or not subset.steps):
            return WHOLE_JOB
        return subset

    def applied_to(self, request: Request) -> Request:
        return replace(request, subset=self.subset, rerun=Rerun(self.inputs, self.is_exhaustive))


@dataclass(frozen=True)
class CellState:
    """Where a cell of an earlier matrix stands."""

    combination: tuple[str, ...]
    profiles: tuple[str, ...]
    latest: PastRun | None  # Its latest red run while something is open, and else its latest run.
    failures: OpenFailures | None

    @property
    def is_open(self) -> bool:
        return self.latest is None or self.failures is not None


def left_by(run: PastRun) -> OpenFailures | None:
    """Return what one run left open, whatever has happened since."""
    steps = run.record.left_open
    return OpenFailures(run, steps, _inputs_to_repeat(run.record), is_exhaustive=False) if steps else None


class Ledger:
    """Sets a project's red runs against the runs that came after them."""

    def __init__(self, past: PastRuns) -> None:
        self.past = past
        self._by_key: dict[str, list[Entry]] = {}
        for run in past.runs:
            self._by_key.setdefault(run.invocation_key, []).append(run)
        self._latest_red = {run.id for run in islice((run for run in past.runs if run.is_red), _MOST_TRACED)}
        self._inputs_now: dict[str, tuple[str, str] | None] = {}

    def open_failures(self, key: str) -> OpenFailures | None:
        """Return what the runs of an invocation have left open, or None if that is nothing."""
        for pointer in self.past.lost:
            if pointer.series == key:
                raise self.past.error_for_lost(pointer)
        holders: list[PastRun] = []
        steps: dict[str, StepTargets] = {}
        for number, entry in enumerate(self._unresolved(key)):
            red = self.past.load(entry)
            left: Mapping[str, StepTargets] = red.record.left_open
            if number and entry.scope == "part":
                left = _proven_failures(red.record)  # Its targets were typed, and one may be a mistake.
            left = self._without_later_passes(red, left)
            for step, targets in left.items():
                steps[step] = targets | steps.get(step, NO_TARGETS)
            if left:
                holders.append(red)
        if not holders:
            return None
        inputs = tuple(one for red in holders for one in _inputs_to_repeat(red.record))
        return OpenFailures(holders[0], steps, inputs, is_exhaustive=True)

    def latest_open(self, job: str | None) -> OpenFailures | None:
        """Return what the latest red run left open, of one job or of any, or else an earlier one's."""
        red = self.past.latest_red(job)
        if red is None:
            return None
        key = red.entry.invocation_key
        others = (one for one in self.others_open(apart_from=key) if job in (None, one.run.entry.job))
        return self.open_failures(key) or next(others, None)

    def others_open(self, *, apart_from: str) -> Iterator[OpenFailures]:
        """Yield the lasting failures of each other invocation, the latest first."""
        commit = self.past.config.checkout.commit
        # A job that was merely stopped, on other code, is no failure of this code.
        reds = (
            run
            for run in self.past.runs
            if run.has_lasting_failures and (run.failures or run.commit == commit)
        )
        for key in dict.fromkeys(run.invocation_key for run in reds):
            if key != apart_from and any(run.has_lasting_failures for run in self._unresolved(key)):
                try:
                    yield from filter(None, [self.open_failures(key)])
                except UsageError as error:
                    self.past.unreadable.append(error)

    def resolving_run(self, red: Entry) -> Entry | None:
        """Return the later run that passed all that a red run left open, unless one has failed since."""
        for run in self._later(red, self._by_key.get(red.invocation_key, ())):
            if run.is_red:
                return None
            if run.scope in EXHAUSTIVE:
                return run
        return None

    def cells(self, sample: RunRecord) -> list[CellState]:
        """Return where each cell of a run's matrix stands."""
        matrix, states = sample.matrix, []
        if matrix is None:
            return []
        for combination, profiles in matrix.cells:
            wanted = (matrix.started_ns, storable(",".join(profiles)))
            own = next((run for run in self.past.runs if (run.matrix, run.profiles) == wanted), None)
            if own is None:  # It may have been run since, on its own.
                runs = self._by_key.get(portable.key_of(replace(sample.invocation, profiles=profiles)), ())
                own = next(
                    (run for run in runs if run.scope in NOT_NARROWED and run.started_ns > matrix.started_ns),
                    None,
                )
            if own is None:
                states.append(CellState(combination, profiles, None, None))
            elif failures := self.open_failures(own.invocation_key):
                states.append(CellState(combination, profiles, failures.run, failures))
            else:
                latest = self.past.load(self._by_key[own.invocation_key][0])
                states.append(CellState(combination, profiles, latest, None))
        return states

    def refuse_if_cells_are_open(self, run: PastRun, command: str) -> None:
        """Refuse to take one cell for its whole matrix, while another has failed or never ran."""
        still_open = [state for state in self.cells(run.record) if state.is_open]
        if all(state.latest and state.latest.entry.id == run.entry.id for state in still_open):
            return
        rows = (
            f"\n  {','.join(state.combination)}: "
            + (f"{command} --from {state.latest.entry.id}" if state.latest else "never ran")
            for state in still_open
        )
        raise UsageError(
            f"The latest red run is of a matrix, in which these cells are open:{''.join(rows)}",
            "`tfci matrix --failed` runs them all again.",
        )

    def _unresolved(self, key: str) -> Iterator[Entry]:
        """Yield an invocation's red runs that no exhaustive run has followed, newest first."""
        runs = self._by_key.get(key, [])
        exhaustive = [run for run in runs if run.scope in EXHAUSTIVE]
        for red in runs:
            if red.is_red and next(self._later(red, exhaustive), None) is None:
                yield red

    def _later(self, red: Entry, runs: Sequence[Entry]) -> Iterator[Entry]:
        """Yield those of some runs that came after a red one, and that say something of it."""
        for run in runs:
            if run.started_ns <= red.started_ns:
                return
            if self._speaks_for(run, red):
                yield run

    def _speaks_for(self, run: Entry, red: Entry) -> bool:
        if run.kind == "import" and not (run.is_red and red.kind == "import"):
            return False
        if not self._has_led_here(run, red):
            return False
        failed_with = (red.fingerprint, red.variables)
        is_repeat = run.invocation_key == red.invocation_key
        if is_repeat and red.variables and (run.fingerprint, run.variables) != failed_with:
            return self._inputs_if_run_now(red) != failed_with  # Or the flags and variables are back.
        return True

    def _without_later_passes(
        self, red: PastRun, left: Mapping[str, StepTargets]
    ) -> Mapping[str, StepTargets]:
        """Take out the tests whose latest outcome, in a comparable run of any invocation, is a pass."""
        # A run keeps only a test's worst outcome, and does not say which step had it.
        main_steps = [step.id for step in red.record.steps if kind_of(step.id) == "main"]
        targets = left.get(FIRST_MAIN_STEP, NO_TARGETS)
        if main_steps != [FIRST_MAIN_STEP] or not targets.tests:
            return left
        later = list(self._later(red.entry, [run for run in self.past.runs if run.is_comparable(red.entry)]))
        passed = set()
        for label, by_run in self.past.history.outcomes(targets.tests, later).items():
            seen = (
                by_run[run.id] for run in later if run.id in by_run and by_run[run.id].status != "skipped"
            )
            if (latest := next(seen, None)) and latest.status in ("passed", "flaky"):
                passed.add(label)
        if rest := targets.without_tests(passed):
            return {**left, FIRST_MAIN_STEP: rest}
        # The steps that never ran can only be reached through these tests.
        return left if len(left) > 1 else {}

    def _inputs_if_run_now(self, red: Entry) -> tuple[str, str] | None:
        """Return the fingerprint and the variables that a run would get now, if that can be told."""
        key = red.invocation_key
        if key not in self._inputs_now:
            self._inputs_now[key] = None
            with contextlib.suppress(UsageError):  # It needs a secret or consent, or its job is gone.
                plan = restoring.plan_unasked(self.past, self.past.load(red))
                self._inputs_now[key] = (plan.fingerprint, inherited.digest_of(plan.inherited))
        return self._inputs_now[key]

    def _has_led_here(self, run: Entry, red: Entry) -> bool:
        """Return whether a later run's code is on the way from a red run's to the working tree."""
        now = self.past.tree.id
        if run.tree in (now, red.tree):
            return True
        if red.tree == now:
            return False
        if red.id not in self._latest_red:
            return True
        try:
            trees = [self.past.load(entry).record.tree for entry in (red, run)]
        except UsageError:
            return False
        return self._lineage.leads_here(*trees)

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(self.past.config.checkout.root, self.past.tree)


def _inputs_to_repeat(record: RunRecord) -> tuple[Inputs, ...]:
    return (record.inputs,) if record.failing_tests or record.build_failures else ()


def _proven_failures(record: RunRecord) -> dict[str, StepTargets]:
    """Return the targets that a run found to exist, and to fail."""
    failing = set(record.failing_tests)
    left = {}
    for step in record.steps:
        tests = tuple(label for label in step.failed.tests if label in failing)
        if step.left_open and (targets := StepTargets(tests, step.failed.others)):
            left[step.id] = targets
    return left
