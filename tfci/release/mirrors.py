"""Publishing a release to storage: to its version's folder, which only grows, and to `latest`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfci.errors import CheckFailed
from tfci.events import Notifier
from tfci.release import manifest, storage
from tfci.release.changes import Verb
from tfci.release.file_names import parse_version, wheel_version, without_version
from tfci.release.manifest import CHECKSUMS, MANIFEST
from tfci.release.staged import Release, ReleaseFile
from tfci.release.storage import Store


@dataclass(frozen=True)
class FolderChange:
    """The Change that makes a storage folder hold exactly some files."""

    store: Store
    files: Sequence[ReleaseFile]
    verbs: Mapping[str, Verb]

    @property
    def destination(self) -> str:
        return self.store.uri

    def apply(self, notifier: Notifier) -> None:
        """Copy the files in order. Nothing is deleted until every copy has succeeded."""
        store = self.store
        for file in self.files:
            verb = self.verbs[file.name]
            if verb is Verb.KEEP:
                notifier.info(f"Up to date: {store.uri}{file.name}")
                continue
            if verb is not Verb.ADD:
                store.put(file.name, file.path, overwrite=True)
            elif not storage.put_new(store, file.name, file.path):
                raise CheckFailed(
                    f"{store.uri}{file.name} has been published with other bytes since it was checked.",
                    "Another upload is running. Wait for it, and run this one again.",
                )
            notifier.info(f"Copied {store.uri}{file.name} ({storage.size_of(file.path)})")
        for name, verb in self.verbs.items():
            if verb in (Verb.DELETE, Verb.DROP):
                store.delete(name)
                notifier.info(f"Deleted {store.uri}{name}")


def version_change(store: Store, release: Release, listings: Sequence[ReleaseFile]) -> FolderChange:
    """Work out the change to a version's folder. Its listings may grow, when a late file joins the others."""
    files = [*release.files, *listings]
    verbs = _compare(store, files, other_bytes=Verb.REPLACE, extra=Verb.DELETE)
    for listing in listings:
        if verbs[listing.name] is not Verb.REPLACE:
            continue
        if listing.name == CHECKSUMS and manifest.only_adds_lines(store, listing):
            verbs[CHECKSUMS] = Verb.UPDATE
        elif listing.name == MANIFEST:
            # The checksums are written last. If they are current, the manifest differs only in provenance.
            is_current = all(verb is Verb.KEEP for name, verb in verbs.items() if name != MANIFEST)
            has_our_checksums = any(one.name == CHECKSUMS for one in listings)
            verbs[MANIFEST] = Verb.KEEP if is_current and has_our_checksums else Verb.UPDATE
    return FolderChange(store, files, verbs)


def check_other_spelling(store: Store, release: Release) -> None:
    """Raise if a folder that spells the same version in another way has one of its files with other bytes."""
    for file in release.files:
        if store.matches(file.name, file.path) is False:
            raise CheckFailed(
                f"{store.uri} is of the same version, and has {file.name} with other bytes.",
                "Nothing was published. Release this build under another version.",
            )


def latest_change(
    store: Store, release: Release, listings: Sequence[ReleaseFile], notifier: Notifier
) -> FolderChange:
    """Work out the change to `latest`, and warn if it goes back in time or loses a kind of file."""
    files = [*release.files, *listings]
    verbs = _compare(store, files, other_bytes=Verb.UPDATE, extra=Verb.DROP)
    present = [name for name, verb in verbs.items() if verb is not Verb.ADD]
    versions = _versions_in(store, present)
    ours = parse_version(release.version)
    for version in sorted(versions):
        if ours and (theirs := parse_version(version)) and theirs > ours:
            notifier.warn(f"{store.uri} moves back from {version} to the older {release.version}.")
    known = {*versions, release.version, *filter(None, map(wheel_version, verbs))}
    kinds = {without_version(file.name, known) for file in files}
    for name in present:
        if without_version(name, known) not in kinds:
            notifier.warn(f"{store.uri} loses {name}, and {release.version} has no such file.")
    return FolderChange(store, files, verbs)


def _compare(
    store: Store, files: Sequence[ReleaseFile], *, other_bytes: Verb, extra: Verb
) -> dict[str, Verb]:
    present = set(store.names())
    verbs = {}
    for file in files:
        same = store.matches(file.name, file.path) if file.name in present else None
        verbs[file.name] = {None: Verb.ADD, True: Verb.KEEP, False: other_bytes}[same]
    return verbs | dict.fromkeys(sorted(present - verbs.keys()), extra)


def _versions_in(store: Store, names: Collection[str]) -> set[str]:
    versions = set(map(wheel_version, names))
    if MANIFEST in names:
        versions.add(manifest.published_version(store))
    return {version for version in versions if version}
