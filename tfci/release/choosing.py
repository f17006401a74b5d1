"""Choosing one release's files in a staging folder, and judging whether each is known to belong to it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from tfci.errors import CheckFailed, UsageError
from tfci.release.file_names import (
    is_archive,
    is_later,
    is_same_version,
    is_signature,
    is_wheel,
    matches_any,
    may_hold_version,
    names_release,
    night_of,
    parse_version,
    wheel_version,
    with_any_version,
)
from tfci.release.staging import Provenance, Record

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
class StagedFile:
    """A staged file, with the records that may be about it."""

    name: str
    path: str
    time: float
    records: Sequence[Record]


@dataclass
class Chosen:
    """A staging folder's files, sorted for one version."""

    version: str
    files: dict[str, StagedFile] = field(default_factory=dict)
    left_out: list[StagedFile] = field(default_factory=list)  # Those of other versions.


def choose(staged: Sequence[StagedFile], choice: Choice, uri: str) -> Chosen:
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


@dataclass(frozen=True)
class Doubts:
    """Judges whether each of the chosen files is known to belong to the release."""

    uri: str  # The staging folder's.
    choice: Choice
    chosen: Chosen
    commit: str | None  # The release's.
    passed_runs: Collection[str]

    def of_file(self, name: str, run: Provenance | None) -> str:
        """Say why a file must not be published, or return an empty string. `run` built it, if known."""
        if matches_any(name, self.choice.trust):
            return ""
        if run is None:
            return self._without_record(name)
        return self.of_run(run) or self._of_version(name, run)

    def of_run(self, run: Provenance) -> str:
        """Say why a run's file is not fit for a release, or return an empty string."""
        if run.dirty:
            return "was built from a checkout with uncommitted changes"
        if not run.commit:
            return "was built where git knew of no commit"
        if run.run not in self.passed_runs:
            return f"is from a run of '{run.job}' that failed, was stopped, or is still running"
        return ""

    def _of_version(self, name: str, run: Provenance) -> str:
        """Say why a recorded file may be of another version, if no wheel of its commit tells."""
        chosen, choice = self.chosen, self.choice
        wheels = [file for file in chosen.files.values() if is_wheel(file.name)]
        if any(wheel.records for wheel in wheels) or run.date or names_release(name, chosen.version):
            return ""
        if run.commit == choice.commit and not wheels:
            return ""  # The user has named the version of the commit that is checked out.
        if run.version:
            is_same = is_same_version(run.version, chosen.version)
            return "" if is_same else f"was built when the checkout's version was {run.version}"
        if run.commit == choice.commit or self._is_named_after(run.commit):
            return ""
        return f"is from commit {run.commit!s:.12}, and nothing shows that this is {chosen.version}"

    def _is_named_after(self, commit: str | None) -> bool:
        """Return whether the staging folder is for one commit alone, or for one run of a pipeline."""
        return any(word and word in self.uri for word in ((commit or "")[:7], self.choice.pipeline))

    def _without_record(self, name: str) -> str:
        """Say why a file that tfci did not stage may not be this release's, or return an empty string."""
        chosen, commit = self.chosen, self.commit
        runs = (record.provenance for file in chosen.files.values() for record in file.records)
        if any(0 < chosen.files[name].time < run.commit_time for run in runs if run.commit == commit):
            return f"has no staging record, and was staged before commit {commit!s:.12} was made"
        if is_wheel(name):
            return ""
        if not (is_archive(name) or is_signature(name)):
            return "has no staging record, and is neither a wheel nor an archive"
        if names_release(name, chosen.version):
            if not may_hold_version(with_any_version(name, [chosen.version])):
                return ""
        elif may_hold_version(name):
            return f"has no staging record, and its name does not have {chosen.version}"
        elif commit and not self._is_named_after(commit):
            return f"has no staging record, so it may be of another commit than {commit[:12]}"
        files = list(chosen.files.values())
        wheels = [file for file in files if is_wheel(file.name)]
        if not _is_staged_with(chosen.files[name], wheels or [max(files, key=lambda file: file.time)]):
            return "has no staging record, and was staged at another time than the release"
        return ""


def _is_staged_with(file: StagedFile, others: Sequence[StagedFile]) -> bool:
    """Return whether a file was staged at about the same time as one of some others."""
    return _distance(file, others) <= _TOGETHER_SECONDS


def _distance(file: StagedFile, others: Sequence[StagedFile]) -> float:
    return min((abs(other.time - file.time) for other in others), default=float("inf"))


def _is_of_another_version(
    file: StagedFile, version: str, versions: Sequence[str], staged: Sequence[StagedFile]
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
    by_side: Mapping[bool, list[StagedFile]] = {True: [], False: []}
    for wheel in staged:
        if spelling := wheel_version(wheel.name):
            by_side[is_same_version(spelling, version)].append(wheel)
    return bool(by_side[False]) and _distance(file, by_side[False]) <= _distance(file, by_side[True])


def _is_dated_dev(version: str) -> bool:
    return bool(night_of(version)) and "dev" in version


def _is_earlier_night(file: StagedFile, version: str) -> bool:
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
