"""Comparing the sizes of two wheels, from the zips' directories alone."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipInfo

from tfci.release.wheels.archive import Archive
from tfci.util.findings import Chart, Row, total_size

# Takes the share of some long work that is done.
ProgressCallback = Callable[[float], None]

# Parts of a name that differ from build to build. Lone numbers stay: conv2d and conv3d are two files.
_STAMP = re.compile(
    r"""
      ^[^/]+(?=\.(?:dist-info|data|libs)/)                  # the project's name and version
    | (?<=\.so)(?:\.\d+)+$                                  # libfoo.so.2.21
    | (?:\.\d+){1,4}(?=\.dylib$)                            # libfoo.2.dylib
    | [-_.](?=[a-f]{0,63}\d|[a-f]{8}\.so)[0-9a-f]{8,64}(?![0-9a-z])   # libgomp-a34b3233.so.1
    | (?<!\d)\d+(?:\.\d+)+(?:[-.]?(?:a|b|rc|dev|post)\d+)*  # foo-2.21.0rc1
    | (?:(?<=\.cpython-)|(?<=\.cp))\d+t?                    # foo.cpython-311-x86_64-linux-gnu.so
    """,
    re.VERBOSE,
)


class MemberChange(NamedTuple):
    """A member that differs. Sizes are compressed, and 0 on the side that lacks it."""

    old_name: str | None
    new_name: str | None
    old_size: int
    new_size: int

    @property
    def kind(self) -> str:
        if self.old_name is None:
            return "added"
        return "removed" if self.new_name is None else "changed"

    @property
    def name(self) -> str:
        return self.new_name or self.old_name or ""

    @property
    def growth(self) -> int:
        return self.new_size - self.old_size


@dataclass(frozen=True)
class WheelDiff:
    """The differences between two wheels."""

    old: Path
    new: Path
    old_size: int
    new_size: int
    # The largest difference first.
    changes: Sequence[MemberChange]

    @property
    def growth(self) -> int:
        return self.new_size - self.old_size

    @property
    def percent(self) -> float:
        return 100 * self.growth / self.old_size

    @property
    def overhead(self) -> int:
        """The growth that is in no member: the zip's headers and directory."""
        return self.growth - sum(change.growth for change in self.changes)

    def charts(self) -> list[Chart]:
        folders = by_folder([(change.name, change.growth) for change in self.changes])
        files = [(f"{change.kind:<7}  {change.name}", change.growth) for change in self.changes]
        return [
            Chart.of_largest(title, rows, signed=True)
            for title, rows in (("Change in compressed size by folder", folders), ("By file", files))
            if rows
        ]


def compare(old: Archive, new: Archive) -> WheelDiff:
    """Compare two open wheels."""
    changes = [
        MemberChange(
            before.filename if before else None,
            after.filename if after else None,
            before.compress_size if before else 0,
            after.compress_size if after else 0,
        )
        for before, after in _pairs(old.files, new.files)
        if not (before and after and (before.CRC, before.compress_size) == (after.CRC, after.compress_size))
    ]
    changes.sort(key=lambda change: (-abs(change.growth), change.name))
    return WheelDiff(old.path, new.path, old.size, new.size, changes)


def _pairs(old: list[ZipInfo], new: list[ZipInfo]) -> Iterator[tuple[ZipInfo | None, ZipInfo | None]]:
    """Match equal names first, then what is left by name without its stamps."""
    unmatched = {member.filename: member for member in old}
    groups: dict[str, tuple[list[ZipInfo], list[ZipInfo]]] = defaultdict(lambda: ([], []))
    for member in new:
        if before := unmatched.pop(member.filename, None):
            yield before, member
        else:
            groups[_STAMP.sub("", member.filename)][1].append(member)
    for name, member in unmatched.items():
        groups[_STAMP.sub("", name)][0].append(member)
    for sides in groups.values():
        # Where several names differ only by stamp, size is the best clue to which became which.
        for side in sides:
            side.sort(key=lambda member: -member.compress_size)
        yield from zip_longest(*sides)


def by_folder(files: Sequence[Row], *, share: float = 1 / 3, most_depth: int = 4) -> list[Row]:
    """Return totals that do not overlap: `a/b/` is all below that folder, and `a/*` the files directly in it.

    A folder with over `share` of the bytes is split, since most wheels have one top folder.
    """
    heavy = share * sum(abs(size) for _, size in files)

    def split(prefix: str, rows: Sequence[Row], depth: int) -> Iterator[Row]:
        groups: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            end = row[0].find("/", len(prefix))
            groups[row[0][: end + 1] if end >= 0 else prefix + "*"].append(row)
        for label, group in groups.items():
            if label.endswith("/") and depth < most_depth and sum(abs(size) for _, size in group) > heavy:
                yield from split(label, group, depth + 1)
            else:
                yield label, total_size(group)

    return [row for row in split("", files, 1) if row[1]]
