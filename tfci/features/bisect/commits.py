"""The commits of a checkout as the subject of a bisection. They are built in tfci's worktree."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments, queries
from tfci.errors import CannotRun, UsageError
from tfci.execution.containers import provisioning
from tfci.execution.runner import check_runnable
from tfci.execution.subrunner import (
    OutputCollector,
    SubRunner,
    prepare_worktree,
    run_commands,
    where_jobs_run,
)
from tfci.features.bisect import hints, moved_files
from tfci.features.bisect.commit_range import CommitRange, Range
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.metrics import plans
from tfci.features.bisect.result import BisectResult, Culprit, Probe, Problem, SearchState
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.bisect.spec import BisectSpec, Targets
from tfci.features.bisect.subject import PreparedProbe, ProbeTask, Subject, Untestable
from tfci.jobs.repeat_command import repeat_command
from tfci.plan import Command, Plan
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.request import RunOptions, Subset
from tfci.workspace import git
from tfci.workspace.checkout import Checkout
from tfci.workspace.worktree import Worktree


class Commits(Subject):
    """Checks out and plans each commit, with the profiles of the bisection's snapshot."""

    def __init__(
        self, main: Checkout, spec: BisectSpec, snapshot: Snapshot, environ: Mapping[str, str]
    ) -> None:
        self._root, self._spec, self._snapshot = main.root, spec, snapshot
        self._worktree = Worktree(main, main.require_repository())
        self._ref = f"refs/tfci/bisect/{main.key}"
        profiles = snapshot.profile_list(spec.profiles)
        self.selection = ProfileSelection(profiles, spec.overrides, environ, use_replacements=True)
        # Reports name the user's own profiles, not the snapshot's copies.
        self.config = replace(compose(main, self.selection, snapshot.profile_dirs), profiles=spec.profiles)
        options = replace(spec.run_options(), stop_background_work=True, mounts=(self.output,))
        self._runner = SubRunner(self.config, self.selection, options, snapshot.profile_dirs)

    def good_ends(self) -> list[str]:
        spec = self._spec
        ends = [spec.good] if spec.good else []
        if spec.steps_back:
            ends += git.list_commits(self._root, "--first-parent", spec.good or spec.bad)[1:]
        return ends

    def range_between(self, old: str, new: str) -> Range:
        return CommitRange(self._root, old, new)

    def describe(self, commits: Iterable[str]) -> dict[str, git.Commit]:
        return git.describe_commits(self._root, commits)

    def oldest_first(self, commits: Iterable[str]) -> list[str]:
        return sorted(commits, key=lambda commit: git.count_ancestors(self._root, commit))

    def prepare(self, listener: BisectListener) -> None:
        # A rebase and `git gc` during the search would take its commits away.
        git.set_ref(self._root, self._ref, self._spec.good if self._spec.is_fix else self._spec.bad)
        listener.preparing("Preparing a worktree")
        prepare_worktree(self._worktree, self._spec.bad, listener)

    def relevant_commits(self, commits: Range, listener: BisectListener) -> list[str]:
        """Return the commits that touch what the targets depend on, or none if Bazel cannot tell."""
        config, plan = self._plan(ProbeTask(self._spec.bad, 1, self._spec.targets, None), self.output)
        query = _dependencies_query(config, plan)
        if not query:
            return []
        listener.preparing("Asking Bazel what the targets depend on")
        options, output = (
            RunOptions(is_probe=True, keep_image=True, mounts=self._runner.options.mounts),
            OutputCollector(),
        )
        with contextlib.suppress(CannotRun):  # The first probe says what is wrong.
            run_commands(config, [where_jobs_run(config, *query)], options, [output])
        matters = queries.file_filter(output.text)
        if not matters:
            return []
        changes = git.files_changed_in(self._root, f"{commits.line[0]}..{commits.line[-1]}")
        return [commit for commit, files in changes if any(map(matters, files))]

    def set_up(self, task: ProbeTask, folder: Path, listener: BisectListener) -> PreparedProbe:
        try:
            config, plan = self._plan(task, folder)
        except UsageError as error:
            if self._spec.is_given_end(task.commit):
                raise UsageError(f"At {task.commit[:12]}: {error.message}", error.hint) from None
            raise Untestable(error.message.rstrip(".")) from None
        # One image for every probe, or a new one could be taken for a commit's doing.
        self._runner.options = replace(self._runner.options, keep_image=True)
        return PreparedProbe(config, plan)

    def withdraw_if_doubtful(self, test: str, state: SearchState, probes: Sequence[Probe]) -> SearchState:
        if self._spec.metric:
            return state
        return moved_files.withdraw_if_moved(self._root, self._spec, test, state, probes)

    def hints_for(self, problem: Problem | None) -> list[str]:
        spec, good = self._spec, self.good_ends()[0]
        if problem == "good-end-fails":
            return list(hints.for_failing_good_end(self._root, spec, good))
        if problem == "bad-end-passes":
            is_from_branch = spec.is_fix and spec.branch
            hint = "That is the merge base, so it broke on the other branch, and not here."
            return [hint] if is_from_branch else []
        return list(hints.for_missing_file(self._root, spec, good))

    def add_details(self, result: BisectResult, targets: Targets | None) -> BisectResult:
        return replace(result, culprits=[self._with_details(one, targets) for one in result.culprits])

    def finish(self, *, has_verdict: bool) -> None:
        if has_verdict:
            git.set_ref(self._root, self._ref, None)
        if self.config.settings.docker.enable:  # Its Bazel server would keep its memory.
            provisioning.remove_container(Checkout(self._worktree.root))
        self._worktree.remove_additions()

    def _with_details(self, culprit: Culprit, targets: Targets | None) -> Culprit:
        request, commit = self._spec.request, culprit.commit.sha
        # With --only, a job's other test steps would get these targets too.
        if culprit.tests and targets and not targets.step:
            flags = tuple(arguments.without_targets(request.arguments))
            request = replace(request, arguments=flags, subset=Subset(only=tuple(culprit.tests)))
        command = repeat_command(self.config, request, allow_publishing=False)
        files = git.files_changed_by(self._root, commit)
        return replace(culprit, files=files, reproduce=f"git checkout {commit[:12]} && {command}")

    def _plan(self, task: ProbeTask, output: Path) -> tuple[Config, Plan]:
        checkout = self._worktree.switch(task.commit, self._snapshot.untracked)
        self._worktree.overlay(self._snapshot.overlay)
        config = self._runner.config(checkout, output)
        flags = [f"--runs_per_test={task.runs}"] if task.runs > 1 else []
        plan = self._runner.plan(config, self._spec.request_for(task.targets), flags)
        plan = plans.for_metric(config, plan, self._spec.metric)
        check_runnable(config, plan)
        return config, plan


def _dependencies_query(config: Config, plan: Plan) -> list[str] | None:
    """Return the query for the dependencies of the plan's first build or test, if it has one."""
    for step in plan.steps:
        if isinstance(step, Command) and step.bazel and step.bazel.events:
            return queries.dependencies_command(config.rc, step.line)
    return None
