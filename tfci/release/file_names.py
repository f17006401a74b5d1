"""What the names of a release's files say about them, and about its version."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath, PureWindowsPath

from packaging.utils import parse_wheel_filename
from packaging.version import Version

_PHASE = r"(?:a|b|rc|dev|post)\d"
_PRERELEASE = r"(?i:[-._~]?(?:(?:a|b|rc|dev|post|pre)[-._]?\d|alpha|beta|snapshot|nightly|preview))"
_ARCHIVE = r"\.(?:tar(?:\.(?:gz|bz2|xz|zst))?|tgz|zip|jar|aar|deb|rpm)$"
_SIGNATURES = (".asc", ".sig", ".sha256", "SHA256SUMS")
_DATE_OR_COMMIT = r"(?:\d+(?:\.\d+)+[-.]dev)?20\d{6}(?!\w)|(?<![a-z\d])(?=[a-f]*\d)[\da-f]{7,40}(?![a-z\d])"
_DOTTED_NUMBERS = r"\d+(?:\.\d+)+"


def is_wheel(name: str) -> bool:
    return name.endswith(".whl")


def is_archive(name: str) -> bool:
    return re.search(_ARCHIVE, name) is not None


def is_signature(name: str) -> bool:
    return name.endswith(_SIGNATURES)


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


def is_unsafe(name: str) -> bool:
    # Judged for Windows too, so that a folder is good on every machine or on none.
    odd_part = any(part in ("", ".", "..") for part in name.split("/"))
    return odd_part or any(char in name for char in "\\\0\n\r") or bool(PureWindowsPath(name).drive)


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def project_of(wheel: str) -> str:
    return parse_wheel_filename(PurePosixPath(wheel).name)[0]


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


def is_later(one: str, other: str) -> bool:
    """Return whether a version is known to come after another. A commit's hash gives no order."""
    first, second = _rank(one), _rank(other)
    if not (first and second):
        return False
    is_by_date = bool(night_of(first.local or "") and night_of(second.local or ""))
    return first > second if is_by_date else Version(first.public) > Version(second.public)


def _rank(text: str) -> Version | None:
    """Return a version, or for a name such as `1.9.1-hotfix` the one that it starts with."""
    numbers = re.match(_DOTTED_NUMBERS, text)
    return parse_version(text) or (Version(numbers[0]) if numbers else None)


def is_same_version(one: str, other: str) -> bool:
    return (parse_version(one) or one) == (parse_version(other) or other)


def latest_of(versions: Iterable[str]) -> str:
    """Return the latest of some names that are versions, or an empty string."""
    ranks = {version: rank for version in versions if (rank := _rank(version))}
    return max(ranks, key=ranks.__getitem__, default="")


def latest_before(version: str, others: Iterable[str]) -> str:
    """Return the version that one follows, or an empty string. Only a nightly follows a nightly."""
    is_nightly = bool(night_of(version))
    return latest_of(one for one in others if is_later(version, one) and bool(night_of(one)) == is_nightly)


def night_of(version: str) -> str:
    """Return the date in a nightly's version, or an empty string."""
    match = re.search(r"(?:^|[^\da-z]|dev|post|rc)(20\d\d[01]\d[0-3]\d)(?![a-z])", version)
    return match[1] if match else ""


def may_hold_version(name: str) -> bool:
    """Return whether a name has what looks like a version, a date or a year."""
    return re.search(rf"{_DOTTED_NUMBERS}|(?<!\d)20[0-3]\d(\d{{4}})?(?!\d)|(?<![a-z])v\d", name) is not None


def has_version(name: str, version: str) -> bool:
    """Return whether a name holds a whole version. `a-1.0.1.zip` does not hold 1.0."""
    return _whole(version).search(name) is not None


def names_release(name: str, version: str) -> bool:
    """Return whether a name holds a version, or else no other but its night's date."""
    night = night_of(version)
    return has_version(name, version) or bool(
        night and night in name and not may_hold_version(name.replace(night, ""))
    )


def with_any_version(name: str, versions: Iterable[str]) -> str:
    """Return a glob for a file's name in any release."""
    for version in sorted(versions, key=len, reverse=True):
        name = _whole(version).sub("*", name)
    return name


def kinds_of(name: str, versions: Iterable[str]) -> set[str]:
    """Return whom a file serves, in a form that is the same in every release.

    For a wheel that leaves out the oldest system that it runs on, which rises in the ordinary course.
    """
    if not wheel_version(name):
        return {re.sub(_DATE_OR_COMMIT, "*", with_any_version(name, versions))}
    project, _, _, tags = parse_wheel_filename(PurePosixPath(name).name)
    release_number = r"(?<=linux)(?:1|20\d\d|_\d+_\d+)(?=_)|(?<=macosx)_\d+_\d+"
    return {
        f"{project} {tag.interpreter} {tag.abi} {re.sub(release_number, '', tag.platform)}" for tag in tags
    }


def spellings(version: str) -> set[str]:
    """Return the ways in which a version is written: as it is, normalized, and as in `2.21.0-rc1`."""
    normalized = str(parse_version(version) or version)
    return {version, normalized, re.sub(rf"(?<=\d)\.?(?={_PHASE})", "-", normalized, count=1)}


def _whole(version: str) -> re.Pattern[str]:
    any_spelling = "|".join(map(re.escape, sorted(spellings(version))))
    return re.compile(rf"(?<!\d)(?<!\d\.)(?:{any_spelling})(?![\da-z+]|\.\d|{_PRERELEASE})")
