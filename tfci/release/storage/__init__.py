"""Files in a bucket (gs://) or a folder (file://), behind one interface."""

import io
import posixpath
import tempfile
from pathlib import Path
from typing import IO, Protocol

from tfci.errors import CannotRun, UsageError
from tfci.release.storage.folder import FolderStore, local_errors
from tfci.util.files import atomic_writer
from tfci.util.units import format_size


class Store(Protocol):
    """Files under one prefix, by relative names with slashes. Every error is a CannotRun."""

    # Ends with a slash.
    uri: str

    def check_access(self) -> None:
        """Raise if credentials or rights are missing, as far as that needs no request."""

    def files(self) -> dict[str, float]:
        """Return by name, in order, when each file was written. Partial files are among them."""

    def folders(self) -> list[str]:
        """Return the names of the folders at the top."""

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


def real_address(uri: str, *, follow_links: bool = True) -> str:
    """Return an address in the one form that names its folder, with a last slash."""
    if uri.startswith("file://"):
        root = FolderStore.from_uri(uri).root
        uri = "file:///" + (root.resolve() if follow_links else root).as_posix().removeprefix("/")
    scheme, separator, path = uri.partition("://")
    return f"{scheme}{separator}{posixpath.normpath(path)}/"


def put_new(store: Store, name: str, file: Path) -> bool:
    """Store a file without overwriting. Return False if the name is taken by other bytes."""
    if store.put(name, file, overwrite=False):
        return True
    # Another run was quicker, or a retried request met its own first attempt.
    same = store.matches(name, file)
    if same is None:
        raise CannotRun(
            f"{store.uri}{name} was refused as taken, but is no file there.",
            "Check whether a folder or a broken link has that name, and run again.",
        )
    return same


def put_bytes(store: Store, name: str, data: bytes, *, overwrite: bool = False) -> None:
    """Store a small file. Without `overwrite`, one that has its name stays."""
    with tempfile.TemporaryDirectory(prefix="tfci-") as folder:
        Path(folder, "data").write_bytes(data)
        store.put(name, Path(folder, "data"), overwrite=overwrite)


def get_bytes(store: Store, name: str) -> bytes:
    """Read a small file."""
    data = io.BytesIO()
    store.get(name, data)
    return data.getvalue()


def download(store: Store, name: str, path: Path) -> None:
    with local_errors(f"write {path}"), atomic_writer(path) as file:
        store.get(name, file)


def size_of(file: Path) -> str:
    """Return a local file's size, for a message."""
    with local_errors(f"read {file}"):
        return format_size(file.stat().st_size)
