"""Downloading one release from a staging folder, and making sure that each of its files belongs to it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed
from tfci.events import Notifier
from tfci.release import file_names, records, storage
from tfci.release.choosing import Choice, Chosen, Staged, choose, is_for, is_staged_with
from tfci.release.file_names import is_wheel, names_release, wheel_version
from tfci.release.records import Provenance, Record
from tfci.release.release import Release, ReleaseFile, is_same_build, option_to_trust
from tfci.release.storage import Store
from tfci.release.storage.lock import is_temporary
from tfci.util.files import sha256


class StagingFolder:
    """One look at a staging folder. `current_run` has passed so far, and may have staged files itself."""

    def __init__(self, store: Store, notifier: Notifier, current_run: str = "") -> None:
        self._store, self._notifier, self._current_run = store, notifier, current_run
        self._times = {path: time for path, time in store.files().items() if not is_temporary(path)}
        self._records: dict[str, list[Record]] = defaultdict(list)
        for record in records.read_all(store, self._times):
            self._records[record.path].append(record)

    def download(self, choice: Choice, into: Path) -> Release:
        """Copy one release's files into a folder. Raise unless each is known to be that release's."""
        uri = self._store.uri
        chosen = choose(self._staged_files(), choice, uri)
        checksums = {name: self._fetch(file.path, into / name) for name, file in sorted(chosen.files.items())}
        sources = {name: _sources(chosen.files[name], checksum, uri) for name, checksum in checksums.items()}
        commit = _common_commit(sources, uri)

        files, doubts = [], {}
        for name, checksum in checksums.items():
            best = min(
                sources[name], key=lambda run: (run.commit != commit, bool(self._doubt(run))), default=None
            )
            if best:
                doubt = self._doubt(best) or self._doubt_of_version(name, best, chosen, choice)
            else:
                doubt = self._doubt_without_record(name, chosen, commit, choice)
            if doubt and not file_names.matches_any(name, choice.trust):
                doubts[name] = doubt
            earlier = self._earlier_builds(chosen.files[name], checksum, best, into)
            files.append(ReleaseFile(name, into / name, checksum, best, tuple(earlier)))
        if doubts:
            raise CheckFailed(
                "\n".join(f"{uri}{chosen.files[name].path} {doubt}." for name, doubt in doubts.items()),
                "Nothing was published. Run the job again from a clean checkout, or remove the file. "
                f"To publish it as it is, pass {option_to_trust(doubts)}",
            )
        announced = self._announced(chosen, commit, choice)
        return Release(chosen.version, commit, files, announced, self._missing_cells(chosen, commit))

    def _staged_files(self) -> list[Staged]:
        staged, uri = [], self._store.uri
        for path, time in self._times.items():
            own = self._records.get(path, [])
            name = own[0].name if own else path
            if file_names.is_unsafe(name):
                raise CannotRun(f"{uri} holds {name!r}, which is no safe file name.", "Remove it from there.")
            if not own and file_names.is_hidden(path):
                if not path.startswith(records.FOLDER):
                    self._notifier.info(f"Left out, as no job staged it: {uri}{path}")
            elif is_wheel(name) and not wheel_version(name):
                raise CheckFailed(
                    f"The staged file {name} is not named like a wheel.", f"Remove it from {uri}."
                )
            else:
                staged.append(Staged(name, path, time, own))
        if not staged:
            raise CannotRun(
                f"{uri} is empty.", "Run the jobs that stage artifacts first, or check the address."
            )
        return staged

    def _fetch(self, path: str, to: Path) -> str:
        storage.download(self._store, path, to)
        self._notifier.info(f"Downloaded {self._store.uri}{path} ({storage.size_of(to)})")
        return sha256(to)

    def _has_passed(self, run: Provenance) -> bool:
        return run.run == self._current_run or records.has_passed(run, self._times)

    def _doubt(self, run: Provenance) -> str:
        """Say why a run's file is not fit for a release, or return an empty string."""
        if run.dirty:
            return "was built from a checkout with uncommitted changes"
        if not run.commit:
            return "was built where git knew of no commit"
        if not self._has_passed(run):
            return f"is from a run of '{run.job}' that failed, was stopped, or is still running"
        return ""

    def _doubt_of_version(self, name: str, run: Provenance, chosen: Chosen, choice: Choice) -> str:
        """Say why a recorded file may be of another version, if no wheel of its commit tells."""
        wheels = [file for file in chosen.files.values() if is_wheel(file.name)]
        if any(wheel.records for wheel in wheels) or run.date or names_release(name, chosen.version):
            return ""
        if run.commit == choice.commit and not wheels:
            return ""  # The user has named the version of the commit that is checked out.
        if run.version:
            is_same = file_names.is_same_version(run.version, chosen.version)
            return "" if is_same else f"was built when the checkout's version was {run.version}"
        if run.commit == choice.commit or self._is_named_after(run.commit, choice):
            return ""
        return f"is from commit {run.commit!s:.12}, and nothing shows that this is {chosen.version}"

    def _is_named_after(self, commit: str | None, choice: Choice) -> bool:
        """Return whether the staging folder is for one commit alone, or for one run of a pipeline."""
        return any(word and word in self._store.uri for word in ((commit or "")[:7], choice.pipeline))

    def _doubt_without_record(self, name: str, chosen: Chosen, commit: str | None, choice: Choice) -> str:
        """Say why a file that tfci did not stage may not be this release's, or return an empty string."""
        runs = (record.provenance for file in chosen.files.values() for record in file.records)
        if any(0 < chosen.files[name].time < run.commit_time for run in runs if run.commit == commit):
            return f"has no staging record, and was staged before commit {commit!s:.12} was made"
        if is_wheel(name):
            return ""
        if not (file_names.is_archive(name) or file_names.is_signature(name)):
            return "has no staging record, and is neither a wheel nor an archive"
        if names_release(name, chosen.version):
            if not file_names.may_hold_version(file_names.with_any_version(name, [chosen.version])):
                return ""
        elif file_names.may_hold_version(name):
            return f"has no staging record, and its name does not have {chosen.version}"
        elif commit and not self._is_named_after(commit, choice):
            return f"has no staging record, so it may be of another commit than {commit[:12]}"
        files = list(chosen.files.values())
        wheels = [file for file in files if is_wheel(file.name)]
        if not is_staged_with(chosen.files[name], wheels or [max(files, key=lambda file: file.time)]):
            return "has no staging record, and was staged at another time than the release"
        return ""

    def _earlier_builds(
        self, file: Staged, checksum: str, run: Provenance | None, into: Path
    ) -> Iterator[ReleaseFile]:
        """Download the replaced builds of a file that would do as well as the staged one."""
        sound = (one for one in file.records if not self._doubt(one.provenance))
        runs = {one.sha256: one.provenance for one in sound if is_same_build(file.name, one.provenance, run)}
        for theirs, other_run in runs.items():
            path = records.replaced_path(file.name, theirs)
            if theirs != checksum and path in self._times and self._fetch(path, into / path) == theirs:
                yield ReleaseFile(file.name, into / path, theirs, other_run)

    def _announced(self, chosen: Chosen, commit: str | None, choice: Choice) -> dict[str, str]:
        """Return the files whose like the release should have: those of the version before, and lost ones."""
        wheels = {file.name: version for file in chosen.left_out if (version := wheel_version(file.name))}
        before = file_names.latest_before(chosen.version, wheels.values())
        versions = set(wheels.values())
        announced = {
            file.name if file.name in wheels else file_names.with_any_version(file.name, versions): (
                "the staging folder has for another version"
            )
            for file in chosen.left_out
            if not any(_is_of(file, version) for version in versions - {before}) or _is_of(file, before)
        }
        for path in self._records.keys() - self._times.keys():
            for record in self._records[path]:
                run = record.provenance
                if run.commit == commit and is_for(
                    record, chosen.version, choice.date, is_nightly=run.is_nightly
                ):
                    announced[record.name] = f"a run of '{run.job}' began to stage"
        return announced

    def _missing_cells(self, chosen: Chosen, commit: str | None) -> list[str]:
        runs = [record.provenance for file in chosen.files.values() for record in file.records]
        runs = [run for run in runs if run.commit == commit]
        passed = {(run.job, frozenset(run.profiles)) for run in runs if self._has_passed(run)}
        return [
            f"'{job}' with {','.join(cell)}"
            for job, cell in sorted({(run.job, cell) for run in runs for cell in run.matrix})
            if not any(job == other and profiles.issuperset(cell) for other, profiles in passed)
        ]


