"""Making a storage folder hold a release, and the rules for a version's folder, which only grows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfci.errors import CheckFailed
from tfci.events import Notifier
from tfci.release import changes, manifest, storage
from tfci.release.changes import Verb
from tfci.release.file_names import is_wheel
from tfci.release.manifest import CHECKSUMS, MANIFEST
from tfci.release.published import Published, content_of, products
from tfci.release.release import Release, ReleaseFile
from tfci.release.storage import Store
from tfci.release.storage.lock import FolderLock, is_temporary


@dataclass(frozen=True)
class FolderChange:
    """The UploadChange to a storage folder. Another upload may come between, so `again` works it out anew."""

    store: Store
    files: Sequence[ReleaseFile]
    verbs: Mapping[str, Verb]
    again: Callable[[], "FolderChange"]
    note: str = ""

    @property
    def destination(self) -> str:
        return self.store.uri

    def apply(self, notifier: Notifier) -> None:
        """Make the change under the folder's lock. Nothing is deleted until every copy has succeeded."""
        has_work = any(verb is not Verb.KEEP for verb in self.verbs.values())
        if not (has_work or any(map(is_temporary, self.store.files()))):
            notifier.info(self.note or f"Up to date: {self.store.uri}")
            return
        with FolderLock(self.store, notifier) as lock:
            current = self.again()
            if conflicts := set(changes.conflicts(current)) - set(changes.conflicts(self)):
                raise self._overtaken("\n".join(sorted(conflicts)))
            if current.note:
                notifier.info(current.note)
            lock.check()
            for line in current._write():
                notifier.info(line)
                lock.check()

    def _write(self) -> Iterator[str]:
        """Write or delete one file at a time, and yield a line for each.

        New names come first, which leave the release that is there whole. Wheels come first and go last,
        since their names tell the next upload which releases a killed one left.
        """
        store, verbs = self.store, self.verbs

        def order(file: ReleaseFile) -> tuple[bool, bool, bool]:
            return (
                file.name in (MANIFEST, CHECKSUMS),
                verbs[file.name] is not Verb.ADD,
                not is_wheel(file.name),
            )

        for file in sorted(self.files, key=order):
            if verbs[file.name] is Verb.KEEP:
                yield f"Up to date: {store.uri}{file.name}"
                continue
            if verbs[file.name] is not Verb.ADD:
                store.put(file.name, file.path, overwrite=True)
            elif not storage.put_new(store, file.name, file.path):
                raise self._overtaken(f"{store.uri} has {file.name} with other bytes.")
            yield f"Copied {store.uri}{file.name} ({storage.size_of(file.path)})"
        for name in sorted(verbs, key=is_wheel):
            if verbs[name] in (Verb.DELETE, Verb.DROP):
                store.delete(name)
                yield f"Deleted {store.uri}{name}"

    def _overtaken(self, conflict: str) -> CheckFailed:
        return CheckFailed(
            conflict, "Another upload has written there since it was checked. Run this one again."
        )


def version_change(published: Published, release: Release, *, replace: bool) -> FolderChange:
    """Work out the change to a version's folder. Its listings may grow, when a late file joins the others.

    Unless it replaces them, the release must have been joined with its published files.
    """

    def again() -> FolderChange:
        return version_change(published, release if replace else published.joined(release), replace=replace)

    store = published.store_of(release.version)
    listings = manifest.write_listings(release, published.new_folder())
    files, present = [*release.files, *listings], content_of(store)
    verbs = compare(store, files, present, other_bytes=Verb.REPLACE)
    theirs = present if replace else products(present, manifest.read(store, present))
    verbs |= {name: Verb.DELETE for name in theirs if name not in verbs}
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
    return FolderChange(store, files, verbs, again)


def check_other_spellings(published: Published, release: Release) -> None:
    """Raise if a folder that spells the same version in another way has one of its files with other bytes."""
    for store in map(published.store_of, sorted(release.spellings - {release.version})):
        for file in release.files:
            if store.matches(file.name, file.path) is False:
                raise CheckFailed(
                    f"{store.uri} is of the same version, and has {file.name} with other bytes.",
                    "Nothing was published. Release this build under another version.",
                )


def compare(
    store: Store, files: Sequence[ReleaseFile], present: Sequence[str], *, other_bytes: Verb
) -> dict[str, Verb]:
    """Return what putting each file into a folder would do."""
    names, verbs = set(present), {}
    for file in files:
        same = store.matches(file.name, file.path) if file.name in names else None
        verbs[file.name] = {None: Verb.ADD, True: Verb.KEEP, False: other_bytes}[same]
    return verbs
