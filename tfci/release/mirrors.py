"""Making a storage folder hold a release: a version's folder, which only grows, or `latest`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tfci.errors import CheckFailed, UsageError
from tfci.events import Notifier
from tfci.release import checks, file_names, storage
from tfci.release.file_names import (
    is_later,
    is_same_version,
    is_wheel,
    parse_version,
    project_of,
    wheel_version,
)
from tfci.release.published import (
    CHECKSUMS,
    MANIFEST,
    Manifest,
    Published,
    content_of,
    only_adds_lines,
    products,
    read_manifest,
    write_listings,
)
from tfci.release.release import Release, ReleaseFile, Verb, conflicts_of
from tfci.release.storage import Store, real_address
from tfci.release.storage.folder import FolderStore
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
            if conflicts := set(conflicts_of(current)) - set(conflicts_of(self)):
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
    listings = write_listings(release, published.new_folder())
    files, present = [*release.files, *listings], content_of(store)
    verbs = _compare(store, files, present, other_bytes=Verb.REPLACE)
    theirs = present if replace else products(present, read_manifest(store, present))
    verbs |= {name: Verb.DELETE for name in theirs if name not in verbs}
    for listing in listings:
        if verbs[listing.name] is not Verb.REPLACE:
            continue
        if listing.name == CHECKSUMS and only_adds_lines(store, listing):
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


@dataclass(frozen=True)
class Latest:
    """The folder `latest`, which holds the latest release whole, and keeps the files that are no release's.

    `expect` and `replace` are upload.expect and upload.replace.
    """

    store: Store
    published: Published
    expect: Sequence[str]
    replace: bool

    def change(self, staged: Release) -> FolderChange:
        """Work out the change for an upload. Raise if the folder would lose a file that has no successor.

        Unless it replaces them, the release must have been joined with its published files.
        """
        store, present = self.store, content_of(self.store)
        listed = read_manifest(store, present)
        owners = self._owners(present, listed, staged)
        newest = file_names.latest_of(owners.values())
        note = ""
        if is_later(newest, staged.version):
            note = f"The folder stays at {newest}, which is later than {staged.version}."
            unfinished = self._unfinished(newest, owners, listed, present)
            if unfinished is None:
                return FolderChange(store, (), {}, lambda: self._change_anew(staged), note)
            release = unfinished
        else:
            release = staged
            others = (version for version in owners.values() if not is_same_version(version, release.version))
            if before := file_names.latest_of(others):
                theirs = [name for name, version in owners.items() if is_same_version(version, before)]
                checks.check_whole(release, self.expect, {before: products(theirs, listed)})

        files = [*release.files, *write_listings(release, self.published.new_folder())]
        verbs = _compare(store, files, present, other_bytes=Verb.UPDATE)
        for name in sorted(owners.keys() - verbs.keys()):
            verbs[name] = Verb.DELETE if is_same_version(owners[name], release.version) else Verb.DROP
        return FolderChange(store, files, verbs, lambda: self._change_anew(staged), note)

    def _change_anew(self, staged: Release) -> FolderChange:
        published = self.published.afresh()
        release = staged if self.replace else published.joined(staged)
        return Latest(self.store, published, self.expect, self.replace).change(release)

    def _owners(self, present: Sequence[str], listed: Manifest | None, release: Release) -> dict[str, str]:
        """Return by name the version of each file that is a release's."""
        owners = {entry.name: listed.version for entry in listed.files} if listed else {}
        wheels = {name: version for name in present if (version := wheel_version(name))}
        projects = {
            project_of(name)
            for name in (*owners, *(one.name for one in release.wheels))
            if wheel_version(name)
        }
        owners |= {name: version for name, version in wheels.items() if project_of(name) in projects}

        # The shell wrote no manifest, and a killed upload has not. Both filled the version's folder first.
        folders, known = self.published.versions, sorted(set(owners.values()))
        named = sorted({*wheels.values(), *(one for one in folders if any(one in name for name in present))})
        # Where no name tells, the folder may hold the very latest release.
        guesses = [file_names.latest_before(release.version, folders)]
        if not known:
            guesses.insert(0, file_names.latest_of(folders))
        successors = {file_names.with_any_version(file.name, release.spellings) for file in release.files}
        for version in dict.fromkeys(filter(None, [*known, *named, *guesses])):
            others = [name for name in present if name not in owners and name not in (MANIFEST, CHECKSUMS)]
            in_folder = self.published.names_of(version) if others else set()
            for name in others:
                glob = file_names.with_any_version(name, [version])
                if name in in_folder or (glob != name and glob in successors):
                    owners[name] = version
        return {name: owners[name] for name in present if name in owners}

    def _unfinished(
        self, version: str, owners: dict[str, str], listed: Manifest | None, present: Sequence[str]
    ) -> Release | None:
        """Return the folder's latest release, if an upload of it was killed there."""
        for store in map(self.published.store_of, sorted(file_names.spellings(version))):
            if not {MANIFEST, CHECKSUMS} <= store.files().keys():
                continue
            is_alone = all(is_same_version(owner, version) for owner in owners.values())
            is_listed = CHECKSUMS in present and _checksums(self.store) == _checksums(store)
            if is_alone and is_listed and listed and self._is_intact(listed, present):
                return None
            return self.published.download(store)
        return None

    def _is_intact(self, listed: Manifest, present: Sequence[str]) -> bool:
        """Return whether the files that keep their name from release to release are those of the manifest."""
        return all(
            entry.name in present and self.published.fetch(self.store, entry.name).sha256 == entry.sha256
            for entry in listed.files
            if not file_names.names_release(entry.name, listed.version)
        )


