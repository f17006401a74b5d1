"""Trials: running a red run's failures again, uncached and several times, here or at the base."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from tfci.errors import UsageError
from tfci.execution import repeats
from tfci.execution.base_checkout import check_out_base, local_files
from tfci.execution.context import Repeats
from tfci.execution.repeats import EVERY_RUN_COUNTS, KEEP_GOING, missing_labels, reached_targets
from tfci.execution.step_queries import StepQueries, open_queries
from tfci.execution.subrunner import SubRunner, own_image_overrides
from tfci.features.triage.result import Side, TriageListener
from tfci.features.triage.sampling import MOST_RUNS
from tfci.jobs import bazel_flags, fingerprint
from tfci.jobs.planning import job_steps, make_plan
from tfci.plan import Command, Plan
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.record import NO_RESULT, TestRuns
from tfci.request import ANY, WHOLE_JOB, Request, Rerun, RunOptions, StepTargets, Subset, kind_of, number_of
from tfci.result import Result, Target
from tfci.runs import output_folder
from tfci.workspace.checkout import Checkout

BUILT = TestRuns("passed")  # Of a target that is no test.


def evidence_of(target: Target) -> TestRuns:
    """Return what a target's outcome in a trial shows."""
    return target.test_runs() if target.runs or target.status == "unbuilt" else NO_RESULT


@dataclass(frozen=True)
class Trial:
    """Some calls of Bazel in a row, with the steps that the job has before them."""

    result: Result
    folder: Path

    @cached_property
    def targets(self) -> dict[str, Target]:
        return {target.label: target for target in (*self.result.build_failures, *self.result.tests)}

    @property
    def is_usable(self) -> bool:
        """Whether Bazel got as far as the targets."""
        return reached_targets(self.result)

    def evidence(self, label: str, *, is_test: bool) -> TestRuns:
        """Return what the trial shows of a target."""
        if label in self.missing:
            return TestRuns("absent")
        if not self.is_usable:
            return NO_RESULT
        target = self.targets.get(label)
        if target is None or target.status == "skipped":
            # Bazel reports no target that built, and no test that a filter left out.
            return TestRuns("absent") if is_test else BUILT
        return evidence_of(target)

    def log_of(self, label: str) -> str:
        """Return a target's log, or else the trial's, from the output folder of the run that is triaged."""
        target = self.targets.get(label)
        log = Path(target.log) if target and target.log else None
        if log is None or not log.is_relative_to(self.folder):
            log = self.folder / output_folder.LOG
        return log.relative_to(self.folder.parent.parent).as_posix()

    @cached_property
    def missing(self) -> set[str]:
        """The labels that name no target here."""
        return missing_labels(self.folder / output_folder.LOG)


