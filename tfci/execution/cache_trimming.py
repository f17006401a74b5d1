"""Choosing what stays in `cache.dir`, and deleting the rest. The caller makes sure that nothing uses it.

A file's time says when it was last used. A ledger has what the files cannot tell: which entries are new,
which job needs each, and their times, for a restore that resets them.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from tfci.bazel.cache_entries import Contents, Entry, File, files_in
from tfci.result import SavedCache
from tfci.util.files import atomic_writer, digest
from tfci.workspace.cache_folder import ACTION_LOG, CacheFolder

DEFAULT_MAX_SIZE = 2 << 30
# With no cache.max_size, the cache may grow to this many times what its jobs need.
_HEADROOM = 1.4
_JOB_KEPT_SECONDS = 14 * 24 * 3600
_NEW_SHARE_WORTH_SAVING = 0.01
_ANALYSIS = re.compile(r"base-[0-9a-f]+\.json\.gz")
_ARCHIVE_PRECISION = 2  # A zip file rounds times to this many seconds.


@dataclass(frozen=True)
class Use:
    """What has just used the cache."""

    job: str  # The same for each run of a job with the same profiles and arguments.
    started: float
    command_started: float  # Earlier for a cell of a matrix.
    is_complete: bool = False  # It looked up every entry that the job needs.


_Time = Annotated[float, Field(ge=0, le=1 << 40)]


@dataclass
class _Ledger:
    trimmed: _Time = 0  # When. The ledger's file has this time too.
    entries: dict[str, tuple[_Time, _Time]] = field(default_factory=dict)  # When each was added, and used.
    jobs: dict[str, tuple[_Time, list[str]]] = field(default_factory=dict)  # When each ran, and its entries.


_LEDGER = TypeAdapter(_Ledger)


def trim(cache: CacheFolder, max_size: int | None, use: Use, *, dry_run: bool = False) -> SavedCache:
    """Delete the entries that do not fit, and all that belongs to no whole entry. Return what is left."""
    ledger, now = _read_ledger(cache), time.time()
    contents, entries = _read(cache)
    fresh = {key for key, entry in entries.items() if entry.head.modified > ledger.trimmed}
    jobs = {name: job for name, job in ledger.jobs.items() if now - job[0] < _JOB_KEPT_SECONDS}
    # A warm server, a selection or a failed build leaves entries untouched that the job still needs.
    earlier = () if use.is_complete else ledger.jobs.get(use.job, (0, ()))[1]
    jobs[use.job] = (now, list(fresh.union(earlier)))
    needed = {key for _, keys in jobs.values() for key in keys if key in entries}

    def rank(key: str) -> tuple[int, float]:
        entry = entries[key]
        if entry.head.modified >= use.started:
            # If not all of these fit, the small ones give the most hits.
            return 0, entry.head.size + sum(file.size for file in entry.parts)
        return 1 if key in needed else 2, -entry.head.modified

    if max_size is None:
        limit = min(DEFAULT_MAX_SIZE, _HEADROOM * _size(entries[key] for key in needed))
    else:
        limit = max_size or float("inf")
    kept = _first_that_fit(entries, sorted(entries, key=rank), limit)
    times = {
        key: (ledger.entries.get(key, (now,))[0], min(entry.head.modified, now))
        for key, entry in kept.items()
    }
    if not dry_run:
        _delete_all_but(contents, list(kept.values()))
        _remove_empty_downloads(cache.downloads)
        jobs = {name: (ran, [key for key in keys if key in kept]) for name, (ran, keys) in jobs.items()}
        _write_ledger(cache, _Ledger(now, times, jobs))
    new = [entry for key, entry in kept.items() if times[key][0] >= use.command_started]
    size, before = _size(kept.values()), sum(file.size for file in contents.files())
    return SavedCache(size, _is_worth_saving(new, len(kept), size), before - size)


def repair(cache: CacheFolder) -> None:
    """Make a restored cache fit for use: drop damaged entries, and give the others their times again."""
    ledger, now = _read_ledger(cache), time.time()
    contents, entries = _read(cache)
    _delete_all_but(contents, contents.entries)
    were_reset = ledger.entries and abs(cache.ledger.stat().st_mtime - ledger.trimmed) > _ARCHIVE_PRECISION
    times = {}
    for key, entry in entries.items():
        used = min(entry.head.modified, now)
        if were_reset and key in ledger.entries:
            used = ledger.entries[key][1]
        if used != entry.head.modified:
            os.utime(entry.head.path, (used, used))
        times[key] = (0.0, used)  # What was restored has been saved.
    _write_ledger(cache, _Ledger(min(ledger.trimmed, now), times, ledger.jobs))


def _read(cache: CacheFolder) -> tuple[Contents, dict[str, Entry]]:
    """Return what the cache holds, and its entries by a key that is the same on any machine."""
    contents = Contents()
    contents.add_disk_caches(cache.disk)
    contents.add_downloads(cache.downloads)
    contents.entries += map(Entry, files_in(cache.analyses, _ANALYSIS))
    contents.entries += map(Entry, files_in(cache.action_logs, ACTION_LOG))
    start = len(str(cache.top))
    return contents, {digest(os.fsencode(entry.head.path[start:])): entry for entry in contents.entries}


def _first_that_fit(entries: dict[str, Entry], order: Iterable[str], limit: float) -> dict[str, Entry]:
    kept, total = {}, 0
    files: set[File] = set()
    for key in order:
        entry = entries[key]
        added = [file for file in (entry.head, *entry.parts) if file not in files]
        size = sum(file.size for file in added)
        if total + size <= limit:
            kept[key], total = entry, total + size
            files.update(added)
    return kept


def _files_of(entries: Iterable[Entry]) -> set[File]:
    return {file for entry in entries for file in (entry.head, *entry.parts)}


def _size(entries: Iterable[Entry]) -> int:
    return sum(file.size for file in _files_of(entries))


def _is_worth_saving(new: Sequence[Entry], count: int, size: int) -> bool:
    """Return whether the new entries matter, in a cache of some number of entries and bytes."""
    new = [entry for entry in new if not ACTION_LOG.fullmatch(os.path.basename(entry.head.path))]
    if not new:
        return False
    if any(_ANALYSIS.fullmatch(os.path.basename(entry.head.path)) for entry in new):
        return True
    return len(new) >= _NEW_SHARE_WORTH_SAVING * count or _size(new) >= _NEW_SHARE_WORTH_SAVING * size


class StillInUse(Exception):
    """A program that tfci does not know of has used the cache since it was read."""


def _delete_all_but(contents: Contents, kept: Sequence[Entry]) -> None:
    """Delete the heads first, so that a kill at any moment leaves only whole entries."""
    spared = _files_of(kept)
    for file in contents.files():
        if file not in spared:
            with contextlib.suppress(FileNotFoundError):
                if os.lstat(file.path).st_mtime != file.modified:
                    raise StillInUse
                os.unlink(file.path)


def _remove_empty_downloads(folder: Path) -> None:
    """Remove the folders of the downloads that have been deleted."""
    for download in folder.glob(f"*/{'[0-9a-f]' * 40}*"):
        with contextlib.suppress(OSError):
            download.rmdir()


def _read_ledger(cache: CacheFolder) -> _Ledger:
    try:
        return _LEDGER.validate_json(cache.ledger.read_bytes())
    except (OSError, ValidationError):
        return _Ledger()  # Then every entry counts as needed.


def _write_ledger(cache: CacheFolder, ledger: _Ledger) -> None:
    with atomic_writer(cache.ledger) as file:
        file.write(_LEDGER.dump_json(ledger))
    os.utime(cache.ledger, (ledger.trimmed, ledger.trimmed))
