"""Copying a job's artifacts to the staging folder, each with a record of where it came from.

A record is named by its own hash and never changed, so concurrent jobs cannot disturb each other's. It is
written before its file, and counts only for the bytes whose checksum it has. A run that passes then leaves
a marker. The field names of a record are stored keys.
"""

import json
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from tfci.errors import CannotRun, CheckFailed, UsageError
from tfci.events import Notifier
from tfci.release import storage
from tfci.release.storage import Store
from tfci.result import Image
from tfci.util import documents
from tfci.util.files import digest, sha256

FORMAT = 1
# The part of a staging folder that is tfci's own.
OWN_FOLDER = ".tfci/"
_RECORDS = f"{OWN_FOLDER}records/"
_PASSED = f"{OWN_FOLDER}passed/"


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


def stage(files: Iterable[Path], store: Store, provenance: Provenance, notifier: Notifier) -> None:
    """Store each file under its own name. It takes the place of another build of the same commit."""
    by_name: dict[str, Path] = {}
    for file in files:
        if by_name.setdefault(file.name, file) != file:
            raise UsageError(
                f"{by_name[file.name]} and {file} would be staged under one name.", "Rename one."
            )
    if not by_name:
        raise CannotRun(
            f"There is nothing to stage in {store.uri}.", "Check that the build made its artifacts."
        )
    for name, file in by_name.items():
        _stage_one(file, Record(name, name, sha256(file), provenance), store, notifier)


def _stage_one(file: Path, record: Record, store: Store, notifier: Notifier) -> None:
    address, ours = store.uri + record.path, record.provenance
    same = store.matches(record.path, file)
    if same is not False:
        _write_record(store, record)
    if same is None:
        if storage.put_new(store, record.path, file):
            notifier.info(f"Staged {address} ({storage.size_of(file)})")
            return
    elif same:
        notifier.info(f"Already staged: {address}")
        return

    theirs = [
        other.provenance
        for other in read_records(store, store.files())
        if other.path == record.path and other.sha256 != record.sha256
    ]
    night = _night(ours)
    if theirs and record.path == record.name and night not in map(_night, theirs):
        # An archive has the same name every night.
        _stage_one(file, replace(record, path=f"{OWN_FOLDER}{night}/{record.name}"), store, notifier)
    elif theirs and all(one.commit != ours.commit for one in theirs):
        commit = (theirs[0].commit or "unknown")[:12]
        raise CheckFailed(
            f"{address} is already staged with other bytes, from commit {commit}.",
            "Remove that file, or give each commit a folder: put ${commit} in staging.uri.",
        )
    elif ours.dirty and not all(one.dirty for one in theirs):
        raise CheckFailed(
            f"{address} is already staged from a clean checkout, and this one has uncommitted changes.",
            "Commit them, or remove that file.",
        )
    else:
        _keep_copy(record, store)
        _write_record(store, record)
        store.put(record.path, file, overwrite=True)
        notifier.info(f"Staged {address} ({storage.size_of(file)}), in place of an earlier build")


def _night(provenance: Provenance) -> str:
    return provenance.date or ("nightly" if provenance.is_nightly else "undated")


def _keep_copy(record: Record, store: Store) -> None:
    """Copy the file that is about to be replaced. An upload may have published it in some places only."""
    with tempfile.TemporaryDirectory(prefix="tfci-") as folder:
        copy = Path(folder, "replaced")
        storage.download(store, record.path, copy)
        store.put(replaced_path(record.name, sha256(copy)), copy, overwrite=False)


def replaced_path(name: str, sha256: str) -> str:
    """Return where a staged file is kept once another has taken its place."""
    return f"{OWN_FOLDER}replaced/{sha256[:16]}/{name}"


def _write_record(store: Store, record: Record) -> None:
    data = json.dumps({"format": FORMAT, **asdict(record)}, indent=1).encode()
    storage.put_bytes(store, f"{_RECORDS}{digest(data)}.json", data)


def mark_as_passed(store: Store, run: str) -> None:
    storage.put_bytes(store, _PASSED + run, b"passed\n")


def passed_runs(paths: Iterable[str]) -> set[str]:
    """Return the IDs of the runs that passed, given the staging folder's files."""
    marked = {path.removeprefix(_PASSED) for path in paths if path.startswith(_PASSED)}
    return marked | {""}  # Release 0.2.0 recorded no ID, and left no marker.


def read_records(store: Store, names: Iterable[str]) -> list[Record]:
    """Read the records among a staging folder's files."""
    adapter = TypeAdapter(Record)
    found = []
    for name in names:
        if not (name.startswith(_RECORDS) and name.endswith(".json")):
            continue
        uri, hint = f"{store.uri}{name}", "Remove it, and run that file's job again."
        data = storage.get_bytes(store, name)
        about = "It records where a staged file came from."
        with documents.refusing_damage(uri, hint, about=about, error=CheckFailed):
            found.append(adapter.validate_python(documents.parse(data, uri, FORMAT, error=CannotRun)))
    return found