def _checksums(store: Store) -> bytes:
    return storage.get_bytes(store, CHECKSUMS)


def _compare(
    store: Store, files: Sequence[ReleaseFile], present: Sequence[str], *, other_bytes: Verb
) -> dict[str, Verb]:
    """Return what putting each file into a folder would do."""
    names, verbs = set(present), {}
    for file in files:
        same = store.matches(file.name, file.path) if file.name in names else None
        verbs[file.name] = {None: Verb.ADD, True: Verb.KEEP, False: other_bytes}[same]
    return verbs


def check_overlap(mirror: str, *, versions: str, staging: str, is_latest: bool) -> None:
    """Raise unless a mirror has a folder of its own. `versions` is the parent of the versions' folders."""
    real, parent = real_address(mirror), real_address(versions)
    for folder in (versions, staging):
        if real_address(folder).startswith(real):
            raise UsageError(
                f"A mirror to {mirror} would delete what is in {folder}.",
                "Give upload.latest_uri, upload.uri and staging.uri folders of their own.",
            )
    if real.startswith(real_address(staging)):
        raise UsageError(
            f"{mirror} is inside {staging}, so what is published there would count as staged.",
            "Give upload.latest_uri, upload.uri and staging.uri folders of their own.",
        )
    target = PurePosixPath(real).name
    is_link = target != PurePosixPath(real_address(mirror, follow_links=False)).name
    if is_link and (real.startswith(parent) or parse_version(target)):
        raise UsageError(
            f"{mirror} is a link to {real}, so a mirror would delete the release that is there.",
            "Remove the link. tfci makes a folder in its place.",
        )
    if is_latest and real.startswith(parent) and parse_version(real.removeprefix(parent).partition("/")[0]):
        raise UsageError(
            f"A mirror to {mirror} would delete the release that is there.",
            "Give upload.latest_uri a folder that is no version's.",
        )
    if is_latest and (link := _version_that_links_to(real, versions)):
        raise UsageError(
            f"{link} is a link to {mirror}, so a mirror would delete that release.",
            "Replace the link with a copy of the folder.",
        )


def _version_that_links_to(real: str, versions: str) -> Path | None:
    if not versions.startswith("file://"):
        return None
    folders = (one for one in FolderStore.from_uri(versions).root.glob("*") if parse_version(one.name))
    return next((one for one in folders if real_address(one.as_uri()) == real), None)
