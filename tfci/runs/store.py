"""A history on disk: a folder for each run, and an index of them all."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic import TypeAdapter

from tfci.errors import CannotRun, UsageError
from tfci.result import Result
from tfci.runs import retention
from tfci.runs.entries import Entry, Outcome, outcomes_of
from tfci.runs.output_folder import read_result
from tfci.util.files import (
    PARTIAL_PREFIX,
    folder_size,
    make_git_ignored_folder,
    remove_tree,
    write_atomically,
)

try:
    from tfci.runs import index
except ImportError:  # Python can be built without SQLite.
    _HAS_SQLITE = False
else:
    _HAS_SQLITE = True

T = TypeVar("T")
RUN_ID = re.compile(r"[0-9a-f]{8}")
_ENTRY_FILE = "entry.json"
_LOCK_SECONDS = 10
_BYTES_PER_OUTCOME = 25


class HistoryStore:
    """One history. Its methods raise CannotRun or OSError if it cannot be read or written."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self._warn = warn
        # These names are unlike any of the user's own, which the folder may hold too.
        self._runs = folder / "tfci-runs"
        self._index_file = folder / "tfci-index.sqlite"
        # SQLite's own locks do not cover the folders, or an index that is being replaced.
        self._lock = filelock.FileLock(folder / "tfci-index.lock", timeout=_LOCK_SECONDS)

    def entries(self) -> list[Entry]:
        """Return every entry, newest first."""
        return [] if self._is_empty() else self._use_index(lambda opened: opened.entries())

    def entry(self, run_id: str) -> Entry:
        """Return the entry that the user named."""
        for entry in self.entries():
            if entry.id == run_id:
                return entry
        raise UsageError(f"The history in {self.folder} has no run '{run_id}'.", "`tfci history` lists them.")

    def verdict_of(self, run_id: str) -> str | None:
        """Return a run's verdict, or None if the history does not have it."""
        return None if self._is_empty() else self._use_index(lambda opened: opened.verdict_of(run_id))

    def outcomes(self, labels: Collection[str], entries: Iterable[Entry]) -> dict[str, dict[str, Outcome]]:
        """Return what some runs saw of some tests, by label and then by the run's ID."""
        run_ids = {entry.id for entry in entries}
        if not run_ids:
            return {label: {} for label in labels}
        return self._use_index(lambda opened: opened.outcomes(labels, run_ids))

    def folder_of(self, entry: Entry) -> Path:
        return self._runs / entry.folder

    def result_of(self, entry: Entry) -> Result:
        return read_result(self.folder_of(entry))

    def make_folder(self, entry: Entry) -> Path:
        """Make the folder for an entry's files. Fill it, and then call `add`."""
        make_git_ignored_folder(self.folder)
        self.folder_of(entry).mkdir(parents=True, exist_ok=True)
        return self.folder_of(entry)

    def add(self, entry: Entry, outcomes: Sequence[Outcome] = ()) -> None:
        """Enter a run whose files are in its folder, in place of any entry with its ID."""
        folder = self.make_folder(entry)
        files = folder_size(folder) if entry.kind != "bisection" else 0  # Its probes count for themselves.
        entry = entry._replace(size=files + _BYTES_PER_OUTCOME * len(outcomes))
        with self._lock:
            write_atomically(folder / _ENTRY_FILE, json.dumps(entry._asdict()).encode())
            self._use_index(lambda opened: opened.put(entry, outcomes))

    def prune(self, limits: retention.Limits, *, keep: str) -> None:
        """Remove the oldest runs that are past the limits, but not the folder `keep`."""
        if not limits.are_exceeded(*self._use_index(lambda opened: opened.totals())):
            return
        with self._lock:
            if doomed := retention.expired(self.entries(), limits.with_room(), keep=keep):
                for owner in filter(RUN_ID.fullmatch, {entry.owner for entry in doomed}):
                    remove_tree(self._runs / owner)
                self._use_index(lambda opened: opened.remove(entry.id for entry in doomed))

    def size(self) -> int:
        index_size = self._index_file.stat().st_size if self._index_file.exists() else 0
        return index_size + sum(map(folder_size, self._run_folders()))

    def remove(self) -> None:
        """Remove every run and the index, but nothing else that the folder holds."""
        with self._lock:
            for folder in self._run_folders():
                remove_tree(folder)
            self._remove_index()

    def _is_empty(self) -> bool:
        return not (self._index_file.exists() or any(self._run_folders()))

    def _run_folders(self) -> Iterator[Path]:
        return (path for path in self._runs.glob("*") if RUN_ID.fullmatch(path.name) and path.is_dir())

    def _use_index(self, action: "Callable[[index.Index | _NoIndex], T]") -> T:
        """Call a function with the index, which is first made again if it is missing or damaged."""
        if not _HAS_SQLITE:
            return action(_NoIndex(self._runs, self._stored_entries(), self._remove_index))
        with contextlib.suppress(index.Unusable), index.opened(self._index_file) as opened:
            return action(opened)
        with self._lock:
            try:
                # Another process may have made it in the meantime.
                with index.opened(self._index_file) as opened:
                    return action(opened)
            except index.Unusable as reason:
                if self._index_file.exists():
                    self._warn(
                        f"The history's index {self._index_file} is damaged ({reason}), so it is made again."
                    )
            self._rebuild_index()
            try:
                with index.opened(self._index_file) as opened:
                    return action(opened)
            except index.Unusable as reason:
                raise CannotRun(f"{self._index_file}: {reason}.") from None

    def _rebuild_index(self) -> None:
        partial = self.folder / f"{PARTIAL_PREFIX}index"
        for leftover in self.folder.glob(f"{partial.name}*"):
            leftover.unlink()
        with index.opened(partial, create=True) as opened:
            for entry in self._stored_entries():
                with contextlib.suppress(ValueError, OSError):
                    opened.put(entry, _read_outcomes(self.folder_of(entry)))
        self._remove_index()
        partial.replace(self._index_file)

    def _stored_entries(self) -> Iterator[Entry]:
        """Yield the entries in the runs' own folders."""
        adapter = TypeAdapter(Entry)
        for file in (file for folder in self._run_folders() for file in folder.rglob(_ENTRY_FILE)):
            try:
                entry = adapter.validate_json(file.read_bytes())
            except (ValueError, OSError):  # One damaged run does not lose the others.
                continue
            yield entry._replace(folder=file.parent.relative_to(self._runs).as_posix())

    def _remove_index(self) -> None:
        for path in (self._index_file, Path(f"{self._index_file}-journal")):
            path.unlink(missing_ok=True)


