"""Checking that a zip reads the same from its start as from its directory, which PyPI demands."""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipInfo

from tfci.release.wheels.archive import Archive

_LOCAL_HEADER = struct.Struct("<4s2xH10xIIHH")
_DIRECTORY_ENTRY = struct.Struct("<28xHHH12x")  # The lengths of the three parts that follow it.
_END = struct.Struct("<4s4xHHIIH")
_END_64 = struct.Struct("<4sQ12xQQQQ4s16x")  # With the locator that follows it.
_HAS_DATA_DESCRIPTOR = 0x08
_ZIP64_FIELD, _UNICODE_NAME_FIELD = 0x0001, 0x7075
_SEE_ZIP64 = 0xFFFFFFFF


class _Irregular(Exception):
    """Something in the zip that two readers could take differently."""


def layout_fault(archive: Archive) -> str | None:
    """Describe the first irregularity, if there is one. Only headers are read."""
    members = archive.zip.infolist()
    with archive.path.open("rb") as file:
        try:
            for member in sorted(members, key=lambda member: member.header_offset):
                _read_member(file, member)
            _read_directory(file, len(members), archive.size)
        except _Irregular as fault:
            return str(fault)
        except struct.error:
            return "a header that is cut short"
    return None


def _read_member(file: IO[bytes], member: ZipInfo) -> None:
    """Compare the header at the file's position with the directory's entry, and skip the member's data."""
    name, start = member.orig_filename, file.tell()
    magic, flags, packed, size, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if start != member.header_offset or magic != b"PK\x03\x04":
        raise _Irregular(f"stray bytes before {name}")
    if flags & _HAS_DATA_DESCRIPTOR:
        raise _Irregular(f"a data descriptor after {name}, as a zip that was written to a pipe has")
    if member.comment:
        raise _Irregular(f"a comment on {name}")
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise _Irregular(f"{name} neither stored nor deflated")
    if file.read(name_bytes) != name.encode() or not _is_plain(name.encode()):
        raise _Irregular(f"a name that is not plain UTF-8, or not the same in both its headers: {name}")
    fields = list(_extra_fields(file.read(extra_bytes), name))
    counts, extra = Counter(kind for kind, _ in fields), dict(fields)
    if counts[_ZIP64_FIELD] > 1 or counts[_UNICODE_NAME_FIELD] > 1:
        raise _Irregular(f"a repeated extra field for {name}")
    if not _is_plain(extra.get(_UNICODE_NAME_FIELD, b"")[5:]):
        raise _Irregular(f"a second name for {name} that is not plain UTF-8")
    if zip64 := extra.get(_ZIP64_FIELD):
        if len(zip64) not in (16, 24, 28) and (len(zip64), member.compress_type) != (8, ZIP_STORED):
            raise _Irregular(f"a ZIP64 field of the wrong length for {name}")
        size = int.from_bytes(zip64[:8], "little") if size == _SEE_ZIP64 else size
        packed = int.from_bytes(zip64[8:16] or zip64, "little")
    if (packed, size) != (member.compress_size, member.file_size):
        raise _Irregular(f"two different sizes for {name}")
    file.seek(packed, 1)


def _extra_fields(data: bytes, name: str) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        kind, length = struct.unpack_from("<HH", data, at)
        at += 4 + length
        if at > len(data):
            raise _Irregular(f"a damaged extra field for {name}")
        yield kind, data[at - length : at]


def _is_plain(name: bytes) -> bool:
    """Return whether a name is UTF-8 with no control character."""
    return name.decode(errors="ignore").encode() == name and not any(c < 32 or c == 127 for c in name)


def _read_directory(file: IO[bytes], members: int, file_size: int) -> None:
    """Check that the directory starts at the file's position, and that only the end records follow it."""
    start = file.tell()
    for _ in range(members):
        file.seek(sum(_DIRECTORY_ENTRY.unpack(file.read(_DIRECTORY_ENTRY.size))), 1)
    end = file.tell()
    expected = [members, members, end - start, start]
    found = None
    if (record := file.read(_END_64.size)).startswith(b"PK\x06\x06"):
        _, length, *found, locator = _END_64.unpack(record)
        if (length, locator) != (44, b"PK\x06\x07"):
            raise _Irregular("extra data in its ZIP64 end record")
    else:
        file.seek(end)
    magic, *numbers, comment_bytes = _END.unpack(file.read(_END.size))
    if magic != b"PK\x05\x06" or (found or numbers) != expected:
        raise _Irregular("a directory that does not match its files or its end record")
    if file.tell() + comment_bytes != file_size:
        raise _Irregular("bytes after its end record")
