"""A history on disk: a folder for each run, and an index that follows those folders."""

import contextlib
import os
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import filelock

from tfci.errors import CannotRun, UsageError
from tfci.record import RunRecord, TestRuns
from tfci.runs import output_folder
from tfci.runs.entries import Entry, entry_of, runs_of_jobs, since_exhaustive_run
from tfci.runs.record_file import RUN_ID, read_record, record_from_result, record_json, verdict_in
from tfci.util.files import folder_size, make_git_ignored_folder, remove_tree, write_atomically

try:
    from tfci.runs import index
except ImportError:  # Python can be built without SQLite.
    _HAS_SQLITE = False
else:
    _HAS_SQLITE = True

T = TypeVar("T")

_LOCK_SECONDS = 10
_BYTES_PER_OUTCOME = 25
_MOST_SYMPTOM_CHARACTERS = 64 << 10  # Of one test.
# A folder with any of these holds a run.
_RUN_FILES = (output_folder.RECORD, output_folder.ENTRY_FILE, output_folder.RESULT)
_STAMPED_BYTES = 4096
_DEEPEST_RUN = 2  # As in ID/triage/here-1.


class Limits(NamedTuple):
    """The most runs and bytes that a history keeps. 0 is no limit."""

    runs: int
    size: int

    def are_exceeded(self, runs: int, size: int) -> bool:
        return 0 < self.runs < runs or 0 < self.size < size

    def with_room(self) -> "Limits":
        """Return limits that are 1% lower. Pruning reads every entry, so not every run should need it."""
        return Limits(self.runs - self.runs // 100, self.size - self.size // 100)


class HistoryStore:
    """One history. Its methods raise CannotRun or OSError if it cannot be read or written."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self._warn = warn
        # These names are unlike any of the user's own, which the folder may hold too.
        self.runs = folder / "tfci-runs"
        self._index_file = folder / "tfci-index.sqlite"
        # SQLite's own locks do not cover the folders, or an index that is being replaced.
        self._lock = filelock.FileLock(folder / "tfci-index.lock", timeout=_LOCK_SECONDS)

    def entries(self) -> list[Entry]:
        """Return every entry, newest first."""
        stamps = self._stamps()
        if not (stamps or self._index_file.exists()):
            return []

        def from_index(opened: "index.Index") -> list[Entry]:
            self._follow_folders(opened, stamps)
            return opened.entries()

        found = self._ask(from_index, lambda: [self._read(folder)[0] for folder in stamps])
        return sorted(found, key=lambda entry: (-entry.started_ns, entry.folder))

    def latest_folders(self, fingerprint: str, most: int) -> list[str]:
        """Return the folders of the latest runs with a fingerprint that have ended, newest first.

        Every run asks, so the index is taken as it is.
        """

        def from_folders() -> list[str]:
            runs = (one for one in self.entries() if one.kind == "run" and one.has_ended)
            return [run.folder for run in runs if run.fingerprint == fingerprint][:most]

        if not self.runs.is_dir():
            return []
        return self._ask(lambda opened: opened.latest_folders(fingerprint, most), from_folders)

    def outcomes(self, labels: Collection[str], entries: Iterable[Entry]) -> dict[str, dict[str, TestRuns]]:
        """Return what some of the entries saw of some tests, by label and then by the run's ID."""
        folders = {entry.folder for entry in entries if not os.path.isabs(entry.folder)}

        def from_folders() -> dict[str, dict[str, TestRuns]]:
            found: dict[str, dict[str, TestRuns]] = {label: {} for label in labels}
            for entry, tests in map(self._read, folders):
                for label in found.keys() & tests:
                    found[label][entry.id] = tests[label]
            return found

        if not (folders and labels):
            return {label: {} for label in labels}
        return self._ask(lambda opened: opened.outcomes(labels, folders), from_folders)

    def failed_tests(self) -> set[str]:
        """Return the tests that have ever failed in a run of theirs."""

        def from_folders() -> set[str]:
            outcomes = (self._read(folder)[1].items() for folder in self._stamps())
            return {label for some in outcomes for label, test in some if test.failed_runs}

        return self._ask(lambda opened: opened.failed_tests(), from_folders) if self._owners() else set()

    def folder_of(self, entry: Entry) -> Path:
        return self.runs / entry.folder

    def record_in(self, folder: str) -> RunRecord | None:
        """Return a run's record. If that is damaged, its result still tells what failed."""
        try:
            return read_record(self.runs / folder)
        except UsageError:
            record = record_from_result(self.runs / folder)
        # Nothing shows any more that it was not an import.
        return record and replace(record, kind="probe" if "/" in folder else "import")

    def has_finished(self, run_id: str) -> bool:
        """Return whether a run is here as it was at its end."""
        return verdict_in(self.runs / run_id) not in (None, "running")

    def make_folder(self, folder: str) -> Path:
        """Make the folder for a run's files. Fill it, and then call `add`."""
        make_git_ignored_folder(self.folder)
        (self.runs / folder).mkdir(parents=True, exist_ok=True)
        return self.runs / folder

    def add(self, record: RunRecord, folder: str) -> None:
        """Write a run's record beside its other files, in place of any that is there."""
        path = self.make_folder(folder) / output_folder.RECORD
        write_atomically(path, record_json(record))
        if _HAS_SQLITE:
            stamp = _stamp(str(path.parent))
            entry, tests = self._indexed(record, folder)
            with self._lock:
                self._use_index(lambda opened: opened.put(entry, stamp, tests))

    def prune(self, limits: Limits, *, keep: str) -> None:
        """Remove the oldest runs that are past the limits, but not the folder `keep`."""
        if _HAS_SQLITE:
            count, size = self._use_index(lambda opened: opened.totals())
            if count == len(self._owners()) and not limits.are_exceeded(count, size):
                return
        with self._lock:
            entries = self.entries()
            owners = {entry.owner for entry in entries}
            if limits.are_exceeded(len(owners), sum(entry.size for entry in entries)):
                for owner in owners - _owners_to_keep(entries, limits.with_room(), keep):
                    remove_tree(self.runs / owner)
                self.entries()

    def size(self) -> int:
        index_size = self._index_file.stat().st_size if self._index_file.exists() else 0
        return index_size + sum(folder_size(self.runs / owner) for owner in self._owners())

    def remove(self) -> None:
        """Remove every run and the index, but nothing else that the folder holds."""
        with self._lock:
            for owner in self._owners():
                remove_tree(self.runs / owner)
            self._remove_index()

    def _owners(self) -> list[str]:
        try:
            with os.scandir(self.runs) as found:
                return [one.name for one in found if RUN_ID.fullmatch(one.name) and one.is_dir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _stamps(self) -> dict[str, int]:
        """Return the stamp of each run, by its folder."""
        return {folder: stamp for owner in self._owners() for folder, stamp in self._runs_in(owner)}

    def _runs_in(self, folder: str) -> Iterator[tuple[str, int]]:
        with contextlib.suppress(FileNotFoundError):  # Another process is pruning it.
            with os.scandir(os.path.join(self.runs, folder)) as found:
                by_name = {one.name: one for one in found}
            if not by_name.keys().isdisjoint(_RUN_FILES):
                yield folder, _stamp(os.path.join(self.runs, folder))
            if folder.count("/") < _DEEPEST_RUN:
                for name, one in by_name.items():
                    if (
                        name != output_folder.TARGET_LOGS
                        and name.isprintable()
                        and one.is_dir(follow_symlinks=False)
                    ):
                        yield from self._runs_in(f"{folder}/{name}")

    def _follow_folders(self, opened: "index.Index", stamps: Mapping[str, int]) -> None:
        """Bring the index up to date with folders that were copied in, replaced or removed."""
        if opened.stamps() == stamps:
            return
        with self._lock:
            stamps, known = self._stamps(), opened.stamps()
            opened.remove(known.keys() - stamps.keys())
            for folder, stamp in stamps.items():
                if known.get(folder) != stamp:
                    entry, tests = self._read(folder)
                    opened.put(entry, stamp, tests)
            opened.commit()

    def _read(self, folder: str) -> tuple[Entry, Mapping[str, TestRuns]]:
        """Return what the index holds for a folder. One that is damaged has an entry too, so that it ages."""
        path = self.runs / folder
        with contextlib.suppress(UsageError, OSError):
            if record := self.record_in(folder):
                return self._indexed(record, folder)
        modified = path.stat().st_mtime_ns if path.exists() else 0
        return Entry(path.name, "run", folder, modified, "", "", "damaged", size=folder_size(path)), {}

    def _indexed(self, record: RunRecord, folder: str) -> tuple[Entry, Mapping[str, TestRuns]]:
        if "/" not in folder:
            record = replace(record, id=folder)
        path = self.runs / folder
        # The runs that it owns count for themselves.
        files = sum(file.stat().st_size for file in path.iterdir() if file.is_file())
        size = files + folder_size(path / output_folder.TARGET_LOGS) + _BYTES_PER_OUTCOME * len(record.tests)
        tests = dict(record.tests)
        for label, test in record.tests.items():
            if test.symptoms and sum(map(len, test.symptoms)) > _MOST_SYMPTOM_CHARACTERS:
                tests[label] = test._replace(symptoms=Counter())
        return entry_of(record, folder)._replace(size=size), tests

    def _ask(self, from_index: "Callable[[index.Index], T]", from_folders: Callable[[], T]) -> T:
        """Get an answer from the index, or from the folders if no current index can be had."""
        if _HAS_SQLITE:
            try:
                return self._use_index(from_index)
            except index.LaterFormat:
                raise
            except (CannotRun, OSError):  # It is locked, or its disk is full or read-only.
                pass
        return from_folders()

    def _use_index(self, action: "Callable[[index.Index], T]") -> T:
        """Call a function with the index, which is first made again if it is missing, old or damaged."""
        with contextlib.suppress(index.Unusable), index.opened(self._index_file) as opened:
            return action(opened)
        with self._lock:
            try:
                # Another process may have made it in the meantime.
                with index.opened(self._index_file) as opened:
                    return action(opened)
            except index.Unusable as damage:
                if str(damage):
                    self._warn(
                        f"The history's index {self._index_file} is damaged ({damage}), so it is made again."
                    )
            self._rescue_repeats()
            self._remove_index()
            with index.opened(self._index_file, create=True) as opened:
                self._follow_folders(opened, self._stamps())
                return action(opened)

    def _rescue_repeats(self) -> None:
        """Give a record to each run of an earlier release of which the index knows more than its folder."""
        from tfci.runs import upgrade

        stamps = self._stamps()
        for folder, counts in index.repeated_tests(self._index_file).items():
            path = self.runs / str(folder) / output_folder.RECORD
            with contextlib.suppress(UsageError):
                if folder in stamps and not path.exists() and (record := read_record(path.parent)):
                    write_atomically(path, record_json(upgrade.with_repeats(record, counts)))

    def _remove_index(self) -> None:
        for path in (self._index_file, Path(f"{self._index_file}-journal")):
            path.unlink(missing_ok=True)


def _stamp(folder: str) -> int:
    """Return a checksum of the size and the start of a run's files. Unlike times, those survive a copy."""
    stamp = 0
    for name in _RUN_FILES:
        with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb", buffering=0) as file:
            stamp = zlib.crc32(file.read(_STAMPED_BYTES), stamp + os.fstat(file.fileno()).st_size)
    return stamp


def _owners_to_keep(entries: Sequence[Entry], limits: Limits, keep: str) -> set[str]:
    """Return the newest runs that fit the limits, with `keep` and those that `--failed` needs next."""
    sizes: Counter[str] = Counter()  # Newest first. Probes and trials go with the entry that owns them.
    for entry in entries:
        sizes[entry.owner] += entry.size
    # The run that is going on may yet pass, and then the red one before it is the latest.
    ended = [run for run in runs_of_jobs(entries) if (run.id, run.verdict) != (keep, "running")]
    kept = {keep}
    if red := next((run for run in ended if run.is_red), None):
        kept.update(run.owner for run in since_exhaustive_run(red, ended) if run.is_red)
    total = sum(sizes[owner] for owner in kept)
    for owner in (owner for owner in sizes if owner not in kept):
        total += sizes[owner]
        if limits.are_exceeded(len(kept) + 1, total):
            break
        kept.add(owner)
    return kept
