"""Narrowing each Bazel step of a shard as the run reaches it, since an earlier step may add targets."""

import time
from dataclasses import replace
from datetime import datetime
from functools import partial

from tfci.errors import CannotRun, Unsure, UsageError
from tfci.execution import commands
from tfci.execution.context import RunContext
from tfci.execution.step_queries import StepQueries
from tfci.features.shards import splitting
from tfci.features.shards.splitting import Split
from tfci.jobs import sharding
from tfci.jobs.planning import job_steps, make_plan
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.request import ALL_TARGETS, Request, RunOptions, StepTargets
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

    def __call__(self, context: RunContext, step: Command) -> Command:
        if step.id not in self._split_steps or not step.argv:
            return step
        request, options = self._plan.request, self._plan.options
        context.events.info(f"Asking Bazel for the targets of '{step.name}', to split them.")
        try:
            split = self._split(context, step)
        except Unsure as cause:
            # If the cause is still there, Bazel stops at once and explains it. If not, no test is lost.
            context.events.warn(f"The step '{step.name}' runs whole, since it cannot be split: {cause}")
            return self._planned(step, request, replace(options, extra_bazel_flags=("--nokeep_going",)))

        # A selection may differ between shards, as the history grows, so the split takes no notice of it.
        wanted = request.affected.subset.targets_of(step.id) if request.affected else ALL_TARGETS
        later = self._plan.steps[self._plan.steps.index(step) + 1 :]
        targets = split.targets_of(
            self._shard.index, wanted, with_all_builds=sharding.may_need_outputs(later)
        )
        self._record(context, step, split, targets, wanted)
        if not targets:
            return replace(step, argv=(), junit=())
        return self._planned(
            step, replace(request, subset=replace(request.subset, steps={step.id: targets})), options
        )

    def _split(self, context: RunContext, step: Command) -> Split:
        whole = self._planned(step, replace(self._plan.request, affected=None), self._plan.options)
        folder, run = context.new_folder("shard"), partial(commands.run_quietly, context)
        queries = StepQueries(self._config, whole, self._plan.options, folder, run)
        if not queries.patterns:
            raise UsageError(
                f"--shard cannot tell the targets of the step '{step.name}'.",
                "Name them in the step or in the checkout's rc files.",
            )
        analysis = splitting.analyse(queries)
        if context.last_build is None:
            context.has_new_server |= analysis.is_servers_first
        if self._times is None:
            self._times = self._read_times(context)
        return splitting.split_step(queries, analysis, self._times, self._shard.count)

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

    def _planned(self, step: Command, request: Request, options: RunOptions) -> Command:
        """Return a step as another request has it."""
        [planned] = (one for one in make_plan(self._config, request, options).steps if one.id == step.id)
        assert isinstance(planned, Command)
        return planned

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


def _common_moment(config: Config, commit: str) -> int:
    """Return a moment that is before every shard's start, and the same for each, however late it runs."""
    try:
        return int(datetime.fromisoformat(config.environ["CI_PIPELINE_CREATED_AT"]).timestamp())
    except (KeyError, ValueError):  # Only GitLab says.
        return git.commit_time(config.checkout.root, commit)
