"""Gathering a project's earlier runs into one list, and finding the one that `--from` names."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfci.errors import CannotRun, UsageError
from tfci.events import Notifier
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.record import RunRecord, Tree
from tfci.result import Result
from tfci.runs import artifact, bookmark, output_folder
from tfci.runs.bookmark import RunPointer
from tfci.runs.entries import Entry, entry_of, runs_of_jobs
from tfci.runs.project_history import ProjectHistory
from tfci.runs.record_file import RUN_ID, read_record
from tfci.runs.store import HistoryStore
from tfci.workspace.checkout import Checkout


@dataclass
class PastRun:
    """A run's record, and the folder that has its files."""

    entry: Entry
    record: RunRecord
    folder: Path
    artifact: Path | None = None  # The folder or zip that `--from` named.
    loaded_result: Result | None = None

    @property
    def result(self) -> Result:
        """Its result, which only a report needs."""
        if self.loaded_result is None:
            self.loaded_result = replace(output_folder.read_result(self.folder), record=self.record)
        return self.loaded_result

    def __str__(self) -> str:
        return f"Run {self.entry.id} of '{self.entry.job}'"


class PastRuns:
    """The history's runs, and those that it has missed but that an output folder still has."""

    def __init__(self, checkout: Checkout, selection: ProfileSelection, notifier: Notifier) -> None:
        self.selection, self._notifier = selection, notifier
        self.config = locate(checkout, selection)
        self.bookmark = bookmark.read(checkout)
        self.history = open_history(self.config, self.bookmark.red or self.bookmark.last, notifier)
        self.was_refused = self.bookmark.was_refused
        self.unreadable: list[UsageError] = []  # Each of these may hide a red run.
        self._loaded: dict[str, PastRun] = {}
        try:
            self.entries = self.history.entries()
        except (CannotRun, OSError) as error:
            notifier.warn(f"The history cannot be read: {error}")
            self.unreadable.append(UsageError("The history cannot be read.", "Run the whole job."))
            self.entries = []
        for entry in self.entries:
            if entry.verdict == "damaged" and entry.owner == entry.folder:
                message = f"The run in {self.history.folder_of(entry)} is damaged, and may have been red."
                self.unreadable.append(UsageError(message, "Delete that folder, and run the whole job."))
        by_id = {entry.id: entry for entry in self.entries}
        for run in self._missed_by_history(by_id):
            by_id[run.entry.id], self._loaded[run.entry.id] = run.entry, run
        self._by_id = by_id
        pointers = self.bookmark.all_red
        self.lost = [one for one in pointers if one.id not in by_id or by_id[one.id].verdict == "damaged"]
        own = {one.id for one in pointers}
        runs = [
            run
            for run in runs_of_jobs(list(by_id.values()))
            if run.project in ("", checkout.project) or run.origin == checkout.key or run.id in own
        ]
        self.runs = sorted(runs, key=lambda run: -run.started_ns)  # Newest first.

    @cached_property
    def tree(self) -> Tree:
        """The code as it is now."""
        return self.config.tree()

    def with_shared(self, config: Config | None = None) -> ProjectHistory:
        """Fetch the shared history that some settings name, and return it together with this machine's."""
        return ProjectHistory.read(config or self.config, self.history, self.entries, self._notifier)

    def load(self, entry: Entry) -> PastRun:
        if entry.id not in self._loaded:
            folder = self.history.folder_of(entry)
            if (record := self.history.record_in(entry.folder)) is None:
                raise UsageError(f"{folder} holds no run.")
            self._loaded[entry.id] = PastRun(entry, record, folder)
        return self._loaded[entry.id]

    def find(self, name: str) -> PastRun:
        """Return what an ID, an output folder or a zip stands for. It may be a bisection or a probe."""
        if entry := self._by_id.get(name):
            return self.load(entry)
        if RUN_ID.fullmatch(name) and not Path(name).exists():
            raise UsageError(
                f"The history in {self.history.folder} has no run '{name}'.",
                "`tfci history` lists them. For another machine's run, give its output folder or zip.",
            )
        result, folder = artifact.read_artifact(Path(name).absolute(), self.config.checkout)
        assert result.record
        return PastRun(entry_of(result.record, str(folder)), result.record, folder, Path(name), result)

    def named(self, name: str) -> PastRun:
        """Return the run of a job that a name stands for."""
        run = self.find(name)
        if run.entry.kind not in ("run", "import"):
            raise UsageError(
                f"{name} is a {run.entry.kind}, and not a run of a job.",
                "`tfci history` lists the runs.",
            )
        return run

    def runs_of(self, job: str | None) -> list[Entry]:
        """Return the runs of one job, or of any. Raise if there is none."""
        if runs := [run for run in self.runs if job in (None, run.job)]:
            return runs
        if self.runs:
            raise UsageError(
                f"The last run was of '{self.runs[0].job}', not '{job}'.",
                "Leave out the job's name, or run that job whole.",
            )
        if self.lost:
            raise self.error_for_lost(self.lost[0])
        output_folder.read_result(self.config.output)  # It says that there is no last run, or what is wrong.
        raise UsageError(
            f"Neither the history nor {self.config.output} has a run of a job.", "Run one whole."
        )

    def latest_red(self, job: str | None = None) -> PastRun | None:
        """Return the latest run that did not pass, of one job or of any. Raise if there is no run at all."""
        pointer = self.bookmark.red
        if pointer in self.lost:
            raise self.error_for_lost(pointer)
        reds = [run for run in self.runs_of(job) if run.is_red]
        # Other checkouts may share the history, and this one's own run is then the one that is meant.
        if pointer and any(run.id == pointer.id for run in reds):
            reds = [
                run for run in reds if run.kind == "import" or run.origin == self.config.checkout.key
            ] or reds
        return self.load(reds[0]) if reds else None

    def in_output(self) -> PastRun | None:
        """Return the run that the selection's output folder holds."""
        with contextlib.suppress(UsageError):
            record = read_record(self.config.output)
            if record and record.id in self._by_id:
                return self.load(self._by_id[record.id])
        return None

    def error_for_lost(self, pointer: RunPointer) -> UsageError:
        return UsageError(
            f"The red run {pointer.id} is in neither {self.history.folder} nor {pointer.output}.",
            f"Run it whole: {pointer.repeat}\nOr forget all runs: tfci clean --history",
        )

    def _missed_by_history(self, known: dict[str, Entry]) -> Iterator[PastRun]:
        """Yield the runs in the output folder, and those that the bookmark names, that the history lacks."""

        def is_missing(run_id: str | None) -> bool:
            return run_id not in known or known[run_id].verdict in ("running", "damaged")

        for pointer in filter(None, (self.bookmark.last, *self.bookmark.all_red)):
            kept = HistoryStore(Path(pointer.history), lambda _: None).runs / pointer.id
            folders = (folder for folder in (Path(pointer.output), kept) if is_missing(pointer.id))
            if folder := next((one for one in folders if output_folder.run_id_in(one) == pointer.id), None):
                yield from self._read(folder)
        output = self.config.output
        if (output / output_folder.RESULT).exists() and is_missing(output_folder.run_id_in(output)):
            cells = (
                cell for cell in artifact.cell_folders(output) if is_missing(output_folder.run_id_in(cell))
            )
            found = [run for folder in (output, *cells) for run in self._read(folder)]
            yield from (run for run in found if is_missing(run.entry.id))

    def _read(self, folder: Path) -> Iterator[PastRun]:
        """Yield the run in a folder, if it has one."""
        try:
            result = artifact.read_output_folder(folder, self.config.checkout)
        except UsageError as error:
            self.unreadable.append(error)
            return
        if result.record:
            yield PastRun(entry_of(result.record, str(folder)), result.record, folder, loaded_result=result)
        elif result.verdict == "error" and not self.bookmark.last:
            self.was_refused = True  # A pipeline has handed on the output folder, and nothing else.
        elif result.verdict == "failed" and not artifact.cell_folders(folder):
            message = f"The merge in {folder} had no part that it could use."
            self.unreadable.append(UsageError(message, "Run the whole job."))


def open_history(config: Config, pointer: RunPointer | None, notifier: Notifier) -> HistoryStore:
    """Return a checkout's history. A bookmarked run's profile may have moved it, and not be selected now."""
    if pointer and not config.settings.history.dir:
        return HistoryStore(Path(pointer.history), notifier.warn)
    return HistoryStore(config.history, notifier.warn)


def locate(checkout: Checkout, selection: ProfileSelection) -> Config:
    """Compose a selection only to learn where its files are. What is wrong with the rest of it can wait."""
    sets = tuple(flag for flag in selection.sets if flag.startswith(("output.dir=", "history.")))
    with contextlib.suppress(UsageError):
        return compose(checkout, selection)
    environ = {
        name: value
        for name, value in selection.environ.items()
        if not name.startswith("TFCI_") or name.startswith(("TFCI_OUTPUT_DIR", "TFCI_HISTORY_"))
    }
    with contextlib.suppress(UsageError):
        return compose(checkout, ProfileSelection(selection.profiles, sets, environ))
    return compose(checkout, ProfileSelection((), sets, environ))
