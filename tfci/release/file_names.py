"""What the names of a release's files say about its version."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from packaging.utils import parse_wheel_filename
from packaging.version import Version

_PHASE = r"(?:a|b|rc|dev|post)\d"


def is_wheel(name: str) -> bool:
    return name.endswith(".whl")


def wheel_version(name: str) -> str | None:
    """Return the version as a wheel's name spells it, or None if the name is no wheel's."""
    base = PurePosixPath(name).name
    try:
        parse_wheel_filename(base)
    except ValueError:
        return None
    return base.split("-")[1]


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:
        return None


def has_version(name: str, version: str) -> bool:
    """Return whether a name holds a whole version. `a-1.0.1.zip` does not hold 1.0."""
    return _whole(version).search(name) is not None


def without_version(name: str, versions: Iterable[str]) -> str:
    """Return what a file's name has in common with that of the same file in another release."""
    for version in sorted(versions, key=len, reverse=True):
        name = _whole(version).sub("", name)
    return name


def spellings(version: str) -> set[str]:
    """Return the ways in which a version is written: as it is, normalized, and as in `2.21.0-rc1`."""
    normalized = str(parse_version(version) or version)
    return {version, normalized, re.sub(rf"(?<=\d)\.?(?={_PHASE})", "-", normalized, count=1)}


def _whole(version: str) -> re.Pattern[str]:
    any_spelling = "|".join(map(re.escape, sorted(spellings(version))))
    return re.compile(rf"(?<!\d)(?<!\d\.)(?:{any_spelling})(?![\da-z+]|\.\d|[-.]{_PHASE})")
