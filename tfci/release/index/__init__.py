"""Publishing wheels to a package index: its simple API says what it has, and twine sends the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from tfci.errors import CannotRun, CheckFailed
from tfci.events import Notifier
from tfci.release import file_names, storage
from tfci.release.index.simple_api import SimpleApi
from tfci.release.index.twine_client import IndexRepository, Reply, upload_wheel
from tfci.release.release import Release, ReleaseFile, Verb, option_to_trust
from tfci.release.staging import OWN_FOLDER
from tfci.release.storage import Store
from tfci.util.files import digest

_PYPI_OPEN_DAYS = 14


class IndexUploader:
    """One look at an index. `trust` is upload.trust."""

    def __init__(self, repository: IndexRepository, staging: Store, trust: Sequence[str]) -> None:
        self.repository, self.trust = repository, trust
        self.receipts = _Receipts(staging, repository.url)
        self._api = SimpleApi(repository)

    def has(self, wheel: ReleaseFile) -> bool:
        """Return whether the index is known to have a wheel's very bytes."""
        verb = self._api.verb_for(wheel)
        return verb is Verb.KEEP or (verb is Verb.SEND and wheel.sha256 in self.receipts.checksums_of(wheel))

    def change(self, release: Release, notifier: Notifier) -> "IndexChange":
        """Work out the change. Raise if the index has wheels of this version that are not the release's."""
        url = self.repository.url
        if not release.wheels:
            raise CheckFailed(
                f"No wheel is staged for {url}.",
                "Run the jobs that stage wheels, or pass --set upload.index=false.",
            )
        verbs = {wheel.name: self._verb_for(wheel) for wheel in release.wheels}
        if self._api.obstacle:
            notifier.info(f"{url} does not say what it has: {self._api.obstacle}. Its replies will decide.")
        ours = {wheel.path.name.lower() for wheel in release.wheels}
        trust = [glob.lower() for glob in self.trust]
        others = [name for name in self._wheels_of(release.version) if name not in ours]
        if others := [name for name in others if not file_names.matches_any(name, trust)]:
            raise CheckFailed(
                f"{url} has files of this version that are not staged, and may be of another commit: "
                + ", ".join(others),
                f"Choose another version. If they belong to this release, pass {option_to_trust(others)}",
            )
        if self.repository.is_pypi:
            self._check_is_open([wheel for wheel in release.wheels if verbs[wheel.name] is Verb.ADD])
        return IndexChange(self, release.wheels, verbs)

    def previous(self, release: Release) -> dict[str, list[str]]:
        """Return the version that a release follows, with its wheels. One that is published follows none."""
        version = file_names.latest_before(release.version, self._api.listed_wheels().values())
        if not version or self._wheels_of(release.version):
            return {}
        return {version: self._wheels_of(version)}

    def _check_is_open(self, new_wheels: Sequence[ReleaseFile]) -> None:
        oldest = (datetime.now(UTC) - timedelta(days=_PYPI_OPEN_DAYS)).isoformat()
        for wheel in new_wheels:
            if "" < self._api.first_upload(wheel) < oldest:
                raise CheckFailed(
                    f"PyPI takes no new file for a version after {_PYPI_OPEN_DAYS} days: {wheel.name}",
                    "Release it under another version.",
                )

    def _verb_for(self, wheel: ReleaseFile) -> Verb:
        verb = self._api.verb_for(wheel)
        if verb is not Verb.SEND:
            return verb
        if self.receipts.checksums_of(wheel) and not self.has(wheel):
            return Verb.REPLACE
        return Verb.SEND

    def _wheels_of(self, version: str) -> list[str]:
        listed = self._api.listed_wheels()
        return sorted(name for name in listed if file_names.is_same_version(listed[name], version))


