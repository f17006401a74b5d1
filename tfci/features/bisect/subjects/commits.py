"""The commits of a checkout as the subject of a bisection. They are built in tfci's worktree."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

from tfci.bazel import arguments, queries
from tfci.errors import CannotRun, UsageError
from tfci.execution.containers import provisioning
from tfci.execution.repository_queries import RepositoryQueries
from tfci.execution.runner import check_runnable
from tfci.execution.subrunner import (
    OutputCollector,
    SubRunner,
    prepare_worktree,
    run_commands,
    where_jobs_run,
)
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.metric.measuring import for_metric
from tfci.features.bisect.result import BisectResult, Culprit
from tfci.features.bisect.search.model import Edit, Probe, Problem, Range, SearchState
from tfci.features.bisect.signing import edit_of
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.bisect.spec import BisectSpec, Ends, ProbeTargets
from tfci.features.bisect.subjects.base import PreparedProbe, ProbeTask, Subject, Untestable
from tfci.features.bisect.subjects.own_settings import OwnSettings
from tfci.jobs.repeat_command import repeat_command
from tfci.plan import Command, Plan
from tfci.profiles.config import Config, ProfileSelection
from tfci.request import RunOptions, Subset
from tfci.workspace import git
from tfci.workspace.checkout import Checkout
from tfci.workspace.dependency_clone import forget_logins
from tfci.workspace.worktree import Worktree


def resolve_ends(root: Path, good: str | None, bad: str | None, *, is_fix: bool) -> Ends:
    """Return the ends, after checking that there is a range between them. The newer one defaults to HEAD."""
    if git.is_shallow(root):
        raise UsageError(
            "This is a shallow clone, whose missing history could put the blame on the wrong commit.",
            "Run `git fetch --unshallow`, and fetch each end's branch. On GitHub, set fetch-depth: 0.",
        )
    (old_option, old_name), (new_option, new_name) = ("--good", good), ("--bad", bad or "HEAD")
    if is_fix:
        (old_option, old_name), (new_option, new_name) = ("--bad", bad), ("--good", good or "HEAD")
    new = _resolve_end(root, new_option, new_name)
    if not old_name:
        if is_fix:
            raise UsageError("--fixed needs --bad REV, an older commit that fails.")
        if not git.resolve_commit(root, f"{new}^"):
            raise UsageError(
                f"--bad {new_name} is the first commit, so there is nothing to search.",
                "Name a later one as --bad.",
            )
        return Ends("", new)

    old = _resolve_end(root, old_option, old_name)
    base = git.merge_base(root, old, new)
    if old == new:
        raise UsageError(
            f"--good and --bad are the same commit, {old[:12]}.", f"Name an earlier one as {old_option}."
        )
    if base == new:
        advice = "" if is_fix else " To find the commit that fixed something, pass --fixed."
        raise UsageError(
            f"{old_option} {old_name} is newer than {new_option} {new_name}.",
            f"Are they swapped? Swap them back.{advice}",
        )
    if not base:
        raise UsageError(
            f"{old_name} and {new_name} are unrelated: they share no history.",
            f"Name an ancestor as {old_option}.",
        )
    branch = old if base != old else ""
    return Ends(new, base, branch) if is_fix else Ends(base, new, branch)


def _resolve_end(root: Path, option: str, revision: str) -> str:
    if commit := git.resolve_commit(root, revision):
        return commit
    raise UsageError(f"{option} {revision} is no commit that git knows.", "Check its spelling, or fetch it.")


class Commits(Subject):
    """Checks out and plans each commit, with the profiles of the bisection's snapshot."""

    def __init__(
        self,
        main: Checkout,
        spec: BisectSpec,
        snapshot: Snapshot,
        selection: ProfileSelection,
        journal: Journal,
    ) -> None:
        self.worktree = Worktree(main, main.require_repository())
        self._ref = f"refs/tfci/bisect/{main.key}"
        super().__init__(main, spec, snapshot, selection)
        options = replace(spec.run_options(), stop_background_work=True, mounts=(self.output,))
        self.runner = SubRunner(self.config, self.selection, options, snapshot.profile_dirs)
        self.history = main.root  # Where git has the commits.
        # Where they are checked out, from the worktree's top. An overridden repository is not in there.
        self.place: PurePosixPath | None = PurePosixPath()
        self.held: tuple[str, ...] = ()  # The repositories that a probe overrides.
        self.own_flags: tuple[str, ...] = ()  # For each call of Bazel.
        self._journal = journal
        self._own_settings = OwnSettings(self.config, spec, journal, partial(self._plan, output=self.output))

    @property
    def is_fix(self) -> bool:
        return self._spec.is_fix

    def good_ends(self) -> list[str]:
        spec = self._spec
        ends = [spec.good] if spec.good else []
        if spec.steps_back:
            ends += git.list_commits(self.history, "--first-parent", spec.good or spec.bad)[1:]
        return ends

    def range_between(self, old: str, new: str) -> Range:
        return CommitRange(self.history, old, new)

    def describe(self, commits: Iterable[str]) -> dict[str, git.Commit]:
        return git.describe_commits(self.history, commits)

    def oldest_first(self, commits: Iterable[str]) -> list[str]:
        return sorted(commits, key=lambda commit: git.count_ancestors(self.history, commit))

    def edit_of(self, commit: str) -> Edit | None:
        return edit_of(self.history, commit)

    def prepare(self, listener: BisectListener) -> None:
        # A rebase and `git gc` during the search would take its commits away.
        git.set_ref(self.history, self._ref, self._spec.good if self._spec.is_fix else self._spec.bad)
        listener.preparing("Preparing a worktree")
        prepare_worktree(self.worktree, self._spec.bad, listener)

    def relevant_commits(self, commits: Range, listener: BisectListener) -> list[str]:
        """Return the commits that touch what the targets depend on, or none if Bazel cannot tell."""
        config, plan = self._plan(ProbeTask(self._spec.bad, 1, self._spec.targets, None), self.output)
        query = _dependencies_query(config, plan)
        if not query:
            return []
        listener.preparing("Asking Bazel what the targets depend on")
        options = RunOptions(is_probe=True, keep_image=True, mounts=self.runner.options.mounts)
        output = OutputCollector()
        with contextlib.suppress(CannotRun):  # The first probe says what is wrong.
            run_commands(config, [where_jobs_run(config, *query)], options, [output])
        matters = queries.file_filter(output.text)
        if not matters:
            return []
        changes = git.files_changed_in(self.history, f"{commits.line[0]}..{commits.line[-1]}")
        return [commit for commit, files in changes if any(map(matters, files))]

    def set_up(self, task: ProbeTask, folder: Path, listener: BisectListener) -> PreparedProbe:
        try:
            config, plan = self._plan(task, folder)
        except UsageError as error:
            if self._spec.is_given_end(task.commit) and not task.with_own_settings:
                raise UsageError(f"At {task.commit[:12]}: {error.message}", error.hint) from None
            raise Untestable(error.message.rstrip(".")) from None
        if task.with_own_settings:
            self._own_settings.check_is_own(task.commit, config, plan)
        return PreparedProbe(config, plan)

    def check_out(self, commit: str, *, with_parent: bool = False) -> Checkout:
        """Make the worktree ready for a probe of a commit."""
        checkout = self.worktree.switch(commit, self.snapshot.untracked)
        self.worktree.overlay(self.snapshot.overlay)
        return checkout

    def repository_queries(self, commit: str) -> RepositoryQueries:
        """Check out a commit, in order to ask Bazel about its dependencies."""
        return self._queries_in(self.check_out(commit))

    def controls(self, states: Mapping[str, SearchState], task: ProbeTask) -> Iterable[ProbeTask]:
        # A jump under one set of settings is that commit's doing, whichever they are.
        return () if self._spec.metric else self._own_settings.controls(states, task)

    def withdraw_if_doubtful(self, test: str, state: SearchState, probes: Sequence[Probe]) -> SearchState:
        if self._spec.metric:
            return state
        state = _withdraw_if_moved(self.history, self._spec, test, state, probes)
        if state.verdict == "culprit" and (doubt := self._doubt_of_settings(state.candidates[0], test)):
            return replace(state, verdict="undecided", message=doubt)
        return state

    def hints_for(self, problem: Problem | None) -> list[str]:
        spec, good = self._spec, self.good_ends()[0]
        if problem == "good-end-fails":
            return [
                *_hints_for_failing_good_end(self.history, spec, good),
                *self._own_settings.hints_for_failing_good_end(self.good_ends()[-1]),
            ]
        if problem == "bad-end-passes":
            is_from_branch = spec.is_fix and spec.branch
            hint = "That is the merge base, so it broke on the other branch, and not here."
            return [hint] if is_from_branch else []
        return list(_hints_for_missing_file(self.history, spec, good))

    def add_details(self, result: BisectResult, targets: ProbeTargets | None) -> BisectResult:
        culprits = [self._with_details(one, targets) for one in result.culprits]
        return replace(result, culprits=culprits, controls=self._journal.controls)

    def finish(self, *, has_verdict: bool) -> None:
        if has_verdict:
            git.set_ref(self.history, self._ref, None)
        if self.config.settings.docker.enable:  # Its Bazel server would keep its memory.
            provisioning.remove_container(Checkout(self.worktree.root))
        else:
            self.worktree.stop_bazel()
        self.worktree.remove_additions()
        forget_logins(self.config.checkout)

    def _with_details(self, culprit: Culprit, targets: ProbeTargets | None) -> Culprit:
        request, commit = self._spec.request, culprit.commit.sha
        # With --only, a job's other test steps would get these targets too.
        if culprit.tests and targets and not targets.step:
            flags = tuple(arguments.without_targets(request.arguments))
            request = replace(request, arguments=flags, subset=Subset(only=tuple(culprit.tests)))
        command = repeat_command(self.config, request, allow_publishing=False)
        files = git.files_changed_by(self.history, commit)
        return replace(culprit, files=files, reproduce=f"git checkout {commit[:12]} && {command}")

    def _doubt_of_settings(self, commit: str, test: str) -> str:
        return self._own_settings.doubt(commit, test)

    def _queries_in(self, checkout: Checkout) -> RepositoryQueries:
        config = self.runner.config(checkout, self.output)
        plan = self.runner.plan(config, self._spec.request_for(self._spec.targets), self.own_flags)
        return RepositoryQueries(config, plan)

    def _plan(self, task: ProbeTask, output: Path) -> tuple[Config, Plan]:
        checkout = self.check_out(task.commit, with_parent=task.with_parent)
        runner = self.runner.with_own_settings(checkout) if task.with_own_settings else self.runner
        config = runner.config(checkout, output / "parent" if task.with_parent else output)
        flags = [*self.own_flags, *([f"--runs_per_test={task.runs}"] if task.runs > 1 else [])]
        plan = runner.plan(config, self._spec.request_for(task.targets), flags)
        plan = for_metric(config, plan, self._spec.metric)
        check_runnable(config, plan)  # Now, so that a commit whose job is refused can be skipped.
        return config, plan


