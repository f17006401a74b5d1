"""Reading a wheel as a zip file, within limits so that a hostile one is refused quickly."""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tfci.errors import UsageError
from tfci.util.units import format_size

MAX_MEMBERS = 500_000
MAX_DIRECTORY = 128 * 1024**2
MAX_EXPANDED = 32 * 1024**3
# Small wheels may compress as well as they like; the ratio counts only above this size.
RATIO_APPLIES_FROM = 1024**3
MAX_RATIO = 100

_DIRECTORY_ENTRY = b"PK\x01\x02"
# What zipfile lets out on damaged input. RuntimeError covers encryption and unknown zip versions.
_ZIP_ERRORS = (BadZipFile, EOFError, OSError, OverflowError, RuntimeError, ValueError, zlib.error)


class Malformed(Exception):
    """The zip opens, but a part that a check needs is absent or damaged."""


@dataclass(frozen=True)
class Archive:
    """An open wheel. `files` leaves out the folders."""

    path: Path
    size: int
    zip: ZipFile
    files: list[ZipInfo]

    def dist_info(self) -> str:
        """Return the name of the .dist-info folder."""
        tops = {member.filename.partition("/")[0] for member in self.files}
        found = sorted(top for top in tops if top.endswith(".dist-info"))
        if len(found) != 1:
            raise Malformed(f"a wheel has one .dist-info folder; this has {', '.join(found[:5]) or 'none'}")
        return found[0]

    def chunks(self, member: ZipInfo, size: int = 1024**2) -> Iterator[bytes]:
        """Yield a member's bytes, a piece at a time."""
        # zipfile bounds what one read expands to for these two methods only.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise Malformed(f"{member.filename} is neither stored nor deflated, which PyPI refuses")
        try:
            with self.zip.open(member) as stream:
                while chunk := stream.read(size):
                    yield chunk
        except _ZIP_ERRORS as error:
            raise Malformed(f"{member.filename} is damaged: {str(error) or 'it ends early'}") from error

    def text(self, name: str, limit: int) -> str:
        """Read a member of at most `limit` bytes as UTF-8."""
        try:
            member = self.zip.getinfo(name)
        except KeyError:
            raise Malformed(f"{name} is missing") from None
        if member.file_size > limit:
            raise Malformed(f"{name} is larger than {format_size(limit)}, the most that tfci reads")
        try:
            return b"".join(self.chunks(member)).decode()
        except UnicodeDecodeError as error:
            raise Malformed(f"{name} is not UTF-8 (at byte {error.start})") from error


class _DirectoryGuard(io.BufferedReader):
    """A file that checks the zip's directory, which zipfile fetches in one read, before it is parsed.

    The member count in a zip's last record can lie, and zipfile ignores it.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_DIRECTORY:
            raise _past_limit(self.name, f"its directory is larger than {format_size(MAX_DIRECTORY)}")
        data = super().read(size)
        if data.startswith(_DIRECTORY_ENTRY) and data.count(_DIRECTORY_ENTRY) > MAX_MEMBERS:
            raise _past_limit(self.name, f"it has more than {MAX_MEMBERS:,} members")
        return data


@contextmanager
def open_wheel(path: Path) -> Iterator[Archive]:
    """Read the zip's directory, and no member."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file.", "Give the path of a .whl file.")
        file = _DirectoryGuard(io.FileIO(str(path)))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Give the path of a .whl file.") from error
    with file:
        try:
            opened = ZipFile(file)
        except _ZIP_ERRORS as error:
            file.seek(0)
            raise _unreadable(path, file.read(2)) from error
        files = [member for member in opened.infolist() if not member.filename.endswith("/")]
        archive = Archive(path, os.fstat(file.fileno()).st_size, opened, files)
        _check_declared_sizes(archive)
        yield archive


def _check_declared_sizes(archive: Archive) -> None:
    members = archive.zip.infolist()
    packed = sum(member.compress_size for member in members)
    if packed > archive.size or any(not 0 <= member.header_offset < archive.size for member in members):
        raise _unreadable(archive.path, b"PK")
    expanded = sum(member.file_size for member in members)
    if expanded > MAX_EXPANDED:
        raise _past_limit(archive.path, f"it expands to more than {format_size(MAX_EXPANDED)}")
    if expanded > max(RATIO_APPLIES_FROM, MAX_RATIO * archive.size):
        raise _past_limit(
            archive.path, f"it expands to {format_size(expanded)}, more than {MAX_RATIO} times its size"
        )


def _unreadable(path: Path, magic: bytes) -> UsageError:
    if magic == b"PK":
        return UsageError(
            f"{path} is cut off or damaged: it starts as a zip file but has no valid directory.",
            "Build or download it again.",
        )
    what = "not a zip file" if magic else "empty"
    return UsageError(f"{path} is {what}, so it is no wheel.", "Check the path, or download it again.")


def _past_limit(path: Path | str, why: str) -> UsageError:
    return UsageError(
        f"{path} is past tfci's limit for a wheel: {why}.", "Check what was packed into it, and by whom."
    )
