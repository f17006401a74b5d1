"""Copying a job's artifacts to the staging folder, each with its record."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed, UsageError
from tfci.events import Notifier
from tfci.release import records, storage
from tfci.release.records import Provenance, Record
from tfci.release.storage import Store
from tfci.util.files import sha256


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
        records.write(store, record)
    if same is None:
        if storage.put_new(store, record.path, file):
            notifier.info(f"Staged {address} ({storage.size_of(file)})")
            return
    elif same:
        notifier.info(f"Already staged: {address}")
        return

    theirs = [
        other.provenance
        for other in records.read_all(store, store.files())
        if other.path == record.path and other.sha256 != record.sha256
    ]
    night = _night(ours)
    if theirs and record.path == record.name and night not in map(_night, theirs):
        # An archive has the same name every night.
        _stage_one(file, replace(record, path=f"{records.FOLDER}{night}/{record.name}"), store, notifier)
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
        records.write(store, record)
        store.put(record.path, file, overwrite=True)
        notifier.info(f"Staged {address} ({storage.size_of(file)}), in place of an earlier build")


def _night(provenance: Provenance) -> str:
    return provenance.date or ("nightly" if provenance.is_nightly else "undated")


def _keep_copy(record: Record, store: Store) -> None:
    """Copy the file that is about to be replaced. An upload may have published it in some places only."""
    with tempfile.TemporaryDirectory(prefix="tfci-") as folder:
        copy = Path(folder, "replaced")
        storage.download(store, record.path, copy)
        store.put(records.replaced_path(record.name, sha256(copy)), copy, overwrite=False)
