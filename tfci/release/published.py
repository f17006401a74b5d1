"""Reading the releases that are in storage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import CheckFailed
from tfci.files import sha256
from tfci.release import file_names, manifest, storage
from tfci.release.manifest import Entry
from tfci.release.release import Release, ReleaseFile, is_same_build
from tfci.release.storage import Store
from tfci.release.storage.lock import is_temporary


@dataclass(frozen=True)
class Published:
    """The folder that has a subfolder for each version. `new_folder` makes an empty one on this machine."""

    uri: str
    key_file: Path | None
    new_folder: Callable[[], Path]

    def store_of(self, version: str) -> Store:
        return storage.open_store(f"{self.uri.rstrip('/')}/{version}", self.key_file)

    def versions(self) -> list[str]:
        return list(filter(file_names.parse_version, storage.open_store(self.uri, self.key_file).folders()))

    def names_of(self, version: str) -> set[str]:
        """Return the files of a version, however its folder spells it."""
        spellings = file_names.spellings(version) if file_names.parse_version(version) else ()
        return {name for one in spellings for name in content_of(self.store_of(one))}

    def previous(self, release: Release) -> dict[str, list[str]]:
        """Return the version that a release follows, with its files. One that is published follows none."""
        version = file_names.latest_before(release.version, self.versions())
        if not version or manifest.MANIFEST in self.store_of(release.version).files():
            return {}
        store = self.store_of(version)
        names = content_of(store)
        return {version: products(names, manifest.read(store, names))}

    def download(self, store: Store) -> Release | None:
        """Return the release in a version's folder, if that has a manifest."""
        listed = manifest.read(store, store.files())
        if listed is None:
            return None
        return Release(listed.version, listed.commit, [self._fetch(store, entry) for entry in listed.files])

    def joined(self, release: Release) -> Release:
        """Return a release with the files that are published already for its version and commit."""
        store = self.store_of(release.version)
        names = store.files()
        listed = manifest.read(store, names)
        if not (listed and release.commit and listed.commit == release.commit):
            return release
        files = {file.name: file for file in release.files}
        for entry in listed.files:
            ours = files.get(entry.name)
            if entry.name not in names or (ours and ours.sha256 == entry.sha256):
                continue
            if ours is None or is_same_build(entry.name, entry.provenance, ours.provenance):
                files[entry.name] = self._fetch(store, entry)
        return replace(release, files=[files[name] for name in sorted(files)])

    def _fetch(self, store: Store, entry: Entry) -> ReleaseFile:
        path = self.new_folder() / entry.name
        storage.download(store, entry.name, path)
        if sha256(path) != entry.sha256:
            raise CheckFailed(
                f"{store.uri}{entry.name} does not have the checksum that its manifest gives.",
                "Upload that version again, with upload.replace.",
            )
        return ReleaseFile(entry.name, path, entry.sha256, entry.provenance, is_staged=False)


def content_of(store: Store) -> list[str]:
    """Return a folder's files, without the temporary ones of an upload."""
    return [name for name in store.files() if not is_temporary(name)]


def products(names: list[str], listed: manifest.Manifest | None) -> list[str]:
    """Return those of a release's files that jobs built, and so that the next release should have too."""
    built = {entry.name for entry in listed.files if entry.job} if listed else set()
    return [
        name
        for name in names
        if not file_names.is_hidden(name)
        and (name in built or file_names.wheel_version(name) or file_names.is_archive(name))
    ]
