"""Finding the run that `--failed` or a triage is about."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfci.errors import CannotRun, UsageError
from tfci.events import Notifier
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.result import Result
from tfci.runs import bookmark, series
from tfci.runs.bookmark import Mark
from tfci.runs.entries import Entry, entry_of, series_of
from tfci.runs.output_folder import RESULT, read_result, run_id_in
from tfci.runs.store import HistoryStore
from tfci.workspace.checkout import Checkout


@dataclass(frozen=True)
class PastRun:
    """A run with its result, and the folder that has its files."""

    entry: Entry
    result: Result
    folder: Path


class PastRuns:
    """A checkout's runs. If the history has missed the latest red one, its output folder stands in."""

    def __init__(self, checkout: Checkout, selection: ProfileSelection, notifier: Notifier) -> None:
        self.selection = selection
        self.config = locate(checkout, selection)
        self.bookmark = bookmark.read(checkout)
        self.history = HistoryStore(
            _history_folder(self.config, self.bookmark.red or self.bookmark.last), notifier.warn
        )
        try:
            self.entries = self.history.entries()
        except (CannotRun, OSError) as error:
            notifier.warn(f"The history cannot be read: {error}")
            self.entries = []
        self.runs = series.runs_in(self.entries, checkout.key, checkout.commit)

    @cached_property
    def tree(self) -> str:
        """The ID of the code as it is now."""
        return self.config.tree().id

    def load(self, entry: Entry) -> PastRun:
        return PastRun(entry, self.history.result_of(entry), self.history.folder_of(entry))

    def named(self, run_id: str) -> PastRun:
        """Return the run of `--from`."""
        entry = self.history.entry(run_id)
        if entry.kind != "run":
            raise UsageError(
                f"{run_id} is a {entry.kind}, and only a run of a job can be taken up again.",
                "`tfci history` lists the runs.",
            )
        return self.load(entry)

    def latest_red(self, job: str | None = None) -> PastRun | None:
        """Return the latest run that did not pass, of one job or of any. Raise if there is no run at all."""
        mark = self.bookmark.red
        if mark and not any(entry.id == mark.id and entry.verdict != "running" for entry in self.entries):
            missed = self._missed(mark)
            if job in (None, missed.entry.job):
                return missed
        unrecorded = self._newer_run_of_first_release()
        if unrecorded and unrecorded.entry.verdict != "passed" and job in (None, unrecorded.entry.job):
            return unrecorded
        runs = [entry for entry in self.runs if job in (None, entry.job)]
        if red := series.latest_red(runs):
            return self.load(red)
        if runs:
            return None
        last = self._last_in_output()
        if job not in (None, last.entry.job):
            raise UsageError(
                f"The last run was of '{last.entry.job}', not '{job}'.",
                "Leave out the job's name, or run that job whole.",
            )
        return None if last.entry.verdict == "passed" else last

    def latest(self) -> PastRun:
        return self.load(self.runs[0]) if self.runs else self._last_in_output()

    def behind_output(self) -> PastRun | None:
        """Return the run in the selection's output folder, or if its series has a red run, the latest."""
        folder = self.config.output
        try:
            result = read_result(folder)
        except UsageError:
            return None
        if not result.id:
            return self._of_first_release(folder)
        if result.internal is None:  # It is a refusal's, or a whole matrix's.
            return None
        if not any(entry.id == result.id and entry.verdict == result.verdict for entry in self.entries):
            return self._in_output(folder)
        key = series_of(result)
        runs = [entry for entry in self.runs if entry.series == key]
        return self.load(series.latest_red(runs) or runs[0]) if runs else None

    def check_has_latest_red(self) -> None:
        """Refuse to go by the history alone if it has missed the latest red run."""
        mark = self.bookmark.red
        if mark and not any(entry.id == mark.id for entry in self.entries):
            raise UsageError(f"The history lacks the latest red run, {mark.id}.", "Run it all again.")

    def _last_in_output(self) -> PastRun:
        # The first release kept no history, and a pipeline may have handed on only the output folder.
        return self._in_output(Path(self.bookmark.last.output) if self.bookmark.last else self.config.output)

    def _newer_run_of_first_release(self) -> PastRun | None:
        """Return the output folder's run, if the first release made it after every run of the history."""
        folder = self.config.output
        if not self.runs or run_id_in(folder):
            return None
        try:
            run = self._of_first_release(folder)
        except UsageError:  # It has no result, or a damaged one.
            return None
        return run if run.entry.started_ns > self.runs[0].started_ns else None

    def _of_first_release(self, folder: Path) -> PastRun:
        run = self._in_output(folder)
        return replace(run, entry=run.entry._replace(started_ns=(folder / RESULT).stat().st_mtime_ns))

    def _missed(self, mark: Mark) -> PastRun:
        if run_id_in(Path(mark.output)) == mark.id:
            return self._in_output(Path(mark.output))
        for entry in self.entries:
            if entry.id == mark.id:
                return self.load(entry)
        raise UsageError(
            f"The latest red run, {mark.id}, is in neither {self.history.folder} nor {mark.output}.",
            f"Run it whole: {mark.repeat}",
        )

    def _in_output(self, folder: Path) -> PastRun:
        result = read_result(folder)
        if result.internal and result.internal.scope == "unrelated":
            raise UsageError(f"The history lacks the red run that run {result.id} repeated.", "Run it whole.")
        return PastRun(entry_of(result, self.config.checkout.key), result, folder)


def open_history(checkout: Checkout, selection: ProfileSelection, notifier: Notifier) -> HistoryStore:
    return HistoryStore(
        _history_folder(locate(checkout, selection), bookmark.read(checkout).last), notifier.warn
    )


def _history_folder(config: Config, mark: Mark | None) -> Path:
    """Return where to look. A profile of the marked run may have moved it, and not be selected now."""
    return Path(mark.history) if mark and not config.settings.history.dir else config.history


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
