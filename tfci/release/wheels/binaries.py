"""Finding the machine code in a wheel, and telling from each file's header where it runs."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple
from zipfile import ZipInfo

from tfci.release.wheels.archive import Archive

ELF, MACH_O, PE = "ELF", "Mach-O", "PE"

_HEADER_BYTES = 4096
# By the machine's number, the bits of an address, and the byte order.
_ELF_MACHINES = {
    (3, 32, "<"): "x86",
    (21, 64, ">"): "ppc64",
    (21, 64, "<"): "ppc64le",
    (22, 64, ">"): "s390x",
    (40, 32, "<"): "arm",
    (62, 64, "<"): "x86_64",
    (183, 64, "<"): "arm64",
    (243, 64, "<"): "riscv64",
    (258, 64, "<"): "loongarch64",
}
_MACH_O_MACHINES = {7: "x86", 0x1000007: "x86_64", 0x100000C: "arm64"}
_PE_MACHINES = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "arm64"}
MACHINES = frozenset(_ELF_MACHINES.values())

# The bytes that describe each slice of a universal binary, by its magic.
_SLICE_BYTES = {b"\xca\xfe\xba\xbe": 20, b"\xca\xfe\xba\xbf": 32}
# A Java class has the same magic, and its version where the number of slices is.
_FIRST_JAVA_VERSION = 45


class Binary(NamedTuple):
    """A file of machine code. `machines` is empty if the header is damaged, or is for a GPU or the like."""

    member: ZipInfo
    format: str
    machines: frozenset[str]

    @property
    def name(self) -> str:
        return self.member.filename

    def __str__(self) -> str:
        return f"{self.name} ({self.format}, {' and '.join(sorted(self.machines)) or 'unknown machine'})"


def find_binaries(archive: Archive) -> Iterator[Binary]:
    """Yield the ELF, Mach-O and PE files. Only the start of each member is unpacked."""
    for member in archive.files:
        header = next(archive.chunks(member, _HEADER_BYTES), b"").ljust(_HEADER_BYTES, b"\0")
        if found := _identify(header):
            yield Binary(member, found[0], frozenset(filter(None, found[1])))


def search(archive: Archive, member: ZipInfo, pattern: bytes) -> re.Match[bytes] | None:
    """Return the first match in a member, of a pattern that matches no more than a few hundred bytes."""
    carried = b""
    for chunk in archive.chunks(member):
        if match := re.search(pattern, carried + chunk):
            return match
        carried = chunk[-1024:]
    return None


def _identify(header: bytes) -> tuple[str, list[str | None]] | None:
    magic = header[:4]
    if magic == b"\x7fELF":
        order = ">" if header[5] == 2 else "<"
        (machine,) = struct.unpack_from(f"{order}H", header, 18)
        return ELF, [_ELF_MACHINES.get((machine, 32 * header[4], order))]
    if magic in (b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe"):
        return MACH_O, [_MACH_O_MACHINES.get(int.from_bytes(header[4:8], "little"))]
    if magic in _SLICE_BYTES and (slices := int.from_bytes(header[4:8])) < _FIRST_JAVA_VERSION:
        starts = (8 + index * _SLICE_BYTES[magic] for index in range(slices))
        return MACH_O, [_MACH_O_MACHINES.get(int.from_bytes(header[at : at + 4])) for at in starts]
    if magic.startswith(b"MZ"):
        pe = header[int.from_bytes(header[60:64], "little") :]
        if pe.startswith(b"PE\0\0") and not _is_dotnet(pe):
            return PE, [_PE_MACHINES.get(int.from_bytes(pe[4:6], "little"))]
    return None


def _is_dotnet(pe: bytes) -> bool:
    """Return whether a PE header is a .NET assembly's, which is byte code for any platform."""
    runtime_directory = {b"\x0b\x01": 232, b"\x0b\x02": 248}.get(pe[24:26])
    return runtime_directory is not None and any(pe[runtime_directory : runtime_directory + 8])