def _is_of(file: Staged, version: str) -> bool:
    """Return whether a file's name or records tie it to a version."""
    if spelling := wheel_version(file.name):
        return spelling == version
    dates = (record.provenance.date for record in file.records)
    return bool(version) and (
        names_release(file.name, version) or any(date and date in version for date in dates)
    )


def _sources(file: Staged, checksum: str, uri: str) -> list[Provenance]:
    """Return the runs that built these very bytes."""
    found = [record.provenance for record in file.records if record.sha256 == checksum]
    if file.records and not found:
        raise CheckFailed(
            f"{uri}{file.path} does not have the checksum that its job recorded.",
            "It was changed after it was staged. Run its job again.",
        )
    return found


def _common_commit(sources: Mapping[str, Sequence[Provenance]], uri: str) -> str | None:
    """Return a commit that built every file whose commit is known. Several may have built the same bytes."""
    known = {name: {run.commit for run in runs if run.commit} for name, runs in sources.items()}
    known = {name: commits for name, commits in known.items() if commits}
    if not known:
        return None
    if common := set.intersection(*known.values()):
        dirty = {run.commit for runs in sources.values() for run in runs if run.dirty}
        return min(common - dirty or common)
    listed = "".join(f"\n  {min(commits)[:12]}  {name}" for name, commits in known.items())
    raise CheckFailed(
        f"{uri} holds files of several commits:{listed}",
        "Remove those that do not belong to this release, and run their jobs at its commit.",
    )
