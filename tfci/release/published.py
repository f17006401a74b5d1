"""The releases that are in storage, and the manifest and checksums that list each."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from tfci.errors import CheckFailed
from tfci.release import file_names, storage
from tfci.release.file_names import is_unsafe
from tfci.release.release import Release, ReleaseFile, is_same_build
from tfci.release.staging import Provenance
from tfci.release.storage import Store
from tfci.release.storage.lock import is_temporary
from tfci.result import Image
from tfci.util.files import sha256

MANIFEST = "tfci-manifest.json"
CHECKSUMS = "SHA256SUMS"


@dataclass(frozen=True)
class ManifestEntry:
    """A file in a manifest. The field names are stored keys."""

    name: str
    size: int
    sha256: str
    commit: str | None = None
    dirty: bool | None = None
    job: str | None = None
    profiles: tuple[str, ...] | None = None
    image: Image | None = None

    @property
    def provenance(self) -> Provenance | None:
        if self.job is None:
            return None
        return Provenance(self.job, self.commit, bool(self.dirty), self.profiles or (), self.image, None)


@dataclass(frozen=True)
class Manifest:
    """The list of a published release. The field names are stored keys."""

    version: str
    commit: str | None
    files: tuple[ManifestEntry, ...]


def write_listings(release: Release, folder: Path) -> list[ReleaseFile]:
    """Write the manifest and the checksums, unless a staged file has that name.

    They hold no time, so that a rerun writes the same bytes.
    """
    document = {
        "schema": 1,
        **asdict(Manifest(release.version, release.commit, tuple(map(_manifest_entry, release.files)))),
    }
    texts = {
        MANIFEST: json.dumps(document, indent=1) + "\n",
        CHECKSUMS: "".join(f"{file.sha256}  {file.name}\n" for file in release.files),
    }
    taken = {file.name for file in release.files}
    listings = []
    for name, text in texts.items():
        if name not in taken:
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
            listings.append(ReleaseFile(name, folder / name, sha256(folder / name)))
    return listings


def _manifest_entry(file: ReleaseFile) -> ManifestEntry:
    size, run = file.path.stat().st_size, file.provenance
    if run is None:
        return ManifestEntry(file.name, size, file.sha256)
    return ManifestEntry(
        file.name, size, file.sha256, run.commit, run.dirty, run.job, run.profiles, run.image
    )


def only_adds_lines(store: Store, checksums: ReleaseFile) -> bool:
    """Return whether new checksums keep every line of the published ones."""
    published = storage.get_bytes(store, CHECKSUMS).splitlines()
    return set(published) <= set(checksums.path.read_bytes().splitlines())


def read_manifest(store: Store, names: Collection[str]) -> Manifest | None:
    """Return the manifest among a folder's files, if there is one that can be read."""
    if MANIFEST not in names:
        return None
    try:
        listed = TypeAdapter(Manifest).validate_json(storage.get_bytes(store, MANIFEST))
    except ValueError:
        return None
    return None if any(is_unsafe(entry.name) for entry in listed.files) else listed


@dataclass(frozen=True)
class Published:
    """The folder that has a subfolder for each version. `new_folder` makes an empty one on this machine."""

    uri: str
    key_file: Path | None
    new_folder: Callable[[], Path]
    trust: Sequence[str] = ()  # That is upload.trust.

    def store_of(self, version: str) -> Store:
        return storage.open_store(f"{self.uri.rstrip('/')}/{version}", self.key_file)

    @cached_property
    def versions(self) -> list[str]:
        """The subfolders, as they were when first asked for."""
        return storage.open_store(self.uri, self.key_file).folders()

    def afresh(self) -> "Published":
        """Return a copy that will list the versions anew."""
        return replace(self)

    def names_of(self, version: str) -> set[str]:
        """Return the files of a version, however its folder spells it."""
        spellings = file_names.spellings(version) if file_names.latest_of([version]) else ()
        return {name for one in spellings for name in content_of(self.store_of(one))}

    def previous(self, release: Release) -> dict[str, list[str]]:
        """Return the version that a release follows, with its files. One that is published follows none.

        If that version's upload did not finish, the one before it is there too.
        """
        found: dict[str, list[str]] = {}
        if MANIFEST in self.store_of(release.version).files():
            return found
        version, was_killed = release.version, True
        while version := file_names.latest_before(version, self.versions):
            store = self.store_of(version)
            names = list(store.files())
            is_finished = CHECKSUMS in names
            if not (was_killed or is_finished):
                break  # Both are the shell's, which wrote no checksums.
            found[version] = products(names, read_manifest(store, names))
            if is_finished:
                break
            was_killed = not names or any(map(is_temporary, names))
        return found

    def download(self, store: Store) -> Release | None:
        """Return the release in a version's folder, if that has a manifest."""
        listed = read_manifest(store, store.files())
        if listed is None:
            return None
        return Release(
            listed.version, listed.commit, [self.fetch(store, entry.name, entry) for entry in listed.files]
        )

    def joined(self, release: Release) -> Release:
        """Return a release with the published files of its version that have its commit, or are trusted."""
        store = self.store_of(release.version)
        names = content_of(store)
        listed = read_manifest(store, names)
        entries = {entry.name: entry for entry in listed.files} if listed else {}
        has_commit = bool(listed and release.commit and listed.commit == release.commit)
        files = {file.name: file for file in release.files}
        for name in set(names) - {MANIFEST, CHECKSUMS}:
            entry, ours = entries.get(name), files.get(name)
            if ours is None:
                joins = bool(entry and has_commit) or file_names.matches_any(name, self.trust)
            else:
                joins = bool(
                    entry
                    and entry.sha256 != ours.sha256
                    and is_same_build(name, entry.provenance, ours.provenance)
                )
            if joins and not file_names.is_unsafe(name):
                files[name] = self.fetch(store, name, entry)
        return replace(release, files=[files[name] for name in sorted(files)])

    def fetch(self, store: Store, name: str, entry: ManifestEntry | None = None) -> ReleaseFile:
        """Download a file. Raise if it is not what its entry in a manifest says."""
        path = self.new_folder() / name
        storage.download(store, name, path)
        file = ReleaseFile(name, path, sha256(path), entry.provenance if entry else None)
        if entry and entry.sha256 != file.sha256:
            raise CheckFailed(
                f"{store.uri}{name} does not have the checksum that its manifest gives.",
                "Upload that version again, with upload.replace.",
            )
        return file


def content_of(store: Store) -> list[str]:
    """Return a folder's files, without the temporary ones of an upload."""
    return [name for name in store.files() if not is_temporary(name)]


def products(names: list[str], listed: Manifest | None) -> list[str]:
    """Return those of a release's files that jobs built, and so that the next release should have too."""
    built = {entry.name for entry in listed.files if entry.job} if listed else set()
    return [
        name
        for name in names
        if not file_names.is_hidden(name)
        and (name in built or file_names.wheel_version(name) or file_names.is_archive(name))
    ]
