"""The two files that list a release, and are published beside its own."""

import json
from dataclasses import asdict
from pathlib import Path

from tfci.files import sha256
from tfci.release import storage
from tfci.release.staged import Release, ReleaseFile
from tfci.release.storage import Store

MANIFEST = "tfci-manifest.json"
CHECKSUMS = "SHA256SUMS"


def write_listings(release: Release, folder: Path) -> list[ReleaseFile]:
    """Write the manifest and the checksums, unless a staged file has that name.

    They hold no time, so that a rerun writes the same bytes.
    """
    document = {
        "schema": 1,
        "version": release.version,
        "commit": release.commit,
        "files": [_entry(file) for file in release.files],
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


def _entry(file: ReleaseFile) -> dict[str, object]:
    source = asdict(file.provenance) if file.provenance else {}
    entry = {"name": file.name, "size": file.path.stat().st_size, "sha256": file.sha256}
    return entry | {key: source.get(key) for key in ("commit", "dirty", "job", "profiles", "image")}


def only_adds_lines(store: Store, checksums: ReleaseFile) -> bool:
    """Return whether new checksums keep every line of the published ones."""
    published = storage.get_bytes(store, CHECKSUMS).splitlines()
    return set(published) <= set(checksums.path.read_bytes().splitlines())


def published_version(store: Store) -> str | None:
    """Return the version in a folder's manifest, if that can be read."""
    try:
        return str(json.loads(storage.get_bytes(store, MANIFEST))["version"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
