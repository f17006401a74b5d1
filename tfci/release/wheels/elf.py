"""Measuring an ELF file: its bytes by section and by symbol."""

import mmap
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section

from tfci.release.wheels.archive import Malformed

MAGIC = b"\x7fELF"
MAX_SECTIONS = 100_000
_LONGEST_SYMBOL = 1024


@dataclass(frozen=True)
class ElfSizes:
    """Bytes in the file, by name. A stripped file has no symbols."""

    sections: Counter[str]
    symbols: Counter[bytes] | None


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
    return ElfSizes(by_section, None if table is None else _by_symbol(elf, data, table, sections))


def _is_in_file(section: Section) -> bool:
    return section["sh_type"] not in ("SHT_NULL", "SHT_NOBITS")


def _by_symbol(elf: ELFFile, data: mmap.mmap, table: Section, sections: Sequence[Section]) -> Counter[bytes]:
    names = sections[table["sh_link"]]["sh_offset"]
    # Aliases, such as the variants of a constructor, share an address and count once.
    counted: dict[int, set[int]] = {
        index: set() for index, section in enumerate(sections) if _is_in_file(section)
    }
    sizes: Counter[bytes] = Counter()
    for name, section, address, size in _symbols(elf, data, table):
        if size and section in counted and address not in counted[section]:
            counted[section].add(address)
            sizes[data[names + name : names + name + _LONGEST_SYMBOL].partition(b"\0")[0]] += size
    return sizes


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
