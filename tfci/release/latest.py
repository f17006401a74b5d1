"""The rules for `latest`, which holds the latest release whole, and keeps the files that are no release's."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfci.release import expected, file_names, manifest, storage
from tfci.release.changes import Verb
from tfci.release.file_names import is_later, is_same_version, project_of, wheel_version
from tfci.release.manifest import CHECKSUMS, MANIFEST, Manifest
from tfci.release.mirrors import FolderChange, compare
from tfci.release.published import Published, content_of, products
from tfci.release.release import Release
from tfci.release.storage import Store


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
        listed = manifest.read(store, present)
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
                expected.check_whole(release, self.expect, {before: products(theirs, listed)})

        files = [*release.files, *manifest.write_listings(release, self.published.new_folder())]
        verbs = compare(store, files, present, other_bytes=Verb.UPDATE)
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
