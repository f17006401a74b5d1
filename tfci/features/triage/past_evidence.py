"""What the history knows of some failures without the change."""

import time
from collections.abc import Iterable, Sequence
from functools import cache

from tfci.errors import UsageError
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.triage.trials import Site
from tfci.jobs import inherited
from tfci.record import NO_RESULT, TestRuns
from tfci.runs.entries import Entry
from tfci.runs.timeline import Observation, Timeline, timelines
from tfci.workspace import git

# A test can depend on more than its code, so an old result does not stand in for a new one.
REUSE_HOURS = 24
_RUNS_SEARCHED, _MOST_LOOKED_UP = 300, 2000


class PastEvidence:
    """The outcomes that were had with the same inputs as the red run's, at the base and its ancestors."""

    def __init__(self, past: PastRuns, red: PastRun, base: Site, commit: str, labels: Sequence[str]) -> None:
        self._past, self._red, self._commit = past, red, commit
        self._timelines: dict[str, Timeline] = {}
        # A run keeps only a test's worst outcome, and does not say which step had it.
        if past.entries and len(base.steps) <= 1:
            self._timelines = timelines(past.history, labels[:_MOST_LOOKED_UP], most_runs=_RUNS_SEARCHED)
        variables = inherited.digest_of(base.plan.inherited)
        self._base_inputs = (base.plan.fingerprint, variables, red.entry.image, red.entry.bazel)
        self._base_tree = base.config.tree().id
        self._is_ancestor = cache(self._is_ancestor_of_base)
        self._has_same_variables = cache(self._has_same_mentioned_variables)

    def at_base(self, label: str) -> TestRuns:
        """Return a test's recent runs at the base."""
        return self._total(self._recent_at_base(label))

    def has_passed_at_base(self, label: str) -> bool:
        return any(one.outcome.has_passed for one in self._recent_at_base(label))

    def flakes(self, label: str) -> TestRuns:
        """Return the runs in which a test flaked on code that the change had no part in."""
        clean = [one for one in self._observations(label) if one.run.tree == one.run.commit]
        flakes = Timeline(label, clean).flaky_observations
        return self._total(one for one in flakes if self._is_ancestor(one.run.commit))

    def _observations(self, label: str) -> list[Observation]:
        known = self._timelines[label].observations if label in self._timelines else []
        return [one for one in known if one.run.conditions and one.run.inputs == self._base_inputs]

    def _recent_at_base(self, label: str) -> list[Observation]:
        oldest = time.time_ns() - REUSE_HOURS * 3600 * 10**9
        observations = self._observations(label)
        return [
            one for one in observations if one.run.tree == self._base_tree and one.run.started_ns > oldest
        ]

    def _total(self, observations: Iterable[Observation]) -> TestRuns:
        total = NO_RESULT
        for run, outcome in observations:
            is_known = outcome.symptoms or outcome.status == "passed"
            if outcome.runs and is_known and self._has_same_variables(run):
                total = total.plus(outcome)
        return total

    def _is_ancestor_of_base(self, commit: str | None) -> bool:
        return commit is not None and git.is_ancestor(self._past.config.checkout.root, commit, self._commit)

    def _has_same_mentioned_variables(self, run: Entry) -> bool:
        """Compare the variables that no flag names. Only a run's record has those, and only if it failed."""
        try:
            then = self._past.load(run).record.inputs.mentioned_variables
        except UsageError:
            return False
        return then in (None, self._red.record.inputs.mentioned_variables)
