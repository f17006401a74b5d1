"""A dependency's commits as the subject of a bisection, under the commit that bumped its pin.

That commit is the *bump*. A probe holds it, and puts another commit of the dependency in place of its pin. If
that does not build, or fails in another way than the bump did, as on the far side of a change of API, the
probe holds the bump's parent.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments, rc
from tfci.errors import CannotRun, Unsure, UsageError
from tfci.execution.commands import Reply
from tfci.execution.subrunner import run_commands, where_jobs_run
from tfci.features.bisect.dependencies.bumps import Bumps, ChangedPin
from tfci.features.bisect.dependencies.findings import Findings
from tfci.features.bisect.dependencies.patching import Recipe
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.result import BisectResult, Culprit
from tfci.features.bisect.search.model import Probe, Problem, Range, SearchState, Signature, short
from tfci.features.bisect.spec import BisectSpec, ProbeTargets
from tfci.features.bisect.subjects.base import ProbeTask, Untestable
from tfci.features.bisect.subjects.commits import Commits
from tfci.request import RunOptions
from tfci.util.files import digest, remove_tree
from tfci.workspace import git
from tfci.workspace.checkout import Checkout
from tfci.workspace.dependency_clone import DependencyClone

_PROOF_PACKAGE = ".tfci-proof"


class Dependency(Commits):
    """Checks out the bump or its parent, and then one of the dependency's commits."""

    def __init__(
        self,
        culprit: Culprit,
        bumps: Bumps,
        pin: ChangedPin,
        name: str,
        clone: DependencyClone,
        spec: BisectSpec,
        journal: Journal,
        seen: Mapping[str, Sequence[Signature]],
    ) -> None:
        outer = bumps.subject
        super().__init__(outer.config.checkout, spec, outer.snapshot, outer.selection, journal)
        self._bumps, self._pin, self._name, self._clone = bumps, pin, name, clone
        self._outer, self.runner = outer, outer.runner
        self.history, self.place = clone.folder, pin.submodule
        self.held, self.own_flags = outer.held, outer.own_flags
        if not pin.submodule:
            self.held = (*outer.held, bumps.repository_at(bumps.commit, pin).canonical_name)
        # The container has this folder at the same path.
        self._folder = self.worktree.dependencies / digest(repr(self.held).encode())
        self._recipes: dict[str, Recipe] = {}
        self._proven: set[str] = set()
        is_copy_used = bumps.has_bazel_step or pin.submodule is not None
        goes_back = git.is_ancestor(self.history, pin.new, pin.old)
        self._findings = Findings(
            name, self.history, culprit, bumps, goes_back, spec, journal, is_copy_used, seen
        )

    def prepare(self, listener: BisectListener) -> None:
        listener.info(f"Going into {self._name}, from {short(self._pin.old)} to {short(self._pin.new)}.")

    def relevant_commits(self, commits: Range, listener: BisectListener) -> list[str]:
        return []

    def ways_to_probe(self, task: ProbeTask) -> list[ProbeTask]:
        with_parent = replace(task, with_parent=True)
        if task.commit in self._journal.with_parent:
            return [with_parent]
        has_result = any(one.commit == task.commit and one.outcome != "skip" for one in self._journal.probes)
        # The bump has built with its own pin. If it does not with tfci's copy, no other probe can be trusted.
        if has_result or task.commit == self._findings.new_end:
            return [task]
        return [task, with_parent]

    def is_conclusive(self, probe: Probe) -> bool:
        return super().is_conclusive(probe) and not self._findings.fails_otherwise(probe)

    def controls(self, states: Mapping[str, SearchState], task: ProbeTask) -> Iterator[ProbeTask]:
        for commit, runs in self._findings.missing_controls(states).items():
            yield replace(task, commit=commit, runs=runs, with_parent=True)

    def clears(self, test: str, state: SearchState) -> bool:
        return self._findings.clears(test, state)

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
            if has_parent:
                raise Untestable(str(cause)) from None
            raise CannotRun(f"The search cannot go into {self._name}: {cause}") from None

    def withdraw_if_doubtful(self, test: str, state: SearchState, probes: Sequence[Probe]) -> SearchState:
        return super().withdraw_if_doubtful(test, self._findings.qualified(test, state, probes), probes)

    def hints_for(self, problem: Problem | None) -> list[str]:
        return list(self._findings.hints_for(problem))

    def add_details(self, result: BisectResult, targets: ProbeTargets | None) -> BisectResult:
        return replace(
            result,
            culprits=[
                replace(one, files=git.files_changed_by(self.history, one.commit.sha))
                for one in result.culprits
            ],
            notes=list(self._findings.notes_on(result.culprits)),
            dependency=self._name,
            controls=self._journal.controls,
        )

    def finish(self, *, has_verdict: bool) -> None:
        """Leave that to the outermost subject, whose worktree this one uses."""

    def _doubt_of_settings(self, commit: str, test: str) -> str:
        return ""  # The bump has been checked, and the controls here hold its parent.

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
            repository = self._bumps.repository_at(outer, self._pin)
            queries = self._outer.repository_queries(outer)
            self._recipes[outer] = Recipe.of(repository, queries, self._folder / f"recipe-{outer}")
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


def _add_to_rc(checkout: Checkout, flags: Sequence[str]) -> None:
    path = checkout.root / ".bazelrc"
    own = path.read_bytes() if path.is_file() else b""
    path.unlink(missing_ok=True)  # It may be a link to a file outside the worktree.
    path.write_bytes(own + f"\n\ncommon {' '.join(map(rc.quote, flags))}\n".encode(errors="surrogateescape"))
