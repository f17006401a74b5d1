"""Checking a culprit with its own settings and image, since the search gave the same ones to every commit.

A later commit may have added the flag, or changed the image, with which an earlier one fails.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.execution.base_checkout import absolute_paths
from tfci.features.bisect.journal import Journal
from tfci.features.bisect.search.model import Probe, Sample, SearchState, short
from tfci.features.bisect.spec import BisectSpec
from tfci.features.bisect.subjects.base import ProbeTask, Untestable
from tfci.jobs import docker_args
from tfci.plan import Plan
from tfci.profiles.catalog import ProfileDirs
from tfci.profiles.config import Config
from tfci.util.units import format_names
from tfci.workspace import git

# A flaky test runs long enough to fail this often. The chance that it never does is then under 1%.
_EXPECTED_FAILURES = 5
_MOST_NAMED = 3

Changes = dict[str, list[str]]  # For each path from the checkout's root, the commits that change it.


@dataclass(frozen=True)
class OwnSettings:
    """The controls of one search. `plan` checks out a task's commit, and plans its run."""

    main: Config  # Of the user's own checkout.
    spec: BisectSpec
    journal: Journal
    plan: Callable[[ProbeTask], tuple[Config, Plan]]

    def controls(self, states: Mapping[str, SearchState], task: ProbeTask) -> Iterator[ProbeTask]:
        """Yield a probe of each culprit that its own settings would test in another way."""
        unchecked: dict[str, dict[str, int]] = {}
        for test, state in states.items():
            if state.verdict == "culprit":
                commit = state.candidates[0]
                control = self._latest_control(commit, test)
                if control is None or control.outcome == "skip":
                    runs = _runs_to_fail(test, self.journal.probes) if state.flaky else 1
                    unchecked.setdefault(commit, {})[test] = runs
        for commit, runs_by_test in unchecked.items():
            targets = task.targets and replace(task.targets, labels=tuple(runs_by_test))
            probe = replace(task, commit=commit, targets=targets)
            if self._differ_at(probe):
                yield replace(probe, runs=max(runs_by_test.values()), with_own_settings=True)

    def check_is_own(self, commit: str, config: Config, plan: Plan) -> None:
        """Raise Untestable if even a control would get a later commit's files."""
        if changes := self._changes_by_absolute_path(commit, config, plan):
            raise Untestable(f"it still gets files from your checkout, with {_described(changes)}")

    def doubt(self, commit: str, test: str) -> str:
        """Return why a control keeps the search from naming a commit, or an empty string."""
        control, is_fix = self._latest_control(commit, test), self.spec.is_fix
        if control is None:
            return ""
        if control.outcome == "good":
            agrees, own = is_fix, "it passes"
        elif control.outcome in ("bad", "hang"):
            agrees, own = not is_fix, "it fails"
        else:
            agrees, own = False, f"it gives no result: {control.reason}"
        if agrees:
            return ""
        found = "passes" if is_fix else "fails"
        sentences = [f"It {found} from {short(commit)} on, but with that commit's own settings {own}."]
        if changes := self._changes(commit, [*self._profile_paths, *self._image_paths]):
            sentences.append(f"The cause may be {_described(changes)}.")
        return " ".join([*sentences, "To go by today's files, name them with --with."])

    def hints_for_failing_good_end(self, good: str) -> Iterator[str]:
        if changes := self._changes(good, [*self._profile_paths, *self._image_paths]):
            yield f"All probes have the same settings and image, so the cause may be {_described(changes)}."

    @property
    def _profile_paths(self) -> list[Path]:
        dirs = ProfileDirs.of(self.main.checkout)
        return _with_link_targets([dirs.project_file, dirs.project, *dirs.project.glob("*.toml")])

    @property
    def _image_paths(self) -> list[Path]:
        docker = self.main.settings.docker
        names = docker_args.built_from(docker.rebuild_args) if docker.enable and docker.rebuild else []
        return _with_link_targets([self.main.checkout.root / name for name in names])

    def _differ_at(self, task: ProbeTask) -> bool:
        """Return whether later commits have changed how the job tests a commit."""
        config, todays = self.plan(task)
        if self._changes_by_absolute_path(task.commit, config, todays):
            return True
        # An image may be built from any file, and the engine's cache makes one that is the same cheap.
        if self._image_paths and self._changes(task.commit, [self.main.checkout.require_repository().top]):
            return True
        if not self._changes(task.commit, self._profile_paths):
            return False
        try:
            config, own = self.plan(replace(task, with_own_settings=True))
        except UsageError:
            return False  # The job or a profile is newer than the commit.
        return config.catalog.dirs.project_file.exists() and own.fingerprint != todays.fingerprint

    def _changes_by_absolute_path(self, commit: str, config: Config, plan: Plan) -> Changes:
        paths = absolute_paths(config, plan, self.main.checkout.require_repository().top)
        # Whoever gives a command such a path means that very file.
        typed = " ".join([self.spec.request.job.name, *self.spec.request.words])
        return self._changes(commit, sorted(Path(path) for path in paths if path not in typed))

    def _changes(self, commit: str, paths: Iterable[Path]) -> Changes:
        """Return what later commits did to some paths, apart from those of --with. The newest is first."""
        root, spec = self.main.checkout.root, self.spec
        later = (spec.good if spec.is_fix else spec.bad, "HEAD", f"^{commit}")
        given = [f":(exclude,literal){name}" for name in spec.overlay]
        changes = {}
        for name in (os.path.relpath(path, root) for path in paths):
            # git refuses a path outside the repository, and then lists nothing.
            if commits := git.run(root, "rev-list", *later, "--", f":(literal){name}", *given).stdout.split():
                changes[name] = commits
        return changes

    def _latest_control(self, commit: str, test: str) -> Sample | None:
        samples = (probe.sample(test) for probe in reversed(self.journal.controls) if probe.commit == commit)
        return next(filter(None, samples), None)


def _with_link_targets(paths: Sequence[Path]) -> list[Path]:
    """Return some paths and where they lead, apart from those that are inside another."""
    both = {*paths, *(path.resolve() for path in paths)}
    return sorted(path for path in both if both.isdisjoint(path.parents))


def _runs_to_fail(test: str, probes: Sequence[Probe]) -> int:
    """Return how often a control must run a flaky test to show its failure."""
    failed = [sample for probe in probes if (sample := probe.sample(test)) and sample.outcome == "bad"]
    failures = sum(sample.runs - sample.passes for sample in failed)
    return math.ceil(_EXPECTED_FAILURES * sum(sample.runs for sample in failed) / failures) if failures else 1


def _described(changes: Changes) -> str:
    parts = (
        f"{name} in {format_names([short(commit) for commit in commits], _MOST_NAMED)}"
        for name, commits in changes.items()
    )
    return f"the change of {', or of '.join(parts)}"
