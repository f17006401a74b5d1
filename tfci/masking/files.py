"""Finding known secrets in files, also inside archives, and making a copy of a file without them."""

import contextlib
import errno
import importlib
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from tfci.masking.escapes import VisibleText
from tfci.masking.masker import MaskedStream, Masker

_CHUNK = 1 << 20
_OVERLAP = 64 << 10  # A longer secret is known by its lines too.
_DEEPEST_ARCHIVE = 8
_GZIP, _ZIP, _ZSTANDARD = b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd"
# Each module is loaded when it is needed, since a Python may have been built without it.
_DECOMPRESSORS = {_GZIP: "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma", _ZSTANDARD: "zstandard"}
_TAR_MARK = slice(257, 262)


def find_secret(path: Path, masker: Masker) -> str | None:
    """Return the name of a file that holds a secret, followed by that of the member if it is an archive.

    Outside plain text only distinctive secrets count, since any large binary has the others by chance.
    """
    if masker.is_empty:
        return None
    with path.open("rb") as file:
        start = file.read(_CHUNK)
        file.seek(0)
        return _find_in_file(path.name, file, masker if _is_text(start) else masker.distinctive(), 0)


def copy_masked(source: Path, target: Path, masker: Masker) -> bool:
    """Copy text, which may be gzipped, with its secrets masked. For any other file, only return False."""
    import gzip

    with source.open("rb") as file:
        opener: Callable[[Path, str], Any] = gzip.open if file.read(len(_GZIP)) == _GZIP else open
    with opener(source, "rb") as original:
        chunks = _chunks(original)
        start = next(chunks, b"")
        if not _is_text(start):
            return False
        with opener(target, "wb") as copy:
            write_masked(itertools.chain([start], chunks), copy, masker)
    if find_secret(target, masker.distinctive()):  # It only began as text.
        target.unlink()
        return False
    return True


def mask_log(path: Path, masker: Masker) -> None:
    """Mask a log of tfci's own in place, whatever bytes it has."""
    if find_secret(path, masker):
        with path.open("r+b") as log, tempfile.TemporaryFile() as masked:
            write_masked(_chunks(log), masked, masker)
            masked.seek(0)
            log.seek(0)
            shutil.copyfileobj(masked, log)
            log.truncate()


def write_masked(chunks: Iterable[bytes], file: IO[bytes], masker: Masker) -> None:
    stream = MaskedStream(masker)
    file.writelines(map(stream.feed, chunks))
    file.write(stream.finish())


def _is_text(start: bytes) -> bool:
    return bool(start) and b"\0" not in start and not _is_archive(start)


def _is_archive(start: bytes) -> bool:
    return start.startswith((_ZIP, *_DECOMPRESSORS)) or start[_TAR_MARK] == b"ustar"


def _find_in_file(name: str, file: IO[bytes], masker: Masker, depth: int) -> str | None:
    """Search a file's members, and then its own bytes, which have their names and any damaged part."""
    with _until_damage():
        for member, stream in _members(file) if depth < _DEEPEST_ARCHIVE else ():
            if found := _find_in_stream(f"{name}/{member}" if member else name, stream, masker, depth + 1):
                return found
    file.seek(0)
    return name if _holds_secret(_chunks(file), masker) else None


def _find_in_stream(name: str, stream: IO[bytes], masker: Masker, depth: int) -> str | None:
    rest = _chunks(stream)
    start = next(rest, b"")
    chunks = itertools.chain([start], rest)
    if not _is_archive(start):
        return name if _holds_secret(chunks, masker) else None
    with tempfile.TemporaryFile() as file:  # An archive's reader seeks, which is slow in a compressed stream.
        file.writelines(chunks)
        file.seek(0)
        return _find_in_file(name, file, masker, depth)


def _members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield what an archive holds, by name. A compressed stream holds one member with no name."""
    import tarfile
    import zipfile

    start = file.read(_TAR_MARK.stop)
    file.seek(0)
    if start[_TAR_MARK] == b"ustar":
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for entry in tar:
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield entry.name, content
    elif module := next((name for magic, name in _DECOMPRESSORS.items() if start.startswith(magic)), None):
        yield "", importlib.import_module(module).open(file)
    elif zipfile.is_zipfile(file):  # A program's zip comes after its launcher.
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with _until_damage(), archive.open(member) as content:
                    yield member.filename, content


@contextlib.contextmanager
def _until_damage() -> Iterator[None]:
    """End a block quietly where an archive cannot be read further. A fault of the disk is still raised."""
    try:
        yield
    except Exception as error:  # Each format has errors of its own, and damage can show as any.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise


def _chunks(stream: Any) -> Iterator[bytes]:
    """Yield a buffered stream in large pieces, as far as it can be read. A kill cuts a profile short."""
    data = bytearray()
    with _until_damage():
        while piece := stream.read1(_CHUNK):
            data += piece
            if len(data) >= _CHUNK:
                yield bytes(data)
                data.clear()
    yield bytes(data)


def _holds_secret(chunks: Iterable[bytes], masker: Masker) -> bool:
    data = b""
    for chunk in chunks:
        data = data[-_OVERLAP:] + chunk.replace(b"\0", b"")  # Without its NULs, UTF-16 reads as ASCII.
        if masker.search.spans(data, VisibleText(data)):
            return True
    return False
