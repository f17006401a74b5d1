"""Choosing the files of one release among those of a staging folder, by their names and records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from tfci.errors import CheckFailed, UsageError
from tfci.release.file_names import (
    is_later,
    is_same_version,
    may_hold_version,
    names_release,
    night_of,
    parse_version,
    wheel_version,
)
from tfci.release.records import Record

# The jobs of one release end within this time of each other, with their retries.
_TOGETHER_SECONDS = 2 * 24 * 3600


@dataclass(frozen=True)
class Choice:
    """What the user said about the release to take, and where. Any of it may be empty."""

    version: str
    date: str
    trust: Sequence[str] = ()
    pipeline: str = ""  # The ID of the pipeline's run.
    commit: str | None = None  # That of the upload's checkout.


@dataclass(frozen=True)
class Staged:
    """A staged file, with the records that may be about it."""

    name: str
    path: str
    time: float
    records: Sequence[Record]


@dataclass
class Chosen:
    """A staging folder's files, sorted for one version."""

    version: str
    files: dict[str, Staged] = field(default_factory=dict)
    left_out: list[Staged] = field(default_factory=list)  # Those of other versions.


def choose(staged: Sequence[Staged], choice: Choice, uri: str) -> Chosen:
    """Return the release's version and its files. Raise if it is not clear which is meant."""
    versions = sorted({version for file in staged if (version := wheel_version(file.name))}, key=Version)
    chosen = Chosen(_choose_version(versions, _with_newest_night(choice, versions), uri))
    version = chosen.version
    wheels = [file for file in staged if is_same_version(wheel_version(file.name) or "", version)]
    runs = [record.provenance for wheel in wheels for record in wheel.records]
    is_nightly = any(run.date or run.is_nightly for run in runs) if runs else _is_dated_dev(version)
    for file in staged:
        own = [one for one in file.records if is_for(one, version, choice.date, is_nightly=is_nightly)]
        if (file.records and not own) or _is_of_another_version(file, version, versions, staged):
            chosen.left_out.append(file)
        # An archive that was built for this night comes before one of no night.
        elif file.name not in chosen.files or any(record.provenance.date for record in own):
            chosen.files[file.name] = replace(file, records=own)
    chosen.left_out = [file for file in chosen.left_out if file.name not in chosen.files]

    strangers = [file for file in chosen.left_out if not _is_earlier_night(file, version)]
    if not chosen.files or (strangers and not (choice.version or choice.date)):
        name = (strangers or chosen.left_out)[0].name
        raise CheckFailed(
            f"{uri} holds {name}, which was built for another version than {version}.",
            "Run its job again for this version. If there are other files, --version leaves it out.",
        )
    return chosen


def is_for(record: Record, version: str, chosen_date: str, *, is_nightly: bool) -> bool:
    """Return whether a file can be of a version. A nightly's is only of a version that has its date."""
    run = record.provenance
    if spelling := wheel_version(record.name):
        return is_same_version(spelling, version)
    is_free_name = parse_version(version) is None  # Such as `--version nightly`.
    if run.date:
        return (run.date in version or is_free_name) and chosen_date in ("", run.date)
    if is_free_name or names_release(record.name, version):
        return True
    if night_of(version) and is_nightly:
        return False
    return run.is_nightly == is_nightly or (run.is_nightly and "dev" in version)


def is_staged_with(file: Staged, others: Sequence[Staged]) -> bool:
    """Return whether a file was staged at about the same time as one of some others."""
    return _distance(file, others) <= _TOGETHER_SECONDS


def _distance(file: Staged, others: Sequence[Staged]) -> float:
    return min((abs(other.time - file.time) for other in others), default=float("inf"))


def _is_of_another_version(
    file: Staged, version: str, versions: Sequence[str], staged: Sequence[Staged]
) -> bool:
    if spelling := wheel_version(file.name):
        return not is_same_version(spelling, version)
    if names_release(file.name, version):
        return False
    if any(names_release(file.name, other) for other in versions):
        return True
    if file.records or may_hold_version(file.name):
        return False
    # With nothing else to go by, it belongs to the wheels that were staged nearest in time.
    by_side: Mapping[bool, list[Staged]] = {True: [], False: []}
    for wheel in staged:
        if spelling := wheel_version(wheel.name):
            by_side[is_same_version(spelling, version)].append(wheel)
    return bool(by_side[False]) and _distance(file, by_side[False]) <= _distance(file, by_side[True])


def _is_dated_dev(version: str) -> bool:
    return bool(night_of(version)) and "dev" in version


def _is_earlier_night(file: Staged, version: str) -> bool:
    """Return whether a file that a nightly leaves out is of a night before it."""
    nights = [night_of(wheel_version(file.name) or file.name), *(one.provenance.date for one in file.records)]
    return any(night and night < night_of(version) for night in nights)


def _with_newest_night(choice: Choice, versions: Sequence[str]) -> Choice:
    """Choose the newest night, if the user has made no choice and all the wheels are nightlies."""
    if choice.version or choice.date or not versions or not all(map(night_of, versions)):
        return choice
    newest = max(versions, key=night_of)
    if any(is_later(other, newest) for other in versions):
        return choice  # These are nightlies of two branches.
    return replace(choice, date=night_of(newest))


def _choose_version(versions: Sequence[str], choice: Choice, uri: str) -> str:
    """Return the version to publish, given those of the wheels. One from --version keeps its spelling."""
    listed = ", ".join(versions)
    if not versions:
        if not choice.version:
            raise UsageError(f"{uri} holds no wheel to take the version from.", "Pass --version.")
        return choice.version
    if choice.version:
        versions = [version for version in versions if Version(version) == parse_version(choice.version)]
        if not versions:
            raise CheckFailed(
                f"--version is {choice.version}, but the staged wheels are {listed}.",
                "Stage that version first, or correct --version.",
            )
    if choice.date:
        versions = [version for version in versions if choice.date in version]
        if not versions:
            subject = (
                f"--version is {choice.version}" if choice.version else f"the staged wheels are {listed}"
            )
            raise CheckFailed(
                f"version.date is {choice.date}, but {subject}.",
                "Run that night's jobs first, or correct the date.",
            )
    if len(set(map(Version, versions))) > 1:
        raise CheckFailed(
            f"{uri} holds wheels of several versions: {', '.join(versions)}.",
            "Choose one with --version or version.date.",
        )
    return choice.version or versions[0]
