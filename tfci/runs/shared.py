"""The project's shared history: a git ref whose one commit has a file for each run's record."""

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
from tfci.runs import compaction
from tfci.runs.record_file import parse_record, record_json
from tfci.util import documents
from tfci.util.units import format_names, format_size
from tfci.workspace.scratch_clone import Blob, ScratchClone, scratch_clone

REF = "refs/tfci/history"
FORMAT = 1
_FORMAT_FILE = "tfci-history.json"
_MOST_FILES, _MOST_BYTES = 2 * compaction.MOST_RECORDS, 2 * compaction.MOST_BYTES
_CALL_SECONDS, _PUSH_SECONDS, _LONGEST_PAUSE = 60, 600, 8
_MOST_REFUSALS = 3
_BATCH = 20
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


def _name_of(record: RunRecord) -> str:
    return f"{record.started_ns}-{record.id}.json"


def _fetch(clone: ScratchClone, parsed: dict[Blob, RunRecord]) -> _Snapshot:
    """Fetch and read the history. `parsed` has the files that earlier calls have read, and gains the rest."""
    commit = clone.fetch(REF)
    if commit is None:
        return _Snapshot(None, {}, {}, [])
    blobs = clone.files(commit)
    if len(blobs) > _MOST_FILES or sum(blob.size for blob in blobs.values()) > _MOST_BYTES:
        limits = f"{_MOST_FILES:,} files or {format_size(_MOST_BYTES)}"
        raise CannotRun(f"{REF} of {clone.remote} has more than {limits}.", _START_AGAIN)
    damaged = [] if _FORMAT_FILE in blobs else [_FORMAT_FILE]
    unread = {name: blob for name, blob in blobs.items() if blob not in parsed}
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