def _dependencies_query(config: Config, plan: Plan) -> list[str] | None:
    """Return the query for the dependencies of the plan's first build or test, if it has one."""
    for step in plan.steps:
        if isinstance(step, Command) and step.bazel and step.bazel.events:
            return queries.dependencies_command(config.rc, step.line)
    return None


class CommitRange:
    """The commit graph of `old..new`. `line` is its main line, from the older end to the newer one."""

    def __init__(self, root: Path, old: str, new: str) -> None:
        self._parents = git.list_parents(root, f"{old}..{new}")
        descendants = {old, *git.list_commits(root, "--ancestry-path", f"{old}..{new}")}
        # The first-parent line, except where the older end came in through another parent.
        line = [new]
        while line[-1] != old:
            line.append(next(parent for parent in self._parents[line[-1]] if parent in descendants))
        self.line = line[::-1]
        self._list_parents = cache(partial(git.list_parents, root, "--topo-order", "--reverse"))

    def parents(self, commit: str) -> list[str]:
        return self._parents.get(commit, [])

    def lines_to(self, tip: str, cleared: tuple[str, ...], *, longest: bool) -> list[list[str]]:
        """Return the lines to try for the branch that ends at `tip`, or none if the cleared commits have it.

        A line starts where the branch forked. That may be too old to test, so the next starts where the
        branch last took in cleared history, and the last at its first commit. With `longest`, a line goes
        through the branch's own merges, so that deep nesting takes few probes.
        """
        suspects = self._list_parents(tip, *_without(cleared))
        if not suspects:
            return []
        own = _path_to(tip, suspects, longest=longest)
        line = [*(suspects[own[0]][:1] or cleared[-1:]), *own]
        synced = [at for at, commit in enumerate(own, 1) if not suspects.keys() >= set(suspects[commit][1:])]
        return [line[start:] for start in dict.fromkeys([0, *synced[-1:], 1])]

    def between(self, commit: str, cleared: tuple[str, ...]) -> list[str]:
        """Return what a commit has and no cleared one does, oldest first, with the commits inside merges."""
        return list(self._list_parents(commit, *_without(cleared)))


