"""The project's shared history: a git ref whose one commit has each run's record, and the tests' times."""

import contextlib
import json
import random
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfci.errors import CannotRun, UsageError
from tfci.events import Notifier
from tfci.record import RunRecord
from tfci.runs import compaction, timings
from tfci.runs.record_file import has_lessons, parse_record, record_json
from tfci.util import documents
from tfci.util.units import format_names, format_size
from tfci.workspace.scratch_clone import Blob, ScratchClone, scratch_clone

REF = "refs/tfci/history"
FORMAT = 1
_FORMAT_FILE = "tfci-history.json"
_MOST_FILES, _MOST_BYTES = 2 * compaction.MOST_RECORDS, 2 * compaction.MOST_BYTES
_CALL_SECONDS, _PUSH_SECONDS, _LONGEST_PAUSE = 60, 600, 8
_MOST_REFUSALS = 3
_PAUSES_BEFORE_REREADING = (1, 4)
_BATCH = 20
_LESSON_SECONDS, _SEARCHED_FOR_LESSONS = 20, 500
_START_AGAIN = f"To start a new one: git push REMOTE :{REF}"


class _LaterFormat(CannotRun):
    """A later tfci has written the history."""


class _Snapshot(NamedTuple):
    """The history as one commit has it."""

    commit: str | None
    records: dict[str, RunRecord]  # By the name of the file.
    blobs: dict[str, Blob]
    damaged: list[str]


def read(root: Path, remote: str, notifier: Notifier) -> list[RunRecord]:
    """Return the records that a remote has. If there is anything wrong with it, warn and return none."""
    try:
        with scratch_clone(root, remote) as clone:
            snapshot = _fetch(clone, {})
    except (CannotRun, OSError) as error:
        notifier.warn(f"The shared history is not used. {error}")
        return []
    if snapshot.damaged:
        # The missing run may be the one that shows a test to pass.
        names = format_names(snapshot.damaged)
        notifier.warn(f"The shared history is not used, as it is damaged: {names}. The next push mends it.")
        return []
    return list(snapshot.records.values())


def with_lessons(root: Path, remote: str, fingerprint: str, most: int) -> list[RunRecord]:
    """Return the latest records with a fingerprint that have lessons about memory, newest first.

    No other record is parsed. Raise if the history cannot be read.
    """
    with scratch_clone(root, remote, _LESSON_SECONDS) as clone:
        blobs = _list(clone)[1]
        names = sorted((name for name in blobs if name[0].isdigit()), reverse=True)[:_SEARCHED_FOR_LESSONS]
        files = zip(names, clone.read([blobs[name] for name in names]), strict=True)
        wanted = ((name, data) for name, data in files if has_lessons(data) and fingerprint.encode() in data)
        records = []
        for name, data in islice(wanted, most):
            with documents.refusing_damage(name, ""):
                records.append(parse_record(data, name))
        return records


def read_times(root: Path, remote: str, key: timings.JobKey, moment: int) -> timings.Times:
    """Return the test times that a remote had for a job at some moment. Raise if it cannot be read."""
    for pause in _PAUSES_BEFORE_REREADING:
        with contextlib.suppress(CannotRun):
            return _read_times(root, remote, key, moment)
        time.sleep(pause)
    return _read_times(root, remote, key, moment)


def _read_times(root: Path, remote: str, key: timings.JobKey, moment: int) -> timings.Times:
    with scratch_clone(root, remote, _CALL_SECONDS) as clone:
        tables = _tables_in(_list(clone)[1])
        table = timings.in_force(tables, key, moment)
        return timings.parse(next(clone.read([tables[table]]))) if table else {}


def push(root: Path, remote: str, records: Iterable[RunRecord], notifier: Notifier) -> list[RunRecord]:
    """Add some records, oldest first, to a remote's history. Return those that were new to it."""
    ours = _compacted(records)
    parsed: dict[Blob, RunRecord] = {}
    deadline, refusals, pause = time.monotonic() + _PUSH_SECONDS, 0, 0.2
    while True:
        with scratch_clone(root, remote, _CALL_SECONDS) as clone:
            snapshot = _fetch(clone, parsed)
            new = [record for record in ours if _name_of(record) not in snapshot.records]
            files = _files_with(snapshot, new)
            added = [record for record in new if _name_of(record) in files]
            if not (added or snapshot.damaged):
                return []
            # This comes last, so that a new table arrives at once after the moment that it names.
            files |= _tables_with(clone, snapshot, added)
            try:
                clone.replace(REF, snapshot.commit, files, "Keep the records of tfci's runs")
                break
            except CannotRun:
                # If the ref has moved, another push came first. If not, one may have held its lock.
                refusals += clone.remote.commit_of(REF) == snapshot.commit
                if refusals == _MOST_REFUSALS or time.monotonic() > deadline:
                    raise
        pause = min(2 * pause, _LONGEST_PAUSE)
        time.sleep(random.uniform(0, pause))
    if snapshot.damaged:
        notifier.warn(f"The shared history was damaged, and has lost {format_names(snapshot.damaged)}.")
    return added


