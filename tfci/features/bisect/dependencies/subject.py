"""A dependency's commits as the subject of a bisection, under the commit that bumped its pin.

That commit is the *bump*. A probe holds it, and puts another commit of the dependency in place of its pin. If
that does not build, as on the far side of a change of API, the probe holds the bump's parent.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments, rc
from tfci.errors import CannotRun, Unsure, UsageError
from tfci.execution.commands import Reply
from tfci.execution.subrunner import run_commands, where_jobs_run
from tfci.features.bisect.dependencies.bumps import Bumps, ChangedPin
from tfci.features.bisect.dependencies.patching import Recipe
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.result import BisectResult
from tfci.features.bisect.search.model import WHOLE, Probe, Problem, Range, SearchState, short
from tfci.features.bisect.spec import BisectSpec, ProbeTargets
from tfci.features.bisect.subjects.base import ProbeTask, Untestable
from tfci.features.bisect.subjects.commits import Commits
from tfci.request import RunOptions
from tfci.util.files import digest, remove_tree
from tfci.workspace import git
from tfci.workspace.checkout import Checkout
from tfci.workspace.dependency_clone import DependencyClone

_PROOF_PACKAGE = ".tfci-proof"
# A control gets the runs with which it misses the failure this seldom, up to a limit.
_CHANCE_OF_A_MISS, _MOST_CONTROL_RUNS = 0.01, 64


class Dependency(Commits):
    """Checks out the bump or its parent, and then one of the dependency's commits."""

    def __init__(
        self,
        bumps: Bumps,
        pin: ChangedPin,
        name: str,
        clone: DependencyClone,
        spec: BisectSpec,
        journal: Journal,
    ) -> None:
        outer = bumps.subject
        super().__init__(outer.config.checkout, spec, outer.snapshot, outer.selection)
        self._bumps, self._pin, self._name, self._clone, self._journal = bumps, pin, name, clone, journal
        self._outer, self.runner, self._bump = outer, outer.runner, short(bumps.commit)
        self.history, self.place = clone.folder, pin.submodule
        self.held, self.own_flags = outer.held, outer.own_flags
        if not pin.submodule:
            self.held = (*outer.held, bumps.repository_at(bumps.commit, pin).canonical_name)
        # The container has this folder at the same path.
        self._folder = self.worktree.dependencies / digest(repr(self.held).encode())
        self._recipes: dict[str, Recipe] = {}
        self._proven: set[str] = set()
        self._has_bazel_step = False

    def prepare(self, listener: BisectListener) -> None:
        listener.info(f"Going into {self._name}, from {short(self._pin.old)} to {short(self._pin.new)}.")

    def relevant_commits(self, commits: Range, listener: BisectListener) -> list[str]:
        return []

    def ways_to_probe(self, task: ProbeTask) -> list[ProbeTask]:
        with_parent = replace(task, with_parent=True)
        if task.commit in self._journal.with_parent:
            return [with_parent]
        has_result = any(one.commit == task.commit and one.outcome != "skip" for one in self._journal.probes)
        return [task] if has_result else [task, with_parent]

    def controls(self, states: Mapping[str, SearchState], task: ProbeTask) -> Iterator[ProbeTask]:
        """Yield the probes with the bump's parent that tell what part the rest of the bump plays."""
        commits = dict.fromkeys(self._commit_to_control(state) for state in states.values())
        for commit in filter(None, commits):
            if not any(one.commit == commit for one in self._journal.controls):
                runs = max(self._runs_to_see_failure(test) for test in states)
                yield replace(task, commit=commit, runs=runs, with_parent=True)

    def check_out(self, commit: str, *, with_parent: bool = False) -> Checkout:
        has_parent = with_parent or commit in self._journal.with_parent
        outer = self._bumps.parent if has_parent else self._bumps.commit
        if self._pin.submodule:
            checkout = self._outer.check_out(outer)
            self.worktree.move_submodule(self._pin.submodule, commit, self._clone.folder)
            self.worktree.overlay(self.snapshot.overlay)
            return checkout
        try:
            return self._override(outer, commit)
        except Unsure as cause:
            raise CannotRun(f"The search cannot go into {self._name}: {cause}") from None

    def withdraw_if_doubtful(self, test: str, state: SearchState, probes: Sequence[Probe]) -> SearchState:
        for old, new in _changes_in(state):
            if (old in self._journal.with_parent) != (new in self._journal.with_parent):
                measurements = state.measurements and replace(state.measurements, steps=())
                message = (
                    f"It changes between {short(old)} and {short(new)} of {self._name}. One of them builds "
                    f"only with {self._bump}, and the other only with its parent. So the two changes can "
                    "only be tested together, and either may be the cause."
                )
                return replace(state, verdict="ambiguous", message=message, measurements=measurements)
        if state.verdict == "ambiguous" and not state.message:
            return replace(state, message=self._on_skips(state, probes))
        if self._is_same_at_both_ends(state):
            return replace(state, message=self._on_same_ends(test), problem=None, flaky=False)
        return super().withdraw_if_doubtful(test, state, probes)

    def hints_for(self, problem: Problem | None) -> list[str]:
        if problem == "end-skipped":
            error = self._journal.probes[-1].error
            return [*([error] if error else []), f"The parent of {self._bump} gives none there either."]
        if problem and self._spec.branch:
            return ["The two pins are on different branches, and their merge base stands in for the old one."]
        return []

    def add_details(self, result: BisectResult, targets: ProbeTargets | None) -> BisectResult:
        bump, notes = self._bump, []
        if result.culprits and git.is_ancestor(self.history, self._pin.new, self._pin.old):
            notes.append(f"{bump} takes {self._name} back to an older commit, and so loses this one.")
        for culprit in result.culprits:
            commit = self._first_as_bumped(culprit.commit.sha)
            if any(self._passes_with_parent(commit, test) for test in culprit.tests or [WHOLE]):
                notes.append(
                    f"Only the two changes together fail: with the parent of {bump}, {short(commit)} of "
                    f"{self._name} passes."
                )
        open_tests = list(result.unexplained) or [WHOLE]
        return replace(
            result,
            culprits=[
                replace(one, files=git.files_changed_by(self.history, one.commit.sha))
                for one in result.culprits
            ],
            notes=notes,
            dependency=self._name,
            controls=self._journal.controls,
            is_cleared=result.state.verdict != "culprit" and all(map(self._is_cleared, open_tests)),
        )

    def finish(self, *, has_verdict: bool) -> None:
        """Leave that to the outermost subject, whose worktree this one uses."""

    @property
    def _old_end(self) -> str:
        """The end that stands for the old pin."""
        return self._spec.bad if self._outer.is_fix else self._spec.good

    @property
    def _new_end(self) -> str:
        return self._spec.good if self._outer.is_fix else self._spec.bad

    def _override(self, outer: str, commit: str) -> Checkout:
        """Check out an outer commit, with an override of the repository in its .bazelrc.

        There, a script's or a command's own call of Bazel finds it too.
        """
        recipe = self._recipe(outer)
        checkout = self._outer.check_out(outer)
        root = self._write_out(checkout, recipe, commit)
        name = self._bumps.repository_at(outer, self._pin).canonical_name
        _add_to_rc(checkout, [f"--override_repository={name}={root}", *self.own_flags])
        if outer not in self._proven:
            self._prove_override(checkout, name, root)
            self._proven.add(outer)
        return checkout

    def _recipe(self, outer: str) -> Recipe:
        if outer not in self._recipes:
            repository, queries = (
                self._bumps.repository_at(outer, self._pin),
                self._outer.repository_queries(outer),
            )
            self._recipes[outer] = Recipe.of(repository, queries, self._folder / f"recipe-{outer}")
            self._has_bazel_step = queries.step is not None
            if arguments.last_value(queries.flags_in_force, "--lockfile_mode") == "error":
                self.own_flags = ("--lockfile_mode=update",)  # No lock file fits the commits in between.
        return self._recipes[outer]

    def _write_out(self, checkout: Checkout, recipe: Recipe, commit: str) -> Path:
        """Make the Bazel repository of a commit, and return its root."""
        # Under a new name, Bazel takes it for a new repository, as it does after a real bump.
        tree = self._folder / f"tree-{commit}"
        for earlier in self._folder.glob("tree-*"):
            earlier.rename(tree)
        self._clone.write_out(commit, tree)
        root = recipe.begin(self._clone, tree)
        config = self.runner.config(checkout, self.output)
        options = RunOptions(is_probe=True, keep_image=True, mounts=self.runner.options.mounts)
        for text in recipe.commands:
            command = where_jobs_run(config, "bash", "-c", f'cd "$0" || exit\n{text}', str(root))
            reply = Reply.of(run_commands(config, [command], options))
            if reply.exit_code:
                raise Untestable("a command that patches it fails", output=reply.output)
        recipe.complete(root)
        return root

    def _prove_override(self, checkout: Checkout, name: str, root: Path) -> None:
        """Raise Unsure unless Bazel finds a package that only this copy has."""
        package = root / _PROOF_PACKAGE
        package.mkdir()
        try:
            (package / "BUILD").touch()
            error = self._queries_in(checkout).error_in_finding(f"@@{name}//{_PROOF_PACKAGE}:BUILD")
        finally:
            remove_tree(package)
        if _PROOF_PACKAGE in error and "BUILD file not found" in error:
            raise UsageError(
                f"Bazel does not use tfci's copy of {self._name}, so the search cannot go into it.",
                "Is there another override of it, or is the workspace's .bazelrc not read?",
            )
        if error:
            raise Untestable("the workspace does not load", output=error)

    def _commit_to_control(self, state: SearchState) -> str | None:
        if self._spec.metric or self._outer.is_fix:
            return None
        if self._is_same_at_both_ends(state):
            commit = self._old_end
        elif state.verdict == "culprit" and self._bumps.has_other_changes:
            commit = self._first_as_bumped(state.candidates[0])
        else:
            return None
        return None if commit in self._journal.with_parent else commit

    def _first_as_bumped(self, change: str) -> str:
        """Return the commit beside a change that is on the side of the new pin."""
        return git.parents(self.history, change)[0] if self._spec.is_fix != self._outer.is_fix else change

    def _runs_to_see_failure(self, test: str) -> int:
        samples = (one.sample(test) for one in self._journal.probes if one.commit == self._new_end)
        judged = [one for one in samples if one and one.outcome in ("good", "bad")]
        failures = sum(one.runs - one.passes for one in judged if one.outcome == "bad")
        runs = sum(one.runs for one in judged)
        if failures in (0, runs):
            return 1
        return min(math.ceil(math.log(_CHANCE_OF_A_MISS, 1 - failures / runs)), _MOST_CONTROL_RUNS)

    def _passes_with_parent(self, commit: str, test: str) -> bool:
        samples = (one.sample(test) for one in self._journal.controls if one.commit == commit)
        return any(one and one.outcome == "good" and not one.is_missing for one in samples)

    def _is_same_at_both_ends(self, state: SearchState) -> bool:
        """Return whether the bump behaves with the old pin as it does with the new one."""
        as_bumped = "bad-end-passes" if self._outer.is_fix else "good-end-fails"
        if self._spec.metric or self._spec.branch or self._old_end in self._journal.with_parent:
            return False
        return state.verdict == "no-culprit" and state.problem in (None, as_bumped)

    def _is_cleared(self, test: str) -> bool:
        # Nothing shows that a script or a command used the override, if it made no difference.
        is_used = self._has_bazel_step or self._pin.submodule is not None
        return is_used and self._passes_with_parent(self._old_end, test)

    def _on_same_ends(self, test: str) -> str:
        verb = "passes" if self._outer.is_fix else "fails"
        fact = f"{self._bump} {verb} with the old commit of {self._name} too."
        if self._is_cleared(test):
            return f"{fact} So the cause is one of its other changes, such as a patch."
        return (
            f"{fact} Either the cause is one of its other changes, or what is run does not use tfci's copy."
        )

    def _on_skips(self, state: SearchState, probes: Sequence[Probe]) -> str:
        judged = {probe.commit for probe in probes if probe.outcome != "skip"}
        if not (skipped := [one for one in state.candidates if one not in judged]):
            return ""
        part = short(skipped[0]) if len(skipped) == 1 else f"{short(skipped[0])} to {short(skipped[-1])}"
        return f"This part of {self._name} builds with neither {self._bump} nor its parent: {part}."


def _changes_in(state: SearchState) -> list[tuple[str, str]]:
    """Return the commits on the two sides of each change that a search has found."""
    if state.measurements:
        return [(step.old, step.new) for step in state.measurements.steps]
    if state.verdict != "culprit":
        return []
    commit = state.candidates[0]
    return [(state.line[state.line.index(commit) - 1], commit)]


def _add_to_rc(checkout: Checkout, flags: Sequence[str]) -> None:
    path = checkout.root / ".bazelrc"
    own = path.read_bytes() if path.is_file() else b""
    path.unlink(missing_ok=True)  # It may be a link to a file outside the worktree.
    path.write_bytes(own + f"\n\ncommon {' '.join(map(rc.quote, flags))}\n".encode(errors="surrogateescape"))