def _without(commits: Iterable[str]) -> list[str]:
    return [f"^{commit}" for commit in commits]


def _path_to(tip: str, parents: Mapping[str, Sequence[str]], *, longest: bool) -> list[str]:
    """Return a path of suspects that ends at the tip. `parents` has them all, oldest first."""
    depth: dict[str, int] = {}
    previous: dict[str, str | None] = {}
    for commit, listed in parents.items():
        allowed = [parent for parent in (listed if longest else listed[:1]) if parent in depth]
        previous[commit] = best = max(allowed, key=depth.__getitem__, default=None)
        depth[commit] = depth[best] + 1 if best else 0
    path = [tip]
    while parent := previous[path[-1]]:
        path.append(parent)
    return path[::-1]


def _hints_for_failing_good_end(root: Path, spec: BisectSpec, good: str) -> Iterator[str]:
    """Yield the likely reasons why the good end fails, each with its remedy."""
    yield from _hints_for_missing_file(root, spec, good)
    if spec.steps_back:
        yield "Stepping back 1, 2, 4 and so on commits found none that passes. Name one with --good."
    if spec.branch and not spec.is_fix:
        yield (
            "That is the merge base, so the other branch has a fix. To find it: "
            f"tfci bisect --fixed --bad {good[:12]} --good {spec.branch[:12]}"
        )