@dataclass(frozen=True)
class _NoIndex:
    """Answers one of an index's questions from the runs' folders, on a Python that has no SQLite."""

    runs: Path
    stored: Iterator[Entry]
    drop_index: Callable[[], None]  # Another Python's would miss a change, so it must be made again.

    def entries(self) -> list[Entry]:
        return sorted(self.stored, key=lambda entry: -entry.started_ns)

    def totals(self) -> tuple[int, int]:
        entries = list(self.stored)
        return len({entry.owner for entry in entries}), sum(entry.size for entry in entries)

    def verdict_of(self, run_id: str) -> str | None:
        return next((entry.verdict for entry in self.stored if entry.id == run_id), None)

    def outcomes(self, labels: Iterable[str], run_ids: Collection[str]) -> dict[str, dict[str, Outcome]]:
        found: dict[str, dict[str, Outcome]] = {label: {} for label in labels}
        for entry in (entry for entry in self.stored if entry.id in run_ids):
            for outcome in _read_outcomes(self.runs / entry.folder):
                if outcome.label in found:
                    found[outcome.label][entry.id] = outcome
        return found

    def put(self, entry: Entry, outcomes: Sequence[Outcome]) -> None:
        self.drop_index()

    def remove(self, run_ids: Iterable[str]) -> None:
        self.drop_index()


def _read_outcomes(folder: Path) -> list[Outcome]:
    try:
        return outcomes_of(read_result(folder).tests)
    except UsageError:
        return []
