"""The two files that list a release, and are published beside its own."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from tfci.release import storage
from tfci.release.file_names import is_unsafe
from tfci.release.records import Provenance
from tfci.release.release import Release, ReleaseFile
from tfci.release.storage import Store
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
        **asdict(Manifest(release.version, release.commit, tuple(map(_entry, release.files)))),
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


def _entry(file: ReleaseFile) -> ManifestEntry:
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


def read(store: Store, names: Collection[str]) -> Manifest | None:
    """Return the manifest among a folder's files, if there is one that can be read."""
    if MANIFEST not in names:
        return None
    try:
        manifest = TypeAdapter(Manifest).validate_json(storage.get_bytes(store, MANIFEST))
    except ValueError:
        return None
    return None if any(is_unsafe(entry.name) for entry in manifest.files) else manifest