def _hints_for_missing_file(root: Path, spec: BisectSpec, commit: str) -> Iterator[str]:
    """Name each file that the command uses, and that the checkout has but a commit lacks."""
    for path in spec.paths_in_command():
        is_given = any(path.is_relative_to(name) for name in spec.overlay)
        is_of_submodule = any(os.path.exists(root / folder / ".git") for folder in path.parents[:-1])
        if is_given or is_of_submodule or not os.path.isfile(root / path):
            continue
        if not git.is_in_commit(root, commit, path):
            yield f"{commit[:12]} has no {path}. To give it to every probe, pass --with {path}"


def _lacks_test(probes: Sequence[Probe], commit: str, test: str) -> bool:
    """Return whether a probe found that a commit has no such test."""
    samples = (probe.sample(test) for probe in probes if probe.commit == commit)
    return any(sample and sample.is_missing for sample in samples)


def _withdraw_if_moved(
    root: Path, spec: BisectSpec, test: str, state: SearchState, probes: Sequence[Probe]
) -> SearchState:
    """Return a search's state, as undecided if the commit that it names may only have moved a file."""
    if state.verdict != "culprit":
        return state
    commit = state.candidates[0]
    parent = state.line[state.line.index(commit) - 1]
    reasons = list(_hints_for_missing_file(root, spec, parent)) if spec.is_fix else []
    if spec.is_fix and _lacks_test(probes, commit, test):
        reasons.append(f"{commit[:12]} removed or moved this test, which is no fix.")
    elif _lacks_test(probes, parent, test) and _may_move_tests(root, commit):
        reasons.append(
            f"It has failed since {commit[:12]} added it, but that commit may only have moved it. "
            f"Search for its earlier name with --bad {parent[:12]}."
        )
    return replace(state, verdict="undecided", message=" ".join(reasons)) if reasons else state


def _may_move_tests(root: Path, commit: str) -> bool:
    """Return whether a commit deletes a file, or takes a line out of a file that can declare a test."""
    if git.files_changed_by(root, commit, "--no-renames", "--diff-filter=D"):
        return True
    shortened = map(Path, git.files_shortened_by(root, commit))
    return any(path.stem == "BUILD" or path.suffix == ".bzl" for path in shortened)
