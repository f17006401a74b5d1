"""Checking a staged release against every destination, and working out the change to each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tfci.execution import provenance
from tfci.execution.context import RunContext
from tfci.jobs.actions import CheckRelease, Mirror, TwineUpload
from tfci.plan import Action
from tfci.release import checks, mirrors, storage
from tfci.release.file_names import is_same_version, is_wheel
from tfci.release.index import IndexUploader
from tfci.release.index.twine_client import find_repository
from tfci.release.mirrors import Latest, check_overlap
from tfci.release.published import Published
from tfci.release.release import Release, ReleaseFile, UploadChange


def work_out_changes(
    context: RunContext, action: CheckRelease, staged: Release
) -> dict[Action, UploadChange]:
    """Return the change that each target would make. Raise if the release is not sound and whole."""
    staging = storage.open_store(action.staging)
    indexes = {
        target: IndexUploader(find_repository(target.arguments, context.root), staging, action.trust)
        for target in action.targets
        if isinstance(target, TwineUpload)
    }
    folders = [target for target in action.targets if isinstance(target, Mirror)]
    published = _published(context, folders, staged.version, action.trust)
    if not action.has_named_version:
        checks.check_version(staged, _version_of_tree(context, staged))

    def is_published(file: ReleaseFile) -> bool:
        if published and published.store_of(staged.version).matches(file.name, file.path):
            return True
        return is_wheel(file.name) and any(index.has(file) for index in indexes.values())

    release = staged
    if not action.replace:
        release = _with_published_builds(staged, is_published)
        release = published.joined(release) if published else release
    checks.check_wheels(release, for_pypi=any(index.repository.is_pypi for index in indexes.values()))
    _tell_of_published_builds(context, staged, release)

    changes: dict[Action, UploadChange] = {
        target: index.change(release, context.events) for target, index in indexes.items()
    }
    checks.check_whole(release, action.expect, _previous(release, published, indexes.values()))
    for target in folders:
        assert published
        if target.is_latest:
            store = storage.open_store(target.uri.replace("{version}", release.version), published.key_file)
            changes[target] = Latest(store, published, action.expect, action.replace).change(release)
        else:
            changes[target] = mirrors.version_change(published, release, replace=action.replace)
            if not action.replace:
                mirrors.check_other_spellings(published, release)
    return changes


def _published(
    context: RunContext, targets: Sequence[Mirror], version: str, trust: Sequence[str]
) -> Published | None:
    """Return the folder of the versions, if the upload goes to storage. Raise if its folders overlap."""
    for target in targets:
        uri = target.uri.replace("{version}", version)
        check_overlap(uri, versions=target.versions, staging=target.staging, is_latest=target.is_latest)
    if not targets:
        return None
    return Published(
        targets[0].versions, targets[0].key_path(context.root), lambda: context.new_folder("release"), trust
    )


def _previous(
    release: Release, published: Published | None, indexes: Iterable[IndexUploader]
) -> dict[str, list[str]]:
    """Return by version the files of the releases that one follows."""
    previous = published.previous(release) if published else {}
    stored = published.versions if published else []
    for index in indexes:
        for version, wheels in index.previous(release).items():
            # Others may add wheels to an index, so storage tells better what this pipeline's release had.
            if not any(is_same_version(version, one) for one in stored):
                previous[version] = [*previous.get(version, ()), *wheels]
    return previous


def _version_of_tree(context: RunContext, release: Release) -> str:
    """Return the version that the release's commit has, or an empty string if that is not known."""
    recorded = (wheel.provenance.version for wheel in release.wheels if wheel.provenance)
    is_checked_out = release.commit in (None, context.result.commit)
    return next(filter(None, recorded), provenance.version_of_checkout(context) if is_checked_out else "")


def _with_published_builds(release: Release, is_published: Callable[[ReleaseFile], bool]) -> Release:
    """Return a release with the published build of each file that a retried job has built again."""
    files = [
        file
        if not file.earlier_builds or is_published(file)
        else next(filter(is_published, file.earlier_builds), file)
        for file in release.files
    ]
    return replace(release, files=files)


def _tell_of_published_builds(context: RunContext, staged: Release, release: Release) -> None:
    checksums = {file.name: file.sha256 for file in release.files}
    for file in staged.files:
        if checksums[file.name] != file.sha256:
            context.events.info(
                f"{file.name} stays as an earlier run of its job built it, since that is published."
            )
