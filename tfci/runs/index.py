"""The history's index in SQLite. It is only a cache of the records in the runs' folders."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tfci.errors import CannotRun
from tfci.record import TestRuns
from tfci.runs.entries import Entry, storable

FORMAT = 3
_BUSY_SECONDS = 3
_COLUMNS = ", ".join(f'"{name}"' for name in Entry._fields)
# Outcomes are ordered by run, so that adding or pruning one touches few pages. A test's own are found by a
# look-up in each run.
_SCHEMA = f"""
BEGIN;
CREATE TABLE runs (number INTEGER PRIMARY KEY, stamp INTEGER, {_COLUMNS}, UNIQUE (folder));
CREATE TABLE labels (number INTEGER PRIMARY KEY, label TEXT UNIQUE);
CREATE TABLE outcomes (
    run INTEGER, label INTEGER, status TEXT, runs INTEGER, failed_runs INTEGER, symptoms TEXT, millis INTEGER,
    PRIMARY KEY (run, label)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ADD_OUTCOME = "INSERT OR REPLACE INTO outcomes SELECT ?, number, ?, ?, ?, ?, ? FROM labels WHERE label = ?"
_OUTCOMES = """
SELECT runs.id, status, outcomes.runs, failed_runs, symptoms, millis
FROM runs CROSS JOIN outcomes ON run = runs.number AND label = (SELECT number FROM labels WHERE label = ?)
WHERE runs.number IN wanted
"""
_REPEATED_TESTS = """
SELECT folder, labels.label, outcomes.runs, failed_runs
FROM outcomes JOIN runs ON run = runs.number JOIN labels ON outcomes.label = labels.number
WHERE outcomes.runs > 1
"""


class LaterFormat(CannotRun):
    """The index is of a later tfci, and so the runs' folders may be too."""


class Unusable(Exception):
    """The index must be made again. The message says how it is damaged, and is empty if it is not."""


class Index:
    """An open index. A run's stamp tells whether its folder still holds what was indexed."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._database = connection

    def entries(self) -> list[Entry]:
        return list(map(Entry._make, self._database.execute(f"SELECT {_COLUMNS} FROM runs")))

    def latest_folders(self, fingerprint: str, most: int) -> list[str]:
        """Return the folders of the latest runs that tested in one way and have ended, newest first."""
        query = (
            "SELECT folder FROM runs WHERE fingerprint = ? AND kind = 'run' AND verdict != 'running' "
            "ORDER BY started_ns DESC LIMIT ?"
        )
        return [folder for (folder,) in self._database.execute(query, [fingerprint, most])]

    def stamps(self) -> dict[str, int]:
        """Return each run's stamp, by its folder."""
        return dict(self._database.execute("SELECT folder, stamp FROM runs"))

    def totals(self) -> tuple[int, int]:
        """Return the number of run folders, and their size."""
        query = (
            "SELECT count(DISTINCT substr(folder, 1, instr(folder || '/', '/') - 1)), total(size) FROM runs"
        )
        count, size = self._database.execute(query).fetchone()
        return count, int(size)

    def outcomes(self, labels: Iterable[str], folders: Collection[str]) -> dict[str, dict[str, TestRuns]]:
        """Return what the runs in some folders saw of some tests, by label and then by the run's ID."""
        database = self._database
        database.execute("CREATE TEMP TABLE wanted (number INTEGER PRIMARY KEY)")
        database.executemany("INSERT INTO wanted SELECT number FROM runs WHERE folder = ?", zip(folders))
        return {
            label: {
                run_id: TestRuns(status, runs, failed_runs, _symptoms(symptoms), millis / 1000)
                for run_id, status, runs, failed_runs, symptoms, millis in database.execute(
                    _OUTCOMES, [storable(label)]
                )
            }
            for label in labels
        }

    def failed_tests(self) -> set[str]:
        query = "SELECT label FROM labels WHERE number IN (SELECT label FROM outcomes WHERE failed_runs)"
        return {label for (label,) in self._database.execute(query)}

    def put(self, entry: Entry, stamp: int, tests: Mapping[str, TestRuns]) -> None:
        """Add an entry, in place of any with its folder."""
        database = self._database
        self.remove([entry.folder])
        marks = ", ".join("?" * len(entry))
        insert = f"INSERT INTO runs (stamp, {_COLUMNS}) VALUES (?, {marks})"
        run = database.execute(insert, [stamp, *entry]).lastrowid
        labels = list(map(storable, tests))
        database.executemany("INSERT OR IGNORE INTO labels (label) VALUES (?)", zip(labels))
        rows = (
            (
                run,
                status,
                runs,
                failed_runs,
                json.dumps(symptoms) if symptoms else "",
                round(1000 * seconds),
                label,
            )
            for label, (status, runs, failed_runs, symptoms, seconds) in zip(
                labels, tests.values(), strict=True
            )
        )
        database.executemany(_ADD_OUTCOME, rows)

    def commit(self) -> None:
        self._database.commit()

    def remove(self, folders: Iterable[str]) -> None:
        for folder in folders:
            self._database.execute(
                "DELETE FROM outcomes WHERE run = (SELECT number FROM runs WHERE folder = ?)", [folder]
            )
            self._database.execute("DELETE FROM runs WHERE folder = ?", [folder])


@contextmanager
def opened(path: Path, *, create: bool = False) -> Iterator[Index]:
    """Open an index for one transaction. Raise Unusable if it must be made again, and else CannotRun."""
    if not (create or path.exists()):
        raise Unusable
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as connection, connection:
            # A kill still cannot damage it. A power cut can, and then it is made again.
            connection.execute("PRAGMA synchronous = OFF")
            if create:
                connection.executescript(_SCHEMA)
            version = _format_of(connection)
            if version > FORMAT:
                raise LaterFormat(f"{path} has format {version}, from a later tfci.", "Upgrade tfci.")
            if version != FORMAT:
                raise Unusable
            yield Index(connection)
    except UnicodeDecodeError:
        raise Unusable("it holds bytes that are no text") from None
    except sqlite3.Error as error:
        # A lock, a full disk or a lack of permission is no fault of the file's.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR) and not create:
            raise Unusable(str(error)) from None
        raise CannotRun(f"{path}: {error}.") from None


def repeated_tests(path: Path) -> dict[str, dict[str, tuple[int, int]]]:
    """Return the runs and failed runs of each test that ran more than once, by folder and label.

    This reads an index of any format so far, and gives nothing for one that is missing or damaged.
    """
    found: dict[str, dict[str, tuple[int, int]]] = {}
    if path.exists():
        with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(path)) as connection:
            for folder, label, runs, failed_runs in connection.execute(_REPEATED_TESTS):
                found.setdefault(folder, {})[label] = (runs, failed_runs)
    return found


def _format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _symptoms(text: str) -> Counter[str]:
    try:
        return Counter(dict(json.loads(text))) if text else Counter()
    except (ValueError, TypeError):
        return Counter()