@dataclass(frozen=True)
class IndexChange:
    """The UploadChange that gives an index some wheels."""

    index: IndexUploader
    wheels: Sequence[ReleaseFile]
    verbs: Mapping[str, Verb]
    note = ""

    @property
    def destination(self) -> str:
        return self.index.repository.url

    def apply(self, notifier: Notifier) -> None:
        """Send the wheels one by one. Those most likely to be refused go first, before any is there."""
        pending = []
        for wheel in self.wheels:
            if self.verbs[wheel.name] is Verb.KEEP:
                notifier.info(f"{self.destination} already has {wheel.name}")
            else:
                pending.append(wheel)
        pending = sorted(_largest_first(pending), key=lambda one: self.verbs[one.name] is not Verb.REPLACE)
        for done, wheel in enumerate(pending, len(self.wheels) - len(pending)):
            try:
                self._send(wheel, notifier)
            except CannotRun as error:
                hint = f"{done} of {len(self.wheels)} wheels are there. Fix the cause and run again."
                raise CannotRun(error.message, hint) from None

    def _send(self, wheel: ReleaseFile, notifier: Notifier) -> None:
        index, planned = self.index, self.verbs[wheel.name]
        reply = upload_wheel(index.repository, wheel.path, may_have_it=planned is not Verb.ADD)
        if reply is Reply.ACCEPTED:
            notifier.info(f"Uploaded {wheel.name} to {self.destination}")
            if planned is not Verb.ADD:
                index.receipts.add(wheel, notifier)
            return
        is_other = reply is Reply.OTHER_BYTES or planned is Verb.REPLACE
        verb = Verb.REPLACE if is_other else SimpleApi(index.repository).verb_for(wheel)
        if verb is Verb.REPLACE:
            raise CheckFailed(
                f"{self.destination} has {wheel.name} with other bytes, and does not let them be replaced.",
                "Release this build under another version.",
            )
        if not (verb is Verb.KEEP or index.has(wheel) or file_names.matches_any(wheel.name, index.trust)):
            raise CheckFailed(
                f"{self.destination} already has {wheel.name}, but does not say with which bytes.",
                f"Compare its file with the SHA-256 {wheel.sha256}. "
                f"If it is that, pass {option_to_trust([wheel.name])}",
            )
        notifier.info(f"{self.destination} already has {wheel.name}")


def _largest_first(wheels: Sequence[ReleaseFile]) -> Iterator[ReleaseFile]:
    """Yield wheels by size, and those of nearly one size by name.

    Two builds of a version then send the same name first, and the index stops the later one there.
    """
    left = {wheel.name: (wheel, wheel.path.stat().st_size) for wheel in wheels}
    while left:
        largest = max(size for _, size in left.values())
        yield left.pop(min(name for name, (_, size) in left.items() if size >= 0.99 * largest))[0]


class _Receipts:
    """Notes in the staging folder of the wheels that an index has accepted, for an index that lists nothing.

    Each is a file, whose name says all.
    """

    def __init__(self, store: Store, url: str) -> None:
        self._staging = store
        self._folder = f"{OWN_FOLDER}accepted/{digest(url.rstrip('/').encode())}/"

    def checksums_of(self, wheel: ReleaseFile) -> set[str]:
        """Return the checksums with which the index has accepted a wheel's name."""
        start = self._folder_of(wheel)
        return {path.removeprefix(start) for path in self._paths if path.startswith(start)}

    def add(self, wheel: ReleaseFile, notifier: Notifier) -> None:
        try:
            storage.put_bytes(self._staging, self._folder_of(wheel) + wheel.sha256, b"accepted\n")
            for replaced in self.checksums_of(wheel) - {wheel.sha256}:
                self._staging.delete(self._folder_of(wheel) + replaced)
        except CannotRun as error:  # The upload may only be allowed to read there.
            notifier.warn(f"A later upload will not know that the index has {wheel.name}. {error.message}")

    @cached_property
    def _paths(self) -> list[str]:
        return list(self._staging.files())

    def _folder_of(self, wheel: ReleaseFile) -> str:
        return f"{self._folder}{wheel.path.name}/"
