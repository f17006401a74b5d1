"""Narrowing each Bazel step of a shard as the run reaches it, since an earlier step may add targets."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from tfci.bazel import arguments
from tfci.bazel.narrowing import narrow
from tfci.errors import CannotRun, Unsure, UsageError
from tfci.execution import commands, launching
from tfci.execution.context import RunContext
from tfci.execution.step_queries import StepQueries
from tfci.features.shards import splitting
from tfci.features.shards.splitting import Split
from tfci.jobs import sharding
from tfci.jobs.planning import job_steps, make_plan
from tfci.plan import Command, Plan, Step, verb_of
from tfci.profiles.config import Config
from tfci.request import ALL_TARGETS, StepTargets
from tfci.result import Target
from tfci.runs import shared
from tfci.runs.timings import JobKey, Times
from tfci.workspace import git

_PUSH_SECONDS = 5  # From a table's stamp until the remote has it.


class ShardNarrowing:
    """Gives the runner each command of one shard's plan with only that shard's targets."""

    def __init__(self, config: Config, plan: Plan) -> None:
        assert plan.request.subset.shard
        self._config, self._plan, self._shard = config, plan, plan.request.subset.shard
        self._split_steps = sharding.split_steps(job_steps(config, plan.request))
        self._times: Times | None = None
        self._has_had_targets = False

    def __call__(self, context: RunContext, step: Command) -> Command:
        if step.id not in self._split_steps:
            return self._unsplit(context, step)
        if step.argv:
            step = self._own_part(context, step)
            self._has_had_targets |= bool(step.argv)
        return step

    def _unsplit(self, context: RunContext, step: Command) -> Command:
        """Leave out what follows the last split step, if the shard had no target for it to work on."""
        is_last = not any(later.id in self._split_steps for later in self._steps_after(step))
        if not (self._split_steps and is_last and sharding.may_need_outputs([step])) or step.capture:
            return step
        if self._has_had_targets or self._shard.index == 1:
            context.events.info(f"The step '{step.name}' sees only the tests of shard {self._shard}.")
            return step
        return replace(step, argv=())

    def _own_part(self, context: RunContext, step: Command) -> Command:
        request = self._plan.request
        # A selection may differ between shards, as the history grows, so the split takes no notice of it.
        wanted = request.affected.subset.targets_of(step.id) if request.affected else ALL_TARGETS
        context.events.info(f"Asking Bazel for the targets of '{step.name}', to split them.")
        whole = self._queries_of_whole(context, step)
        try:
            analysis = self._analyse(context, whole)
            if self._times is None:
                self._times = self._read_times(context)
            split = splitting.split_step(whole, analysis, self._times, self._shard.count)
            builds_all = sharding.may_need_outputs(self._steps_after(step))
            targets = split.targets_of(self._shard.index, wanted, with_all_builds=builds_all)
            if targets.tests and any(label in analysis.sizes for label in targets.others):
                targets = _without_unwanted_tests(whole, targets)
        except Unsure as cause:
            # If the cause is still there, Bazel stops at once and explains it. If not, no test is lost.
            context.events.warn(f"The step '{step.name}' runs whole, since it cannot be split: {cause}")
            line = replace(step.line, words=arguments.add_flags(step.line.words, ["--nokeep_going"]))
            return replace(step, argv=line.argv)

        self._record(context, step, split, targets, wanted)
        if not targets:
            return replace(step, argv=(), junit=())
        # Only the debug log shows what a step has captured.
        planned = {context.environment.fill(word): word for word in step.argv}
        narrowed = _with_targets(whole, targets)
        return replace(narrowed, argv=tuple(planned.get(word, word) for word in narrowed.argv))

    def _steps_after(self, step: Command) -> Sequence[Step]:
        return self._plan.steps[self._plan.steps.index(step) + 1 :]

    def _queries_of_whole(self, context: RunContext, step: Command) -> StepQueries:
        """Plan the step again, with the rc files and the captured values that the earlier steps have left."""
        config, options = replace(self._config), self._plan.options  # A copy has read no file yet.
        plan = make_plan(config, replace(self._plan.request, affected=None), options)
        whole = next(one for one in plan.steps if one.id == step.id and isinstance(one, Command))
        context.events.masker.add(plan.masker.secrets)  # A new rc file's flags may be spelt out.
        launching.write_files_of(whole)
        whole = replace(whole, argv=tuple(map(context.environment.fill, whole.argv)))
        folder, run = context.new_folder("shard"), partial(commands.run_quietly, context)
        return StepQueries(config, whole, options, folder, run)

    def _analyse(self, context: RunContext, whole: StepQueries) -> splitting.Analysis:
        analysis = splitting.analyse(whole) if whole.patterns else None
        if analysis is None or analysis.pattern_count > len(whole.patterns):
            raise UsageError(
                f"--shard cannot tell the targets of the step '{whole.step.name}'.",
                "Name them in the step or in the checkout's rc files.",
            )
        if context.last_build is None:
            context.has_new_server |= analysis.is_servers_first
        return analysis

    def _record(
        self, context: RunContext, step: Command, split: Split, targets: StepTargets, wanted: StepTargets
    ) -> None:
        record = next(one for one in context.record.steps if one.id == step.id)
        record.asked, record.split = targets, split.digest
        if self._shard.index == 1 and wanted.is_all:
            skipped = sorted(label for label in split.incompatible if label in split.tests)
            context.result.tests += (Target(label, "skipped") for label in skipped)
        timed = sum(label in (self._times or ()) for label in split.tests)
        context.events.info(
            f"Shard {self._shard} has {len(targets.tests):,} of {len(split.tests):,} tests, and "
            f"{len(targets.others):,} of the other targets. The shared history has times for {timed:,} tests."
        )

    def _read_times(self, context: RunContext) -> Times:
        """Return the times that every shard gets. This machine's own history is no other shard's."""
        remote, checkout = self._config.settings.history.remote, self._config.checkout
        if not (remote and checkout.commit) or self._shard.count == 1:
            return {}
        moment = _common_moment(self._config, checkout.commit)
        time.sleep(min(max(moment + _PUSH_SECONDS - time.time(), 0), _PUSH_SECONDS))
        try:
            return shared.read_times(
                checkout.root, remote, JobKey.of(self._plan.masker.data(context.record)), moment
            )
        except (CannotRun, OSError) as error:
            raise CannotRun(
                f"Without the shared history, this shard might split the job unlike the others. {error}",
                "Run it again, or give every shard --set history.remote=",
            ) from None


def _with_targets(whole: StepQueries, targets: StepTargets) -> Command:
    """Return the command for only some of a step's targets. `bazel test` fails when it has no test."""
    step, verb = whole.step, "test" if targets.tests else "build"
    assert step.bazel
    line = narrow(whole.config.rc, step.line, targets.labels, verb=verb, folder=whole.config.checkout.scratch)
    call = replace(step.bazel, verb=verb, files=line.files, stands_for=verb_of(step))
    return replace(step, argv=line.argv, bazel=call, junit=step.junit if verb == step.line.verb else ())


def _without_unwanted_tests(whole: StepQueries, targets: StepTargets) -> StepTargets:
    """Build now those tests that the step only builds, but that Bazel would run if it were given their names.

    A negative test suite leaves such tests. If they do not build, they stay, for the step to report.
    """

    def queries_of(some: StepTargets) -> StepQueries:
        step = _with_targets(whole, some)
        launching.write_files_of(step)
        return replace(whole, step=step)

    unwanted = splitting.tests_run_by(queries_of(StepTargets(targets.others))).intersection(targets.others)
    if unwanted and queries_of(StepTargets((), tuple(sorted(unwanted)))).build():
        return replace(targets, others=tuple(label for label in targets.others if label not in unwanted))
    return targets


def _common_moment(config: Config, commit: str) -> int:
    """Return a moment that is before every shard's start, and the same for each, however late it runs."""
    try:
        return int(datetime.fromisoformat(config.environ["CI_PIPELINE_CREATED_AT"]).timestamp())
    except (KeyError, ValueError):  # Only GitLab says.
        return git.commit_time(config.checkout.root, commit)