def _compacted(records: Iterable[RunRecord]) -> list[RunRecord]:
    """Compact records as they come, since a thousand whole ones may not fit in memory."""
    shared = map(compaction.to_share, records)
    kept: dict[str, RunRecord] = {}
    while batch := {_name_of(record): record for record in islice(shared, _BATCH)}:
        kept = {_name_of(record): record for record in compaction.compact((kept | batch).values())}
    return list(kept.values())


def _files_with(snapshot: _Snapshot, new: list[RunRecord]) -> dict[str, Blob | bytes]:
    """Return the files of the history once it has some further records."""
    files: dict[str, Blob | bytes] = {_FORMAT_FILE: json.dumps({"format": FORMAT}).encode()}
    for record in compaction.compact([*snapshot.records.values(), *new]):
        name = _name_of(record)
        files[name] = snapshot.blobs[name] if snapshot.records.get(name) is record else record_json(record)
    return files


def _tables_with(clone: ScratchClone, snapshot: _Snapshot, new: list[RunRecord]) -> dict[str, Blob | bytes]:
    """Return the tables of times that the history has once it has some further records."""
    now, blobs = int(time.time()), _tables_in(snapshot.blobs)
    records = sorted([*snapshot.records.values(), *new], key=lambda record: -record.started_ns)
    kept = {table: blobs[table] for table in timings.to_keep(blobs, records, now)}

    def read_table(table: timings.Table) -> timings.Times:
        return timings.parse(next(clone.read([kept[table]])))

    sizes = {table: blob.size for table, blob in kept.items()}
    tables = kept | timings.new_tables(sizes, read_table, records, new, now)
    return {table.name: content for table, content in tables.items()}


def _tables_in(blobs: dict[str, Blob]) -> dict[timings.Table, Blob]:
    return {table: blob for name, blob in blobs.items() if (table := timings.table_named(name))}


def _name_of(record: RunRecord) -> str:
    return f"{record.started_ns}-{record.id}.json"


def _list(clone: ScratchClone) -> tuple[str | None, dict[str, Blob]]:
    """Fetch the history, and return its commit and its files."""
    commit = clone.fetch(REF)
    blobs = clone.files(commit) if commit else {}
    if len(blobs) > _MOST_FILES or sum(blob.size for blob in blobs.values()) > _MOST_BYTES:
        limits = f"{_MOST_FILES:,} files or {format_size(_MOST_BYTES)}"
        raise CannotRun(f"{REF} of {clone.remote} has more than {limits}.", _START_AGAIN)
    return commit, blobs


def _fetch(clone: ScratchClone, parsed: dict[Blob, RunRecord]) -> _Snapshot:
    """Fetch and read the records. `parsed` has the files that earlier calls have read, and gains the rest."""
    commit, blobs = _list(clone)
    if commit is None:
        return _Snapshot(None, {}, {}, [])
    damaged = [] if _FORMAT_FILE in blobs else [_FORMAT_FILE]
    unread = {name: blob for name, blob in blobs.items() if not (blob in parsed or timings.table_named(name))}
    for name, data in zip(unread, clone.read(list(unread.values())), strict=True):
        try:
            with documents.refusing_damage(name, ""):
                if name == _FORMAT_FILE:
                    documents.parse(data, f"{REF} of {clone.remote}", FORMAT, error=_LaterFormat)
                else:
                    parsed[blobs[name]] = _checked(parse_record(data, name, later=_LaterFormat))
        except UsageError:
            damaged.append(name)
    records = {name: parsed[blob] for name, blob in blobs.items() if blob in parsed}
    # A run that is there twice would count twice.
    misnamed = [name for name, record in records.items() if name != _name_of(record)]
    for name in misnamed:
        del records[name]
    return _Snapshot(commit, records, blobs, [*damaged, *misnamed])


def _checked(record: RunRecord) -> RunRecord:
    """Raise ValueError unless a record's counts are such as runs can give."""
    for test in (*record.tests.values(), *record.build_failures.values()):
        has_counts = not test.symptoms or all(0 < count < 1 << 32 for count in test.symptoms.values())
        if not (has_counts and 0 <= test.failed_runs <= test.runs <= compaction.MOST_RUNS_OF_TEST):
            raise ValueError("no run gives such counts")
    if record.kind not in ("run", "trial"):
        raise ValueError("no such run is shared")
    return record
