"""What the history shows of some tests on code that the change had no part in."""

import time
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from tfci.features.rerun.lookup import PastRun
from tfci.features.triage.shortcuts import Precedent
from tfci.jobs import portable
from tfci.profiles.config import Config
from tfci.record import NO_RESULT, RunRecord, TestRuns
from tfci.runs.entries import Entry
from tfci.runs.project_history import ProjectHistory
from tfci.runs.timeline import Observation, Timeline, timelines
from tfci.workspace.base import ancestors

# A test can depend on more than its code, so an old result does not stand in for a new one.
REUSE_HOURS = 24
_MOST_LOOKED_UP = 2000
_MOST_RUNS_OPENED = 20


class PastEvidence:
    """The outcomes of a red run's failures at its base, and at the base's ancestors."""

    def __init__(
        self, history: ProjectHistory, config: Config, red: PastRun, base: str, labels: Sequence[str]
    ) -> None:
        self._history, self._config, self._red, self._base = history, config, red, base
        image = (red.entry.image, red.entry.bazel)
        self._runs = [run for run in history.entries if run.conditions and (run.image, run.bazel) == image]
        self._timelines = timelines(history, labels[:_MOST_LOOKED_UP], self._runs)
        self._record_of = cache(history.record_of)

    def precedent(self, label: str) -> Precedent | None:
        """Return what the base's branch has seen of a target, if its own job has that target."""
        record = self._nearest_whole_run
        if record is None or _outcome_in(record, label).status == "skipped":
            return None
        seen = [one for one in self._on_ancestors(label, self._red.entry.inputs) if _is_in_checkout(one.run)]
        runs = Timeline(label, seen).apart_from_steady_failures
        at_base, failed_builds = NO_RESULT, 0
        if record.tree.commit == self._base:
            latest = [one for one in seen if one.run.commit == self._base]
            at_base = self._total(one for one in latest if _is_recent(one.run))
            if any(one.outcome.has_passed for one in latest) and not at_base.has_passed:
                at_base = NO_RESULT  # A pass that is not counted still shows that the failure is not steady.
            builds = [_outcome_in(one, label) for one in self._recent_records_at_base]
            if builds and all(one.status == "unbuilt" for one in builds):
                at_base, failed_builds = builds[0], len(builds)
        return Precedent(
            at_base,
            flakes=self._total(runs),
            has_flaked=any(one.outcome.failed_runs for one in runs),
            passes_since_flake=_passes_since_failure(runs),
            failed_builds=failed_builds,
        )

    def at_base(self, label: str, inputs: tuple[str, ...], tree: str) -> TestRuns:
        """Return a test's recent runs at the base, whose worktree has some inputs and some tree."""
        return self._total(self._recent_at(label, inputs, tree))

    def has_passed_at_base(self, label: str, inputs: tuple[str, ...], tree: str) -> bool:
        return any(one.outcome.has_passed for one in self._recent_at(label, inputs, tree))

    def flakes(self, label: str, inputs: tuple[str, ...]) -> TestRuns:
        """Return the runs in which a test flaked with some inputs."""
        return self._total(Timeline(label, self._on_ancestors(label, inputs)).flaky_observations)

    @cached_property
    def _nearest_whole_run(self) -> RunRecord | None:
        """The job's run on the nearest ancestor that has one, if it had the red run's inputs."""
        red = self._red
        whole = [
            run
            for run in self._history.entries
            if (run.kind, run.scope, run.job, run.profiles)
            == ("run", "whole", red.entry.job, red.entry.profiles)
            and run.verdict in ("passed", "failed")
            and self._is_clean_ancestor(run)
        ]
        whole.sort(key=lambda run: 0 if run.commit == self._base else self._distances[run.commit])
        commit, job_key = None, portable.job_key_of(red.record.invocation)
        for run in whole[:_MOST_RUNS_OPENED]:
            record = self._record_of(run)
            if record and portable.job_key_of(record.invocation) == job_key:
                # An earlier commit with these inputs may be the very state that the change goes back to.
                commit = commit or run.commit
                if run.commit == commit and run.is_comparable(red.entry):
                    return record
        return None

    @cached_property
    def _recent_records_at_base(self) -> list[RunRecord]:
        """Only a record tells whether a target that is no test was built."""
        red = self._red.entry
        runs = [run for run in self._runs if run.commit == self._base and self._is_clean_ancestor(run)]
        runs = [run for run in runs if run.is_comparable(red) and _is_in_checkout(run) and _is_recent(run)]
        if not all(map(self._has_same_variables, runs[:_MOST_RUNS_OPENED])):
            return []
        return list(filter(None, map(self._record_of, runs[:_MOST_RUNS_OPENED])))

    @cached_property
    def _distances(self) -> dict[str | None, int]:
        config = self._config
        may_fetch = bool(config.settings.history.remote)
        commits = ancestors(config.checkout.root, self._base, config.environ, may_fetch=may_fetch)
        return {commit: distance for distance, commit in enumerate(commits)}

    def _is_clean_ancestor(self, run: Entry) -> bool:
        is_clean = run.tree == run.commit and not run.dirty
        return is_clean and (run.commit == self._base or run.commit in self._distances)

    def _observations(self, label: str, inputs: tuple[str, ...]) -> list[Observation]:
        known = self._timelines[label].observations if label in self._timelines else []
        return [one for one in known if one.run.inputs == inputs]

    def _on_ancestors(self, label: str, inputs: tuple[str, ...]) -> list[Observation]:
        return [one for one in self._observations(label, inputs) if self._is_clean_ancestor(one.run)]

    def _recent_at(self, label: str, inputs: tuple[str, ...], tree: str) -> list[Observation]:
        return [
            one for one in self._observations(label, inputs) if one.run.tree == tree and _is_recent(one.run)
        ]

    def _total(self, observations: Iterable[Observation]) -> TestRuns:
        total = NO_RESULT
        for run, outcome in observations:
            has_failure = bool(outcome.symptoms) and self._has_same_variables(run)
            if outcome.runs and (has_failure or outcome.status == "passed"):
                total = total.plus(outcome)
        return total

    def _has_same_variables(self, run: Entry) -> bool:
        """Compare the variables that no flag names. Only a run's record has those, and only if it failed."""
        record = self._record_of(run)
        red = self._red.record.inputs.mentioned_variables
        return record is not None and record.inputs.mentioned_variables in (None, red)


def _outcome_in(record: RunRecord, label: str) -> TestRuns:
    return record.tests.get(label) or record.build_failures.get(label, NO_RESULT)


def _is_in_checkout(run: Entry) -> bool:
    """Return whether a run was made in a real checkout. One in tfci's worktree may fail for being there."""
    return run.kind != "probe" and not run.is_at_base


def _is_recent(run: Entry) -> bool:
    # Another machine's clock may be ahead.
    return abs(time.time_ns() - run.started_ns) < REUSE_HOURS * 3600 * 10**9


def _passes_since_failure(newest_first: Sequence[Observation]) -> int:
    passes = 0
    for _, outcome in newest_first:
        if outcome.failed_runs:
            break
        passes += outcome.runs
    return passes
