"""Choosing one release from a staging folder, and downloading it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from packaging.version import Version

from tfci.errors import CannotRun, CheckFailed, UsageError
from tfci.events import Notifier
from tfci.files import sha256
from tfci.release import records, storage
from tfci.release.file_names import (
    has_version,
    is_wheel,
    parse_version,
    spellings,
    wheel_version,
    without_version,
)
from tfci.release.records import Provenance, Record
from tfci.release.storage import Store

_HOW_TO_CHOOSE = "Choose one with --version or version.date."


@dataclass(frozen=True)
class ReleaseFile:
    """A downloaded file. One that was staged without a record has no provenance."""

    name: str
    path: Path
    sha256: str
    provenance: Provenance | None = None


@dataclass(frozen=True)
class Release:
    """The files of one version, from one commit."""

    version: str
    commit: str | None
    files: Sequence[ReleaseFile]

    @property
    def spellings(self) -> set[str]:
        """The names that a folder of this version may have."""
        return spellings(self.version).union(filter(None, (wheel_version(file.name) for file in self.files)))

    @property
    def wheels(self) -> list[ReleaseFile]:
        return [file for file in self.files if is_wheel(file.name)]


@dataclass(frozen=True)
class Choice:
    """What the user said about the release to take. Either may be empty."""

    version: str
    date: str


@dataclass(frozen=True)
class _Staged:
    """A staged file, with the records that may be about it."""

    name: str
    path: str
    records: Sequence[Record]


def download(store: Store, choice: Choice, into: Path, notifier: Notifier) -> Release:
    """Copy one release's files into a folder. Raise unless they belong together."""
    paths = store.names()
    by_path: dict[str, list[Record]] = defaultdict(list)
    for record in records.read_all(store, paths):
        by_path[record.path].append(record)
    staged = [
        _Staged(by_path[path][0].name if by_path[path] else path, path, by_path[path])
        for path in paths
        if by_path[path] or not path.startswith(records.FOLDER)
    ]
    _check_names(staged, store.uri)
    version, chosen = _choose(staged, choice, store.uri, notifier)
    for path in sorted(by_path.keys() - set(paths)):
        if not is_wheel(path) or wheel_version(path) == version:
            notifier.warn(f"A job began to stage {store.uri}{path}, but that file is not there.")

    checksums = {}
    for file in chosen:
        storage.download(store, file.path, into / file.name)
        notifier.info(f"Downloaded {store.uri}{file.path} ({storage.size_of(into / file.name)})")
        checksums[file.name] = sha256(into / file.name)
    sources = {file.name: _sources(file, checksums[file.name], store.uri) for file in chosen}
    commit = _common_commit(sources, store.uri)
    files = [
        ReleaseFile(name, into / name, checksums[name], _best(sources[name], commit)) for name in checksums
    ]
    return Release(version, commit, files)


def _check_names(staged: Sequence[_Staged], uri: str) -> None:
    if not staged:
        raise CannotRun(f"{uri} is empty.", "Run the jobs that stage artifacts first, or check the address.")
    for file in staged:
        if _is_unsafe(file.name):
            raise CannotRun(
                f"{uri} holds {file.name!r}, which is no safe file name.", "Remove it from there."
            )
        if is_wheel(file.name) and not wheel_version(file.name):
            raise CheckFailed(
                f"The staged file {file.name} is not named like a wheel.", f"Remove it from {uri}."
            )


def _is_unsafe(name: str) -> bool:
    # Judged for Windows too, so that a staging folder is good on every machine or on none.
    odd_part = any(part in ("", ".", "..") for part in name.split("/"))
    return odd_part or any(char in name for char in "\\\0\n\r") or bool(PureWindowsPath(name).drive)


def _choose(
    staged: Sequence[_Staged], choice: Choice, uri: str, notifier: Notifier
) -> tuple[str, list[_Staged]]:
    """Return the release's version and its files, and tell of those that are left out."""
    versions = sorted({version for file in staged if (version := wheel_version(file.name))}, key=Version)
    version = _choose_version(versions, choice, uri)
    others = [other for other in versions if Version(other) != parse_version(version)]
    chosen: dict[str, _Staged] = {}
    for file in staged:
        own = [record for record in file.records if _is_for(record, version, choice.date)]
        if file.records and not own:
            continue
        if _names_another_version(file.name, version, others):
            continue
        # An archive that was built for this night comes before one of no night.
        if file.name not in chosen or any(record.provenance.date for record in own):
            chosen[file.name] = _Staged(file.name, file.path, own)

    left_out = [file.name for file in staged if file.name not in chosen]
    if not chosen or (left_out and not (choice.version or choice.date)):
        raise CheckFailed(
            f"{uri} holds {left_out[0]}, which was built for another version than {version}.",
            "Run its job again for this version. If there are other files, --version leaves it out.",
        )
    kinds = {without_version(name, versions) for name in chosen}
    for name in left_out:
        if without_version(name, versions) not in kinds:
            notifier.warn(f"{name} is of another version, and {version} has no such file.")
    return version, sorted(chosen.values(), key=lambda file: file.name)


def _is_for(record: Record, version: str, chosen_date: str) -> bool:
    """Return whether a file can be of a version. A nightly's is only of a version that has its date."""
    date = record.provenance.date
    if date is None:
        return True
    is_free_name = parse_version(version) is None  # Such as `--version nightly`.
    return (date in version or is_free_name) and chosen_date in ("", date)


def _names_another_version(name: str, version: str, others: Sequence[str]) -> bool:
    if spelling := wheel_version(name):
        return spelling in others
    return not has_version(name, version) and any(has_version(name, other) for other in others)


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
        raise CheckFailed(f"{uri} holds wheels of several versions: {', '.join(versions)}.", _HOW_TO_CHOOSE)
    return choice.version or versions[0]


def _sources(file: _Staged, checksum: str, uri: str) -> list[Provenance]:
    """Return the runs that built these very bytes."""
    found = [record.provenance for record in file.records if record.sha256 == checksum]
    if file.records and not found:
        raise CheckFailed(
            f"{uri}{file.path} does not have the checksum that its job recorded.",
            "It was changed after it was staged. Remove it, and run its job again.",
        )
    return found


def _common_commit(sources: Mapping[str, Sequence[Provenance]], uri: str) -> str | None:
    """Return a commit that built every file whose commit is known. Several may have built the same bytes."""
    known = {name: {run.commit for run in runs if run.commit} for name, runs in sources.items()}
    known = {name: commits for name, commits in known.items() if commits}
    if not known:
        return None
    if common := set.intersection(*known.values()):
        return min(common)
    listed = "".join(f"\n  {min(commits)[:12]}  {name}" for name, commits in known.items())
    raise CheckFailed(
        f"{uri} holds files of several commits:{listed}",
        "Remove those that do not belong to this release, and run their jobs at its commit.",
    )


def _best(sources: Sequence[Provenance], commit: str | None) -> Provenance | None:
    return min(sources, key=lambda run: (run.commit != commit, run.dirty), default=None)
