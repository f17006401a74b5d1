"""Measuring an ELF file: its bytes by section, by C++ namespace and by symbol."""

import heapq
import mmap
import re
import struct
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section

from tfci.release.wheels.archive import Malformed

MAGIC = b"\x7fELF"
MAX_SECTIONS = 100_000
# The names of all of TensorFlow's symbols would take a gigabyte.
_MOST_SYMBOLS = 100_000
_LONGEST_SYMBOL = 1024

_ANONYMOUS = "(anonymous namespace)"
_GLOBAL = "(global namespace)"
_NOT_MANGLED = "(C symbols)"
_LONGEST_NAME = 200
_DEMANGLE_SECONDS = 10

# C++ names are mangled as the Itanium ABI says.
_MANGLED_START = re.compile(
    rb"""_Z
    (?: T[VTISCHW][PK]* | G[VR] | GTt       # a vtable, type information or a guard variable
      | Tc?(?:[hv](?:n?\d+_){1,2}){1,2} )?  # a thunk
    Z*                                      # a function's local variable or lambda
    (?: (?:N[rVK]*[RO]?)? (?P<std>S[tabsiod])
      | N[rVK]*[RO]?L? (?P<length>[1-9]\d{0,3}) )?
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class ElfSizes:
    """Bytes in the file, by name. A stripped file has no namespaces and no symbols."""

    sections: Counter[str]
    namespaces: Counter[str] | None = None
    symbols: Counter[bytes] | None = None  # Only the largest.


def measure(file: IO[bytes]) -> ElfSizes:
    """Measure a file on disk, or raise Malformed."""
    try:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _measure(ELFFile(file), data)
    except Malformed:
        raise
    except Exception as error:  # pyelftools fails in any way on a damaged file.
        raise Malformed(f"it is damaged: {str(error)[:200] or type(error).__name__}") from error


def _measure(elf: ELFFile, data: mmap.mmap) -> ElfSizes:
    if elf.num_sections() > MAX_SECTIONS:
        raise Malformed(f"it has more than {MAX_SECTIONS:,} sections")
    sections = list(elf.iter_sections())
    if not sections:
        raise Malformed("it has no section table")
    by_section: Counter[str] = Counter()
    for section in filter(_is_in_file, sections):
        if section["sh_offset"] + section["sh_size"] > len(data):
            raise Malformed(f"it is damaged: the section {section.name} ends after the file does")
        by_section[section.name] += section["sh_size"]
    table = next((section for section in sections if section["sh_type"] == "SHT_SYMTAB"), None)
    if table is None:
        return ElfSizes(by_section)
    namespaces: Counter[str] = Counter()
    sized = list(_sizes_and_names(elf, data, table, sections))
    for size, name in sized:
        namespaces[outermost_namespace(data[name : name + _LONGEST_SYMBOL])] += size
    symbols: Counter[bytes] = Counter()
    for size, name in heapq.nlargest(_MOST_SYMBOLS, sized):
        symbols[data[name : name + _LONGEST_SYMBOL].partition(b"\0")[0]] += size
    return ElfSizes(by_section, namespaces, symbols)


def _is_in_file(section: Section) -> bool:
    return section["sh_type"] not in ("SHT_NULL", "SHT_NOBITS")


def _sizes_and_names(
    elf: ELFFile, data: mmap.mmap, table: Section, sections: Sequence[Section]
) -> Iterator[tuple[int, int]]:
    """Yield the size of each symbol that takes space in the file, and the offset of its name."""
    names = sections[table["sh_link"]]["sh_offset"]
    # Aliases, such as the variants of a constructor, share an address and count once.
    counted: dict[int, set[int]] = {
        index: set() for index, section in enumerate(sections) if _is_in_file(section)
    }
    for name, section, address, size in _symbols(elf, data, table):
        if size and section in counted and address not in counted[section]:
            counted[section].add(address)
            yield size, names + name


def _symbols(elf: ELFFile, data: mmap.mmap, table: Section) -> Iterator[tuple[int, int, int, int]]:
    """Yield each symbol's name offset, section, address and size.

    pyelftools makes objects of each, which takes a minute for TensorFlow's million.
    """
    order = "<" if elf.little_endian else ">"
    entries = data[table["sh_offset"] : table["sh_offset"] + table["sh_size"]]
    if elf.elfclass == 64:
        yield from struct.iter_unpack(f"{order}I2xHQQ", entries)
    else:
        for name, address, size, section in struct.iter_unpack(f"{order}III2xH", entries):
            yield name, section, address, size


def outermost_namespace(symbol: bytes) -> str:
    """Return the first part of a qualified name. Mangling does not tell a class there from a namespace."""
    match = _MANGLED_START.match(symbol)
    if not match:
        return _NOT_MANGLED
    if match["std"]:
        return "std"
    if not match["length"]:
        return _GLOBAL
    name = symbol[match.end() : match.end() + int(match["length"])].partition(b"\0")[0]
    return _ANONYMOUS if name.startswith(b"_GLOBAL__N") else name.decode(errors="replace")


def demangle(symbols: Sequence[bytes]) -> list[str]:
    """Return symbols as the source spells them, or as they are if this machine has no `c++filt`."""
    lines = [symbol.replace(b"\n", b" ") for symbol in symbols]
    try:
        done = subprocess.run(
            ["c++filt"], input=b"\n".join(lines), capture_output=True, timeout=_DEMANGLE_SECONDS, check=True
        )
        names = done.stdout.split(b"\n")[: len(lines)]
    except (OSError, subprocess.SubprocessError):
        names = lines
    texts = (name.decode(errors="replace") for name in names)
    return [text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..." for text in texts]
