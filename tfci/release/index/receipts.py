"""Notes in the staging folder of the wheels that an index has accepted, for an index that lists nothing."""

from functools import cached_property

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.release import records, storage
from tfci.release.release import ReleaseFile
from tfci.release.storage import Store
from tfci.util.files import digest


class Receipts:
    """The receipts of one index. Each is a file, whose name says all."""

    def __init__(self, staging: Store, url: str) -> None:
        self._staging = staging
        self._folder = f"{records.FOLDER}accepted/{digest(url.rstrip('/').encode())}/"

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