class Site:
    """A checkout in which trials run: the user's own, or the worktree at the base."""

    def __init__(
        self,
        side: Side,
        main: Config,
        config: Config,
        selection: ProfileSelection,
        request: Request,
        by_products: Sequence[str] = (),
    ) -> None:
        self.side, self.config, self.selection, self.request = side, config, selection, request
        self._main = main
        [self.step_id] = request.subset.steps
        options = RunOptions(
            is_probe=True,
            stop_background_work=side == "base",
            # The base's image must be built once, whatever an earlier triage has left under its name.
            keep_image=side == "here" or not config.settings.docker.rebuild,
            mounts=(main.output,),
            by_products=tuple(by_products),
        )
        self._runner = SubRunner(main, selection, options, config.catalog.dirs)

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.config, self.request)

    @property
    def commands(self) -> list[Command]:
        return [step for step in self.plan.steps if isinstance(step, Command)]

    @cached_property
    def steps(self) -> list[Command]:
        """The job's own steps of the kind that failed. `any` has none if its targets came from --only."""
        try:
            steps = job_steps(self.config, replace(self.request, subset=WHOLE_JOB))
        except UsageError:
            if self.request.job == ANY:
                return []
            raise
        return [one for one in steps if isinstance(one, Command) and kind_of(one.id) == kind_of(self.step_id)]

    @property
    def step(self) -> Command:
        """The one that failed, with the job's own targets."""
        return self.steps[number_of(self.step_id) - 1] if self.steps else self._step_in(self.plan)

    @property
    def flags_in_force(self) -> list[str]:
        return self.config.rc.flags_in_force(self.step.line.verb, self.step.line.words)

    def patterns_of(self, step: Command) -> list[str]:
        return self.config.target_patterns(step.line.verb, step.line.words)

    @contextmanager
    def queries(self, labels: Sequence[str] = ()) -> Iterator[StepQueries]:
        """Yield the queries of the step that failed: about its own targets, or about some others."""
        # With a trial's own flags, or the container would be replaced for another disk cache.
        config = self._runner.config(self.config.checkout, self._new_folder())
        step = Site(self.side, self._main, config, self.selection, self.request).step
        with open_queries(config, step, self._runner.options) as queries:
            if labels:
                queries.patterns = list(labels)
            yield queries

    def run(
        self,
        labels: Sequence[str],
        to_repeat: Callable[[Sequence[Target]], list[str]],
        description: str,
        listener: TriageListener,
    ) -> Trial:
        """Run some targets, and after each call of Bazel those tests again that `to_repeat` names."""
        folder = self._new_folder()
        config, calls = self._runner.config(self.config.checkout, folder), itertools.count(1)
        flags = (*EVERY_RUN_COUNTS, *KEEP_GOING)
        # The first call builds too, which would make its log huge.
        log = config.checkout.scratch / "executions.json"
        # Bazel refuses to write two, so the project's own is turned off.
        own_logs = bazel_flags.execution_log_flags(self.config, self.flags_in_force)
        later_flags = (*flags, *(f"{name}=" for name in own_logs), f"{repeats.EXECUTION_LOG_FLAG}={log}")

        @cache
        def plan_for(some: tuple[str, ...], extra_flags: tuple[str, ...]) -> Plan:
            has_tests = bool(self.request.subset.steps[self.step_id].tests)
            targets = StepTargets(tests=some) if has_tests else StepTargets(others=some)
            request = replace(self.request, subset=Subset.of_one_step(self.step_id, targets))
            return self._runner.plan(config, request, extra_flags)

        def next_call(result: Result) -> Command | None:
            again = tuple(to_repeat([test for test in result.tests if test.attempts]))
            return self._step_in(plan_for(again, later_flags)) if again and next(calls) < MOST_RUNS else None

        plan = plan_for(tuple(labels), flags)
        listeners = listener.trial_started(description, config, plan)
        result = self._runner.run(config, plan, listeners, Repeats(self._step_in(plan), next_call, log))
        for artifact in result.artifacts:
            Path(artifact.path).unlink(missing_ok=True)
        return Trial(result, folder)

    def _new_folder(self) -> Path:
        return self._main.output / output_folder.TRIAGE / f"{self.side}-{os.urandom(4).hex()}"

    def _step_in(self, plan: Plan) -> Command:
        return next(step for step in plan.steps if isinstance(step, Command) and step.id == self.step_id)


def at_base(here: Site, commit: str, listener: TriageListener) -> Site | None:
    """Check out the base in tfci's worktree, or return None if its job lacks the step that failed.

    The caller holds the triage lock.
    """
    main, request = here.config, here.request
    checkout = check_out_base(main, commit, local_files(main), listener)
    # The base's own tfci.toml, or a flag that the change adds would make the base fail too.
    profiles = tuple(_profile_at(main, checkout, name) for name in here.selection.profiles)
    selection = replace(here.selection, profiles=profiles)
    try:
        site = Site("base", main, compose(checkout, selection), selection, request)
        step = _same_step(here, site)
        if step is None:
            listener.info("The base's job lacks the step that failed.")
            return None
        subset = Subset.of_one_step(step, request.subset.steps[here.step_id])
        request = replace(request, subset=subset, rerun=Rerun())
        if site.config.settings.docker.rebuild:
            selection = replace(selection, sets=(*selection.sets, *own_image_overrides(checkout)))
        config = compose(checkout, selection)
        make_plan(config, request)
    except UsageError as error:
        listener.info(f"The base lacks this job. {error.message}")
        return None
    return Site("base", main, config, selection, request)


def _same_step(here: Site, base: Site) -> str | None:
    """Return the ID of the base's step that the failed one stands for."""
    if not here.steps:
        return here.step_id
    flags, patterns = _flags_of(here.config, here.step), here.patterns_of(here.step)
    alike = [step for step in base.steps if _flags_of(base.config, step) == flags]
    same = [step.id for step in alike if base.patterns_of(step) == patterns]
    if same:
        return here.step_id if here.step_id in same else same[0]
    if len(alike) == 1:
        return alike[0].id
    # The change has edited the step, unless it has added some.
    return here.step_id if len(here.steps) == len(base.steps) else None


def _flags_of(config: Config, step: Command) -> str:
    return fingerprint.of_steps(config, [step], config.new_masker(step.argv))


def _profile_at(main: Config, base: Checkout, name: str) -> str:
    """Return a profile's name, or for the path of a file that the base has too, the path there."""
    if not is_path(name):
        return name
    root = main.checkout.root
    path = Path(os.path.abspath(name if os.path.exists(name) else root / name))
    if path.is_relative_to(root) and (base.root / path.relative_to(root)).is_file():
        return str(base.root / path.relative_to(root))
    return str(path)
