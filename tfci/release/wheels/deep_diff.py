"""Looking inside what differs between two wheels: their ELF libraries, and their large folders."""

import heapq
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple
from zipfile import ZipInfo

from tfci.release.wheels import elf
from tfci.release.wheels.archive import Archive, Malformed
from tfci.release.wheels.diff import MemberChange, ProgressCallback, WheelDiff, by_folder
from tfci.util.findings import Chart, Row

_LIBRARIES_CHARTED = 3
_NOTES_SHOWN = 10
_SYMBOLS_LISTED = 10
_FOLDER_DEPTH = 8
_LARGE_FOLDER = 0.05
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True)
class LibraryDiff:
    """How a library grew, in unpacked bytes. The largest difference comes first."""

    change: MemberChange
    growth: int
    sections: Sequence[Row] = ()
    namespaces: Sequence[Row] = ()
    symbols: Sequence[Row] = ()  # Only the largest few.
    note: str = ""  # Why some of that is missing.


@dataclass(frozen=True)
class DeepDiff:
    """The inside of the libraries that differ, and the folders of all other files that do."""

    libraries: Sequence[LibraryDiff]
    folders: Sequence[Row]

    def charts(self) -> list[Chart]:
        titled = [
            ("By folder, compressed, without the libraries", self.folders),
            ("By library, unpacked", [(one.change.name, one.growth) for one in self.libraries]),
        ]
        for library in self.libraries[:_LIBRARIES_CHARTED]:
            name = PurePosixPath(library.change.name).name
            titled.append((f"{name}, by section", library.sections))
            titled.append((f"{name}, by C++ namespace", library.namespaces))
            titled.append((f"{name}, the symbols that changed most", library.symbols))
        return [Chart.of_largest(title, rows, signed=True) for title, rows in titled if rows]

    def notes(self) -> list[str]:
        """Return the notes on libraries that could not be read, and on those that are charted."""
        noted = [
            f"{library.change.name}: {library.note}"
            for rank, library in enumerate(self.libraries)
            if library.note and (rank < _LIBRARIES_CHARTED or not library.sections)
        ]
        if len(noted) > _NOTES_SHOWN:
            return [*noted[:_NOTES_SHOWN], f"and {len(noted) - _NOTES_SHOWN:,} more"]
        return noted


class _Side(NamedTuple):
    """A member in one of the two wheels."""

    label: str
    archive: Archive
    member: ZipInfo


def look_inside(old: Archive, new: Archive, diff: WheelDiff, progress: ProgressCallback) -> DeepDiff:
    """Unpack and measure each library that differs, one at a time."""
    libraries, others = [], []
    for change in diff.changes:
        sides = list(_sides(old, new, change))
        if any(map(_is_library, sides)):
            libraries.append((change, sides))
        else:
            others.append((change.name, change.growth))
    total = sum(side.member.file_size for _, sides in libraries for side in sides)
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress(done / total)

    compared = [_compare(change, sides, advance) for change, sides in libraries]
    folders = by_folder(others, share=_LARGE_FOLDER, most_depth=_FOLDER_DEPTH)
    return DeepDiff(sorted(compared, key=lambda one: -abs(one.growth)), _largest_first(folders))


def _sides(old: Archive, new: Archive, change: MemberChange) -> Iterator[_Side]:
    for label, archive, name in (("old", old, change.old_name), ("new", new, change.new_name)):
        if name is not None:
            yield _Side(label, archive, archive.zip.getinfo(name))


def _is_library(side: _Side) -> bool:
    if _LIBRARY_NAME.search(side.member.filename):
        return True
    try:
        return next(side.archive.chunks(side.member), b"").startswith(elf.MAGIC)
    except Malformed:
        return False


def _compare(change: MemberChange, sides: Sequence[_Side], advance: Callable[[int], None]) -> LibraryDiff:
    signs = {"old": -1, "new": 1}
    growth = sum(signs[side.label] * side.member.file_size for side in sides)
    sections: Counter[str] = Counter()
    namespaces: Counter[str] = Counter()
    symbols: Counter[bytes] = Counter()
    stripped = []
    for side in sides:
        try:
            sizes = _measure(side, advance)
        except (Malformed, OSError) as problem:
            return LibraryDiff(change, growth, note=f"the {side.label} file was not read, because {problem}")
        add = Counter.update if side.label == "new" else Counter.subtract
        add(sections, sizes.sections)
        add(namespaces, sizes.namespaces)
        add(symbols, sizes.symbols)
        if sizes.symbols is None:
            stripped.append(side.label)
    by_section = _largest_first(list(sections.items()))
    if stripped:
        subject = "it is" if len(stripped) == len(sides) else f"the {stripped[0]} file is"
        return LibraryDiff(change, growth, by_section, note=f"{subject} stripped, so there are only sections")
    return LibraryDiff(
        change, growth, by_section, _largest_first(list(namespaces.items())), _largest_symbols(symbols)
    )


def _largest_symbols(symbols: Counter[bytes]) -> list[Row]:
    changed = (symbol for symbol, growth in symbols.items() if growth)
    largest = heapq.nlargest(_SYMBOLS_LISTED, changed, key=lambda symbol: abs(symbols[symbol]))
    names = elf.demangle(largest) if largest else []
    return [(name, symbols[symbol]) for name, symbol in zip(names, largest, strict=False)]


def _measure(side: _Side, advance: Callable[[int], None]) -> elf.ElfSizes:
    with tempfile.TemporaryFile() as file:
        for chunk in side.archive.chunks(side.member):
            file.write(chunk)
            advance(len(chunk))
        file.seek(0)
        if file.read(len(elf.MAGIC)) != elf.MAGIC:
            raise Malformed("it is not an ELF file")
        return elf.measure(file)


def _largest_first(rows: Sequence[Row]) -> list[Row]:
    return sorted((row for row in rows if row[1]), key=lambda row: (-abs(row[1]), row[0]))
