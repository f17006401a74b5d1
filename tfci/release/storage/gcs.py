"""A folder in a Google Cloud Storage bucket as a store."""

# Google's libraries are only partly annotated.
# mypy: allow-untyped-calls

import base64
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import google.auth
import google.cloud.storage as gcs
import google_crc32c
from google.api_core.exceptions import Forbidden, NotFound, PreconditionFailed, RetryError, Unauthorized
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage.retry import DEFAULT_RETRY
from google.oauth2 import service_account

from tfci.errors import CannotRun, TfciError, UsageError
from tfci.util import log

# A request ends after this much silence, and is retried for at most this long.
SILENCE_SECONDS = 60.0
RETRY_SECONDS = 60.0
# Large files go up in pieces, which bounds memory and what a retry sends again.
CHUNK = 16 * 1024**2


class BucketStore:
    """The Store for a gs:// address."""

    def __init__(self, uri: str, key_file: Path | None) -> None:
        self._bucket_name, _, path = uri.removeprefix("gs://").partition("/")
        if not re.fullmatch(r"[a-z0-9]([a-z0-9._-]*[a-z0-9])?", self._bucket_name):
            raise UsageError(f"'{uri}' names no bucket.", "Write gs://BUCKET/FOLDER.")
        # The last slash keeps nightly/2.1 apart from nightly/2.10.
        self._prefix = "".join(f"{part}/" for part in path.split("/") if part)
        self._key_file = key_file
        self._limits = {"timeout": SILENCE_SECONDS, "retry": DEFAULT_RETRY.with_timeout(RETRY_SECONDS)}
        self.uri = f"gs://{self._bucket_name}/{self._prefix}"

    def check_access(self) -> None:
        self._credentials()

    def files(self) -> dict[str, float]:
        with self._errors("list"):
            blobs = list(self._bucket.list_blobs(prefix=self._prefix, **self._limits))
        times = {
            blob.name.removeprefix(self._prefix): blob.updated.timestamp() if blob.updated else 0.0
            for blob in blobs
        }
        # The Cloud console stands an empty object, whose name ends with a slash, for a folder.
        return {name: times[name] for name in sorted(times) if name and not name.endswith("/")}

    def folders(self) -> list[str]:
        with self._errors("list"):
            listing = self._bucket.list_blobs(prefix=self._prefix, delimiter="/", **self._limits)
            paths = [*(blob.name for blob in listing), *listing.prefixes]
        parts = (path.removeprefix(self._prefix).partition("/") for path in paths)
        return sorted({folder for folder, slash, _ in parts if folder and slash})

    def matches(self, name: str, file: Path) -> bool | None:
        with self._errors("look at", name):
            blob = self._bucket.get_blob(self._prefix + name, **self._limits)
            if blob is None:
                return None
            # Every object has a CRC32C; those uploaded in parallel parts have no MD5.
            return bool(blob.size == file.stat().st_size and blob.crc32c == _crc32c(file))

    def put(self, name: str, file: Path, *, overwrite: bool) -> bool:
        with self._errors("upload", name):
            blob = self._bucket.blob(self._prefix + name, chunk_size=CHUNK)
            # Given beforehand, the checksum makes the server refuse damaged bytes instead of storing them.
            blob.crc32c = _crc32c(file)
            try:
                blob.upload_from_filename(
                    str(file), if_generation_match=None if overwrite else 0, checksum=None, **self._limits
                )
            except PreconditionFailed:
                if overwrite:
                    raise
                return False
            return True

    def get(self, name: str, into: IO[bytes]) -> None:
        with self._errors("download", name):
            self._bucket.blob(self._prefix + name).download_to_file(into, **self._limits)

    def delete(self, name: str) -> None:
        with self._errors("delete", name), suppress(NotFound):
            self._bucket.delete_blob(self._prefix + name, **self._limits)

    @cached_property
    def _bucket(self) -> Any:
        return gcs.Client(project=None, credentials=self._credentials()).bucket(self._bucket_name)

    def _credentials(self) -> Any:
        key = self._read_key(self._key_file) if self._key_file else None
        if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
            if not emulator.startswith(("http://", "https://")):
                raise UsageError(f"STORAGE_EMULATOR_HOST is '{emulator}'.", f"Write http://{emulator}.")
            return AnonymousCredentials()  # A real key is never shown to an emulator.
        try:
            return key or google.auth.default()[0]
        except GoogleAuthError as error:
            raise CannotRun(
                f"There are no Google credentials for {self.uri}: {error}",
                "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
            ) from error

    def _read_key(self, file: Path) -> Any:
        try:
            return service_account.Credentials.from_service_account_file(str(file))
        except OSError as error:
            cause = error.strerror
        except (AttributeError, TypeError, ValueError, GoogleAuthError):
            cause = "it is not a service account's JSON key"  # The library's own words may quote the key.
        raise CannotRun(f"Cannot use the key file {file} for {self.uri}: {cause}.", "Check the key's path.")

    @contextmanager
    def _errors(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except TfciError:
            raise
        except Exception as error:  # Five libraries, with no common base class, raise through the client.
            cause = error.cause if isinstance(error, RetryError) else error
            if isinstance(cause, Forbidden | Unauthorized | GoogleAuthError):
                hint = "Check the credentials, and their rights on the bucket."
            elif isinstance(cause, NotFound):
                hint = "Check the bucket's name."
            else:
                hint = "Run again once that is fixed; finished files are kept."
            # The address of a resumable upload grants access to it.
            text = re.sub(r"upload_id=[\w-]+", "upload_id=***", str(cause) or repr(cause))
            raise CannotRun(f"Cannot {verb} {self.uri}{name}: {log.masker.text(text)[:500]}", hint) from error


def _crc32c(file: Path) -> str:
    checksum = google_crc32c.Checksum()
    with file.open("rb") as stream:
        while chunk := stream.read(1024**2):
            checksum.update(chunk)
    return base64.b64encode(checksum.digest()).decode()
