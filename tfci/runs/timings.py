"""The tables of test times in the shared history, by which shards are balanced.

Records come and go with every push, so two shards could not agree on what they say. A table never changes,
has the moment of its push in its name, and outlasts any retry of a pipeline that may have used it. One that
is out of date only costs balance, so a new one is written only if it is worth its room.
"""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from tfci.record import RunRecord
from tfci.util.files import digest

Times = dict[str, float]  # Seconds, by label.
MOST_TABLES, MOST_BYTES = 1000, 12 << 20
_DAY = 24 * 3600
KEPT_SECONDS = 35 * _DAY  # GitHub reruns a job for 30 days.
_TABLES_WITHOUT_PAUSE = 10  # A job that has so many gets one a day.
_RUNS_TIMED = 9
_SHIFT_OF_ALL, _SHIFT_OF_ONE = 0.1, 0.01  # As shares of all tests' time.
_NAME = re.compile(r"times-([0-9]{1,12})-([0-9a-f]{8})-([0-9a-f]{8})\.json")


class JobKey(NamedTuple):
    """The hashes of a project, and of a job with its profiles."""

    project: str
    job: str

    @classmethod
    def of(cls, record: RunRecord) -> "JobKey":
        job = json.dumps([record.invocation.job, record.invocation.profiles])
        return cls(digest(json.dumps(record.project).encode())[:8], digest(job.encode())[:8])


class Table(NamedTuple):
    """What a table's name says."""

    since: int  # In seconds from the epoch.
    key: JobKey

    @property
    def name(self) -> str:
        return f"times-{self.since}-{self.key.project}-{self.key.job}.json"


def table_named(name: str) -> Table | None:
    found = _NAME.fullmatch(name)
    return Table(int(found[1]), JobKey(found[2], found[3])) if found else None


def parse(data: bytes) -> Times:
    """Return a table's times. A damaged one has none, for every shard alike."""
    try:
        return TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1e7)]]).validate_json(data)
    except ValueError:
        return {}


def in_force(tables: Iterable[Table], key: JobKey, moment: int) -> Table | None:
    """Return the job's latest table at some moment, or else that of any job of its project."""
    pushed = [table for table in tables if table.since <= moment and table.key.project == key.project]
    return max(pushed, key=lambda table: (table.key == key, table), default=None)


def to_keep(tables: Collection[Table], records: Iterable[RunRecord], now: int) -> list[Table]:
    """Return the tables that a pipeline may still need."""
    keys = set(map(JobKey.of, records))
    replaced: dict[JobKey, int] = {}
    kept = []
    for table in sorted(tables, reverse=True):
        last_in_force = replaced.get(table.key, now if table.key in keys else table.since)
        if now - last_in_force < KEPT_SECONDS:
            kept.append(table)
        replaced[table.key] = table.since
    return kept


def new_tables(
    sizes: Mapping[Table, int],
    read: Callable[[Table], Times],
    records: Sequence[RunRecord],
    new: Iterable[RunRecord],
    now: int,
) -> dict[Table, bytes]:
    """Return the tables to add to those of some sizes. `records` are all, newest first, with the `new`."""
    added: dict[Table, bytes] = {}
    room = MOST_BYTES - sum(sizes.values())
    for key in sorted({JobKey.of(record) for record in new if record.kind == "run"}):
        own = sorted(table for table in sizes if table.key == key)
        if len(own) >= _TABLES_WITHOUT_PAUSE and now - own[-1].since < _DAY:
            continue
        before = read(own[-1]) if own else {}
        times = _times_in([one for one in records if one.kind == "run" and JobKey.of(one) == key], before)
        data = json.dumps(times, sort_keys=True, separators=(",", ":")).encode()
        if _has_shifted(before, times) and len(data) <= room and len(sizes) + len(added) < MOST_TABLES:
            added[Table(max(now, own[-1].since + 1) if own else now, key)] = data
            room -= len(data)
    return added


def _times_in(newest_first: Sequence[RunRecord], before: Times) -> Times:
    """Return each test's median time of late. Without a whole run, a test that none had keeps its old one."""
    samples: dict[str, list[float]] = defaultdict(list)
    for record in newest_first:
        for label, test in record.tests.items():
            if test.is_built and len(samples[label]) < _RUNS_TIMED:
                samples[label].append(min(max(test.seconds, 0), 1e7))
    times = {label: round(statistics.median(seconds), 2) for label, seconds in samples.items()}
    latest = newest_first[0] if newest_first else None
    return times if latest and (latest.scope, latest.verdict) == ("whole", "passed") else before | times


def _has_shifted(before: Times, now: Times) -> bool:
    shifts = [abs(seconds - before.get(label, 0)) for label, seconds in now.items()]
    total = sum(now.values())
    return sum(shifts) > _SHIFT_OF_ALL * total or max(shifts, default=0) > _SHIFT_OF_ONE * total
