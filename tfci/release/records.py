"""Staging records, which say where each staged file came from. The field names are stored keys.

A record is named by its own hash and never changed, so concurrent jobs cannot disturb each other's. It is
written before its file, and counts only for the bytes whose checksum it has. A run that passes then leaves
a marker.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from tfci.errors import CannotRun, CheckFailed
from tfci.release import storage
from tfci.release.storage import Store
from tfci.result import Image
from tfci.tree import digest

FORMAT = 1
# The part of a staging folder that is tfci's own.
FOLDER = ".tfci/"
_RECORDS = f"{FOLDER}records/"
_PASSED = f"{FOLDER}passed/"


@dataclass(frozen=True)
class Provenance:
    """The run that built a file. Release 0.2.0 did not record the fields that have defaults."""

    job: str
    commit: str | None
    dirty: bool
    profiles: tuple[str, ...]
    image: Image | None
    date: str | None  # A nightly's, if its version has a date.
    is_nightly: bool = False
    version: str = ""  # The checkout's, if it has one.
    commit_time: int = 0  # In seconds since the epoch.
    run: str = ""
    inputs: str = ""  # A hash of the flags, variables, image and Bazel.
    matrix: tuple[tuple[str, ...], ...] = ()  # The profiles of each cell of its matrix that stages files.


@dataclass(frozen=True)
class Record:
    """One staged file."""

    name: str
    path: str  # In the staging folder. It is the name, unless another night's file has taken that.
    sha256: str
    provenance: Provenance


def replaced_path(name: str, sha256: str) -> str:
    """Return where a staged file is kept once another has taken its place."""
    return f"{FOLDER}replaced/{sha256[:16]}/{name}"


def write(store: Store, record: Record) -> None:
    data = json.dumps({"format": FORMAT, **asdict(record)}, indent=1).encode()
    storage.put_bytes(store, f"{_RECORDS}{digest(data)}.json", data)


def mark_as_passed(store: Store, run: str) -> None:
    storage.put_bytes(store, _PASSED + run, b"passed\n")


def passed_runs(paths: Iterable[str]) -> set[str]:
    """Return the IDs of the runs that passed, given the staging folder's files."""
    marked = {path.removeprefix(_PASSED) for path in paths if path.startswith(_PASSED)}
    return marked | {""}  # Release 0.2.0 recorded no ID, and left no marker.


def read_all(store: Store, names: Iterable[str]) -> list[Record]:
    """Read the records among a staging folder's files."""
    adapter = TypeAdapter(Record)
    found = []
    for name in names:
        if not (name.startswith(_RECORDS) and name.endswith(".json")):
            continue
        try:
            fields = json.loads(storage.get_bytes(store, name))
            if fields["format"] != FORMAT:
                raise CannotRun(
                    f"{store.uri}{name} has format {fields['format']}, from a later tfci.", "Upgrade tfci."
                )
            found.append(adapter.validate_python(fields))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise CheckFailed(
                f"{store.uri}{name} is damaged. It records where a staged file came from.",
                "Remove it, and run that file's job again.",
            ) from None
    return found
