"""The history's index in SQLite. The runs' own folders hold the truth, so it can always be made again."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from tfci.errors import CannotRun
from tfci.runs.entries import Entry, Outcome, storable

FORMAT = 2
_BUSY_SECONDS = 3
_COLUMNS = ", ".join(f'"{name}"' for name in Entry._fields)
# Outcomes are ordered by run, so that adding or pruning one touches few pages. A test's own are found by a
# look-up in each run.
_SCHEMA = f"""
CREATE TABLE runs (number INTEGER PRIMARY KEY, {_COLUMNS}, UNIQUE (id));
CREATE TABLE labels (number INTEGER PRIMARY KEY, label TEXT UNIQUE);
CREATE TABLE outcomes (
    run INTEGER, label INTEGER, status TEXT, millis INTEGER, runs INTEGER, failed_runs INTEGER, symptoms TEXT,
    PRIMARY KEY (run, label)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
"""
_FROM_FORMAT_1 = (
    "ALTER TABLE runs ADD variables DEFAULT ''",
    "ALTER TABLE runs ADD bazel DEFAULT ''",
    "PRAGMA user_version = 2",
)
_ADD_OUTCOME = "INSERT INTO outcomes SELECT ?, number, ?, ?, ?, ?, ? FROM labels WHERE label = ?"
_OUTCOMES = """
SELECT runs.id, status, millis, outcomes.runs, failed_runs, symptoms
FROM runs CROSS JOIN outcomes ON run = runs.number AND label = (SELECT number FROM labels WHERE label = ?)
WHERE runs.number IN wanted
"""


class Unusable(Exception):
    """The index is missing or damaged."""


class Index:
    """An open index."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._database = connection

    def entries(self) -> list[Entry]:
        """Return every entry, newest first."""
        rows = self._database.execute(f"SELECT {_COLUMNS} FROM runs ORDER BY started_ns DESC, number DESC")
        return list(map(Entry._make, rows))

    def totals(self) -> tuple[int, int]:
        """Return the number of run folders, and their size."""
        query = (
            "SELECT count(DISTINCT substr(folder, 1, instr(folder || '/', '/') - 1)), total(size) FROM runs"
        )
        count, size = self._database.execute(query).fetchone()
        return count, int(size)

    def verdict_of(self, run_id: str) -> str | None:
        row = self._database.execute("SELECT verdict FROM runs WHERE id = ?", [run_id]).fetchone()
        return row[0] if row else None

    def outcomes(self, labels: Iterable[str], run_ids: Collection[str]) -> dict[str, dict[str, Outcome]]:
        """Return what some runs saw of some tests, by label and then by run."""
        database = self._database
        database.execute("CREATE TEMP TABLE wanted (number INTEGER PRIMARY KEY)")
        database.executemany("INSERT INTO wanted SELECT number FROM runs WHERE id = ?", zip(run_ids))
        return {
            label: {
                run_id: Outcome(label, status, millis / 1000, runs, failed_runs, _symptoms(symptoms))
                for run_id, status, millis, runs, failed_runs, symptoms in database.execute(
                    _OUTCOMES, [storable(label)]
                )
            }
            for label in labels
        }

    def put(self, entry: Entry, outcomes: Sequence[Outcome]) -> None:
        """Add an entry, in place of any with its ID."""
        database = self._database
        self.remove([entry.id])
        marks = ", ".join("?" * len(entry))
        run = database.execute(f"INSERT INTO runs ({_COLUMNS}) VALUES ({marks})", entry).lastrowid
        database.executemany(
            "INSERT OR IGNORE INTO labels (label) VALUES (?)", ((one.label,) for one in outcomes)
        )
        rows = (
            (run, status, round(1000 * seconds), runs, failed_runs, _text(symptoms), label)
            for label, status, seconds, runs, failed_runs, symptoms in outcomes
        )
        database.executemany(_ADD_OUTCOME, rows)

    def remove(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            self._database.execute(
                "DELETE FROM outcomes WHERE run = (SELECT number FROM runs WHERE id = ?)", [run_id]
            )
            self._database.execute("DELETE FROM runs WHERE id = ?", [run_id])


@contextmanager
def opened(path: Path, *, create: bool = False) -> Iterator[Index]:
    """Open an index for one transaction. Raise Unusable if it must be made again, and else CannotRun."""
    if not (create or path.exists()):
        raise Unusable("it is missing")
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as connection, connection:
            # A kill still cannot damage it. A power cut can, and then it is made again.
            connection.execute("PRAGMA synchronous = OFF")
            if create:
                connection.executescript(_SCHEMA)
            if _format_of(connection) == 1:
                _upgrade(connection)
            version = _format_of(connection)
            if version > FORMAT:
                raise CannotRun(f"{path} has format {version}, from a later tfci.", "Upgrade tfci.")
            if version != FORMAT:
                raise Unusable("it has no format")
            yield Index(connection)
    except UnicodeDecodeError:
        raise Unusable("it holds bytes that are no text") from None
    except sqlite3.Error as error:
        # A lock, a full disk or a lack of permission is no fault of the file's.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR) and not create:
            raise Unusable(str(error)) from None
        raise CannotRun(f"{path}: {error}.") from None


def _format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(connection: sqlite3.Connection) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _format_of(connection) == 1:  # Another process may have been first.
            for statement in _FROM_FORMAT_1:
                connection.execute(statement)


def _text(symptoms: dict[str, int] | None) -> str | None:
    if symptoms is None:
        return None
    return json.dumps(symptoms) if symptoms else ""


def _symptoms(text: str | None) -> dict[str, int] | None:
    try:
        return None if text is None else dict(json.loads(text or "{}"))
    except (ValueError, TypeError):
        return None
