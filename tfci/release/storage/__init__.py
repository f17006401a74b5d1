"""Staging, fetching and mirroring artifacts, in a bucket (gs://) or a folder (file://)."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Protocol

from tfci.errors import CannotRun, UsageError
from tfci.release.notices import Notices
from tfci.release.storage.folder import FolderStore, local_faults, whole_file
from tfci.units import format_size


class Store(Protocol):
    """Files under one prefix, by relative names with slashes. Every fault is a CannotRun."""

    # Ends with a slash.
    uri: str

    def check_access(self) -> None: ...

    def names(self) -> list[str]: ...

    def matches(self, name: str, file: Path) -> bool | None:
        """Whether the stored file has the bytes of `file`; None if there is none."""

    def put(self, name: str, file: Path, *, overwrite: bool) -> bool:
        """Store all of the file or none of it. False if the name was taken and `overwrite` is off."""

    def get(self, name: str, file: Path) -> None: ...

    def delete(self, name: str) -> None: ...


def open_store(uri: str, key_file: Path | None = None) -> Store:
    """No request is made yet. A bucket without a key file uses Google's default credentials."""
    if uri.startswith("file://"):
        return FolderStore.from_uri(uri)
    if not uri.startswith("gs://"):
        raise UsageError(f"'{uri}' is not a storage address.", "Write gs://BUCKET/FOLDER or file:///FOLDER.")
    try:
        from tfci.release.storage.gcs import BucketStore
    except ImportError as error:
        raise CannotRun(
            f"{uri} needs google-cloud-storage, which is not installed.",
            "Install the upload extra: pip install 'tfci[upload]'",
        ) from error
    return BucketStore(uri, key_file)


def check_credentials(uri: str, key_file: Path | None = None) -> None:
    """Find missing credentials or a folder that cannot be written, without a request to the bucket."""
    open_store(uri, key_file).check_access()


def stage(files: Iterable[Path], store: Store, events: Notices) -> None:
    """Store each file under its own name. A file already there is never overwritten, and counts as done."""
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
        size = _size(file)
        same = store.matches(name, file)
        if same is None:
            if store.put(name, file, overwrite=False):
                events.info(f"Staged {store.uri}{name} ({size})")
                continue
            # Another run was quicker, or a retried request met its own first attempt.
            same = store.matches(name, file)
        if same is None:
            raise CannotRun(
                f"{store.uri}{name} was refused as taken, but is no file there.", "Look, then retry."
            )
        if same:
            events.info(f"Already staged: {store.uri}{name}")
        else:
            events.warn(
                f"{store.uri}{name} is already staged, and its bytes differ from this build's; it stays."
            )


def download(store: Store, into: Path, events: Notices) -> list[Path]:
    """Copy every stored file into a folder, and return the copies."""
    names = store.names()
    if not names:
        raise CannotRun(
            f"{store.uri} is empty.", "Run the jobs that stage artifacts first, or check the address."
        )
    for name in names:
        if _escapes(name):
            raise CannotRun(
                f"{store.uri} holds {name!r}, which is no safe file name.", "Remove it from there."
            )
    for name in names:
        with local_faults(f"write {into / name}"), whole_file(into / name) as partial:
            store.get(name, partial)
            partial.replace(into / name)
        events.info(f"Downloaded {store.uri}{name} ({_size(into / name)})")
    return [into / name for name in names]


def mirror(folder: Path, store: Store, events: Notices) -> None:
    """Make the store hold just what the folder does. Nothing is deleted until every copy has succeeded."""
    names = FolderStore(folder).names()
    if not names:
        raise CannotRun(
            f"{folder} is empty, so a mirror would empty {store.uri}.", "Stage the artifacts first."
        )
    stale = sorted(set(store.names()) - set(names))
    for name in names:
        if store.matches(name, folder / name):
            events.info(f"Up to date: {store.uri}{name}")
        else:
            store.put(name, folder / name, overwrite=True)
            events.info(f"Copied {store.uri}{name} ({_size(folder / name)})")
    for name in stale:
        store.delete(name)
        events.info(f"Deleted {store.uri}{name}")


def _escapes(name: str) -> bool:
    # Judged for Windows too, so that a staging folder is good on every machine or on none.
    odd_part = any(part in ("", ".", "..") for part in name.split("/"))
    return odd_part or "\\" in name or "\0" in name or bool(PureWindowsPath(name).drive)


def _size(file: Path) -> str:
    with local_faults(f"read {file}"):
        return format_size(file.stat().st_size)
