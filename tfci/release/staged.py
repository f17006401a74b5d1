"""Downloading one release from a staging folder."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed
from tfci.events import Notifier
from tfci.release import file_names, staging, storage
from tfci.release.choosing import Choice, Chosen, Doubts, StagedFile, choose, is_for
from tfci.release.file_names import is_wheel, names_release, wheel_version
from tfci.release.release import Release, ReleaseFile, is_same_build, option_to_trust
from tfci.release.staging import Provenance, Record
from tfci.release.storage import Store
from tfci.release.storage.lock import is_temporary
from tfci.util.files import sha256


class StagingFolder:
    """One look at a staging folder. `current_run` has passed so far, and may have staged files itself."""

    def __init__(self, store: Store, notifier: Notifier, current_run: str = "") -> None:
        self._store, self._notifier = store, notifier
        self._times = {path: time for path, time in store.files().items() if not is_temporary(path)}
        self._passed_runs = staging.passed_runs(self._times) | {current_run}
        self._records: dict[str, list[Record]] = defaultdict(list)
        for record in staging.read_records(store, self._times):
            self._records[record.path].append(record)

    def download(self, choice: Choice, into: Path) -> Release:
        """Copy one release's files into a folder. Raise unless each is known to be that release's."""
        uri = self._store.uri
        chosen = choose(self._staged_files(), choice, uri)
        checksums = {name: self._fetch(file.path, into / name) for name, file in sorted(chosen.files.items())}
        sources = {name: _sources(chosen.files[name], checksum, uri) for name, checksum in checksums.items()}
        commit = _common_commit(sources, uri)

        doubts = Doubts(uri, choice, chosen, commit, self._passed_runs)
        files, doubtful = [], {}
        for name, checksum in checksums.items():
            best = min(
                sources[name], key=lambda run: (run.commit != commit, bool(doubts.of_run(run))), default=None
            )
            if doubt := doubts.of_file(name, best):
                doubtful[name] = doubt
            earlier = self._earlier_builds(chosen.files[name], checksum, best, doubts, into)
            files.append(ReleaseFile(name, into / name, checksum, best, tuple(earlier)))
        if doubtful:
            raise CheckFailed(
                "\n".join(f"{uri}{chosen.files[name].path} {doubt}." for name, doubt in doubtful.items()),
                "Nothing was published. Run the job again from a clean checkout, or remove the file. "
                f"To publish it as it is, pass {option_to_trust(doubtful)}",
            )
        announced = self._announced(chosen, commit, choice)
        return Release(chosen.version, commit, files, announced, self._missing_cells(chosen, commit))

    def _staged_files(self) -> list[StagedFile]:
        staged, uri = [], self._store.uri
        for path, time in self._times.items():
            own = self._records.get(path, [])
            name = own[0].name if own else path
            if file_names.is_unsafe(name):
                raise CannotRun(f"{uri} holds {name!r}, which is no safe file name.", "Remove it from there.")
            if not own and file_names.is_hidden(path):
                if not path.startswith(staging.OWN_FOLDER):
                    self._notifier.info(f"Left out, as no job staged it: {uri}{path}")
            elif is_wheel(name) and not wheel_version(name):
                raise CheckFailed(
                    f"The staged file {name} is not named like a wheel.", f"Remove it from {uri}."
                )
            else:
                staged.append(StagedFile(name, path, time, own))
        if not staged:
            raise CannotRun(
                f"{uri} is empty.", "Run the jobs that stage artifacts first, or check the address."
            )
        return staged

    def _fetch(self, path: str, to: Path) -> str:
        storage.download(self._store, path, to)
        self._notifier.info(f"Downloaded {self._store.uri}{path} ({storage.size_of(to)})")
        return sha256(to)

    def _earlier_builds(
        self, file: StagedFile, checksum: str, run: Provenance | None, doubts: Doubts, into: Path
    ) -> Iterator[ReleaseFile]:
        """Download the replaced builds of a file that would do as well as the staged one."""
        sound = (one for one in file.records if not doubts.of_run(one.provenance))
        runs = {one.sha256: one.provenance for one in sound if is_same_build(file.name, one.provenance, run)}
        for theirs, other_run in runs.items():
            path = staging.replaced_path(file.name, theirs)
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
        passed = {(run.job, frozenset(run.profiles)) for run in runs if run.run in self._passed_runs}
        return [
            f"'{job}' with {','.join(cell)}"
            for job, cell in sorted({(run.job, cell) for run in runs for cell in run.matrix})
            if not any(job == other and profiles.issuperset(cell) for other, profiles in passed)
        ]


def _is_of(file: StagedFile, version: str) -> bool:
    """Return whether a file's name or records tie it to a version."""
    if spelling := wheel_version(file.name):
        return spelling == version
    dates = (record.provenance.date for record in file.records)
    return bool(version) and (
        names_release(file.name, version) or any(date and date in version for date in dates)
    )


def _sources(file: StagedFile, checksum: str, uri: str) -> list[Provenance]:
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
