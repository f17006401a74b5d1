"""Finding the version of a release from what is staged."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from tfci.errors import CheckFailed, UsageError


def release_version(wheels: Sequence[Path], given: str, uri: str) -> str:
    """Return the version of the wheels staged at `uri`. A `given` one must agree, and keeps its spelling."""
    staged = {_version_of(wheel) for wheel in wheels}
    if len(staged) > 1:
        raise CheckFailed(
            f"{uri} holds wheels of several versions: {', '.join(map(str, sorted(staged)))}.",
            "Remove those that do not belong to this release.",
        )
    if not (staged or given):
        raise UsageError(f"{uri} holds no wheel to take the version from.", "Pass --version.")
    if staged and given and _parse(given) not in staged:
        raise CheckFailed(f"--version is {given}, but the staged wheels are {min(staged)}.")
    return given or str(min(staged))


def _version_of(wheel: Path) -> Version:
    try:
        return parse_wheel_filename(wheel.name)[1]
    except (InvalidWheelFilename, InvalidVersion):
        raise CheckFailed(f"The staged file {wheel.name} is not named like a wheel.") from None


def _parse(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None
