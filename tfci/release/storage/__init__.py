"""Staging, fetching and mirroring artifacts, in a bucket (gs://) or a folder (file://)."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import IO, Protocol

from tfci.errors import CannotRun, UsageError
from tfci.events import Notifier
from tfci.files import atomic_writer
from tfci.release.storage.folder import FolderStore, local_errors
from tfci.units import format_size


class Store(Protocol):
    """Files under one prefix, by relative names with slashes. Every error is a CannotRun."""

    # Ends with a slash.
    uri: str

    def check_access(self) -> None:
        """Raise if credentials or rights are missing, as far as that needs no request."""

    def names(self) -> list[str]: ...

    def matches(self, name: str, file: Path) -> bool | None:
        """Return whether the stored file has the bytes of `file`, or None if there is none."""

    def put(self, name: str, file: Path, *, overwrite: bool) -> bool:
        """Store a file atomically. Return False if the name was taken and `overwrite` is off."""

    def get(self, name: str, into: IO[bytes]) -> None: ...

    def delete(self, name: str) -> None: ...


def open_store(uri: str, key_file: Path | None = None) -> Store:
    """Open a store, making no request yet. A bucket without a key file uses Google's default credentials."""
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


def stage(files: Iterable[Path], store: Store, notifier: Notifier) -> None:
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
                notifier.info(f"Staged {store.uri}{name} ({size})")
                continue
            # Another run was quicker, or a retried request met its own first attempt.
            same = store.matches(name, file)
        if same is None:
            raise CannotRun(
                f"{store.uri}{name} was refused as taken, but is no file there.", "Look, then retry."
            )
        if same:
            notifier.info(f"Already staged: {store.uri}{name}")
        else:
            notifier.warn(
                f"{store.uri}{name} is already staged, and its bytes differ from this build's; it stays."
            )


def download(store: Store, into: Path, notifier: Notifier) -> list[Path]:
    """Copy every stored file into a folder, and return the copies."""
    names = store.names()
    if not names:
        raise CannotRun(
            f"{store.uri} is empty.", "Run the jobs that stage artifacts first, or check the address."
        )
    for name in names:
        if _is_unsafe(name):
            raise CannotRun(
                f"{store.uri} holds {name!r}, which is no safe file name.", "Remove it from there."
            )
    for name in names:
        with local_errors(f"write {into / name}"), atomic_writer(into / name) as file:
            store.get(name, file)
        notifier.info(f"Downloaded {store.uri}{name} ({_size(into / name)})")
    return [into / name for name in names]


def mirror(folder: Path, store: Store, notifier: Notifier) -> None:
    """Make the store hold just what the folder does. Nothing is deleted until every copy has succeeded."""
    names = FolderStore(folder).names()
    if not names:
        raise CannotRun(
            f"{folder} is empty, so a mirror would empty {store.uri}.", "Stage the artifacts first."
        )
    stale = sorted(set(store.names()) - set(names))
    for name in names:
        if store.matches(name, folder / name):
            notifier.info(f"Up to date: {store.uri}{name}")
        else:
            store.put(name, folder / name, overwrite=True)
            notifier.info(f"Copied {store.uri}{name} ({_size(folder / name)})")
    for name in stale:
        store.delete(name)
        notifier.info(f"Deleted {store.uri}{name}")


def _is_unsafe(name: str) -> bool:
    # Judged for Windows too, so that a staging folder is good on every machine or on none.
    odd_part = any(part in ("", ".", "..") for part in name.split("/"))
    return odd_part or "\\" in name or "\0" in name or bool(PureWindowsPath(name).drive)


def _size(file: Path) -> str:
    with local_errors(f"read {file}"):
        return format_size(file.stat().st_size)
