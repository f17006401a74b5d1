"""Making the places in an error hold for any commit.

A line's number moves when its file is edited, but without it two failed `assertTrue`s look alike. So the
number gives way to a mark, which is a hash of what stands on that line.
"""

import re
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from tfci.util.files import digest
from tfci.workspace import git

_PLACE = re.compile(
    r"""(?<![\w./+@~-])(?P<file>[\w./+@~-]{1,500})(?::|"?[,:] line |: (?=\d+:))"""
    r"""(?P<line>\d{1,9})\b(?::\d+\b)?"""
)
_MARK = re.compile(r"§[0-9a-f]{6}")
_LARGEST_SOURCE = 4 << 20
_SOURCES_CACHED = 64


def without_marks(text: str) -> str:
    return _MARK.sub("", text)


class Places:
    """Finds the lines that errors name in one checkout. A place in any other file keeps its number."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lines_of = lru_cache(_SOURCES_CACHED)(self._read_lines)

    def marked(self, text: str, package: str) -> str:
        """Return a text from a target of some package, with a mark in place of each line and column."""
        return _PLACE.sub(lambda place: self._marked_place(place, package), text)

    def _marked_place(self, place: re.Match[str], package: str) -> str:
        lines, number = self._lines_of(place["file"], package), int(place["line"])
        if not 0 < number <= len(lines):
            return place[0]
        line = lines[number - 1]
        return f"{place['file']}§{digest(b'%d %s' % (lines[:number].count(line), line))[:6]}"

    def _read_lines(self, name: str, package: str) -> list[bytes]:
        if name.startswith("/") or ".." in name or name.isdecimal():
            return []
        # A shell test runs under its target's name.
        paths = [self._root / name, self._root / f"{name}.sh"]
        # Java and Go leave out the folder.
        if "/" not in name:
            paths.insert(0, self._root / package / name)
        if re.fullmatch(r"[\w-]+\.[A-Za-z]+", name) and len(found := self._tracked_by_name[name]) == 1:
            paths.append(self._root / found[0])
        for path in paths:
            try:
                if path.is_file() and path.stat().st_size <= _LARGEST_SOURCE:
                    return [b"".join(line.split()) for line in path.read_bytes().split(b"\n")]
            except OSError:
                continue
        return []

    @cached_property
    def _tracked_by_name(self) -> defaultdict[str, list[str]]:
        by_name = defaultdict(list)
        for path in git.run(self._root, "ls-files", "-z").stdout.split("\0"):
            by_name[PurePosixPath(path).name].append(path)
        return by_name
