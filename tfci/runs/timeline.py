"""One test over time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfci.record import TestRuns
from tfci.runs.entries import Entry
from tfci.runs.project_history import ProjectHistory
from tfci.runs.store import HistoryStore


class Observation(NamedTuple):
    """A test's outcome in one run."""

    run: Entry
    outcome: TestRuns

    @property
    def is_cached(self) -> bool:
        return not self.outcome.runs and self.outcome.is_built


@dataclass(frozen=True)
class Timeline:
    """A test's outcomes, newest first."""

    label: str
    observations: list[Observation]

    @property
    def last_pass(self) -> Observation | None:
        return next((one for one in self.observations if one.outcome.has_passed), None)

    @property
    def executions(self) -> list[Observation]:
        """The runs in which the test really ran. A cached result is no new evidence."""
        return [one for one in self.observations if one.outcome.runs]

    @property
    def flaky_observations(self) -> list[Observation]:
        """The runs in which it failed, although the same code has also passed with the same inputs."""
        executions = self.executions
        passing = {run.conditions for run, outcome in executions if outcome.failed_runs < outcome.runs}
        return [
            Observation(run, outcome)
            for run, outcome in executions
            if outcome.status == "flaky"
            or outcome.is_mixed
            or (outcome.failed_runs and run.conditions and run.conditions in passing)
        ]

    @property
    def apart_from_steady_failures(self) -> list[Observation]:
        """The runs in which it passed or flaked."""
        flaked = {one.run.id for one in self.flaky_observations}
        return [one for one in self.executions if one.run.id in flaked or not one.outcome.failed_runs]

    @property
    def flakes(self) -> int:
        return len(self.flaky_observations)


def timelines(
    history: HistoryStore | ProjectHistory, labels: Collection[str], entries: Sequence[Entry]
) -> dict[str, Timeline]:
    """Return each test's timeline over some of a history's entries, which are newest first."""
    return {
        label: Timeline(
            label, [Observation(entry, by_run[entry.id]) for entry in entries if entry.id in by_run]
        )
        for label, by_run in history.outcomes(labels, entries).items()
    }
