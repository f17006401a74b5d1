"""All that is known of a project's runs: this machine's history together with the shared one."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.profiles.config import Config
from tfci.record import RunRecord, TestRuns
from tfci.runs.entries import Entry, entry_of
from tfci.runs.store import HistoryStore


class ProjectHistory:
    """The runs of both histories. Of a run that is in both, this machine's copy counts."""

    def __init__(self, local: HistoryStore, entries: Sequence[Entry], shared: Iterable[RunRecord]) -> None:
        """`entries` are those of the local history."""
        self.local = local
        complete = {one.id for one in entries if one.kind != "import" and one.has_ended}
        unsplit = complete - {one.id for one in entries if one.scope == "shard"}
        self._shared = {
            record.id: record
            for record in shared
            if record.id not in complete and unsplit.isdisjoint(record.parts)
        }
        # Only the merged run is evidence of the whole job, so it stands for the shards that it holds.
        held = {*self._shared, *(part for record in self._shared.values() for part in record.parts)}
        self._local_entries = [one for one in entries if one.id not in held]

    @classmethod
    def read(
        cls, config: Config, local: HistoryStore, entries: Sequence[Entry], notifier: Notifier
    ) -> "ProjectHistory":
        """Fetch the shared history, if the settings name one."""
        records: list[RunRecord] = []
        if remote := config.settings.history.remote:
            from tfci.runs import shared

            config.new_masker()  # From that, the debug log learns a token in the remote's address.
            records = shared.read(config.checkout.root, remote, notifier)
        return cls(local, entries, (one for one in records if one.project == config.checkout.project))

    @cached_property
    def entries(self) -> list[Entry]:
        """Every entry, newest first."""
        found = [*self._local_entries, *map(entry_of, self._shared.values())]
        return sorted(found, key=lambda entry: -entry.started_ns)

    def is_shared(self, entry: Entry) -> bool:
        """Return whether only the shared history has a run, which then has no logs."""
        return entry.id in self._shared

    def folder_of(self, entry: Entry) -> Path | None:
        return None if self.is_shared(entry) else self.local.folder_of(entry)

    def record_of(self, entry: Entry) -> RunRecord | None:
        """Return a run's record, if it can still be read."""
        try:
            return self._shared.get(entry.id) or self.local.record_in(entry.folder)
        except (UsageError, OSError):
            return None

    def outcomes(self, labels: Collection[str], entries: Iterable[Entry]) -> dict[str, dict[str, TestRuns]]:
        """Return what some of the entries saw of some tests, by label and then by the run's ID."""
        entries = list(entries)
        found = self.local.outcomes(labels, [one for one in entries if not self.is_shared(one)])
        for entry in filter(self.is_shared, entries):
            tests = self._shared[entry.id].tests
            for label in found.keys() & tests.keys():
                found[label][entry.id] = tests[label]
        return found

    def failed_tests(self) -> set[str]:
        """Return the tests that have ever failed in a run of theirs."""
        shared = (record.tests.items() for record in self._shared.values())
        return self.local.failed_tests() | {
            label for some in shared for label, test in some if test.failed_runs
        }
