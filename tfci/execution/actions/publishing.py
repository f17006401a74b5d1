"""The actions that stage artifacts, and publish what was staged.

Each imports what it needs, since most runs need none of it.
"""

from pathlib import Path

from tfci.errors import CannotRun, CheckFailed
from tfci.execution import provenance
from tfci.execution.context import RunContext
from tfci.jobs import actions


def check_staging_access(root: Path, action: actions.Stage) -> None:
    from tfci.release import storage

    storage.check_credentials(action.uri)


def stage(context: RunContext, action: actions.Stage) -> None:
    from tfci.release import staging, storage
    from tfci.release.records import Provenance

    files = [] if action.files else list(context.release.wheels)
    for pattern in action.files:
        matches = sorted(path for path in Path(action.source).glob(pattern) if context.is_new(path))
        if not matches:
            raise CannotRun(f"This run wrote no {pattern} to {action.source}, so there is nothing to stage.")
        files += matches
    for path in files:
        context.artifacts.setdefault(path, None)
        provenance.check_is_bumped(context, path)
        provenance.check_has_date(path, action.date)
    provenance.note_source_changes(context)
    result, bump = context.result, context.release.bump
    date = bump.date if bump and bump.version.date else action.date or None
    source = Provenance(result.job, result.commit, result.dirty, tuple(result.profiles), result.image, date)
    staging.stage(files, storage.open_store(action.uri), source, context.events)


def download_staged(context: RunContext, action: actions.DownloadStaged) -> None:
    from tfci.release import staged, storage

    store, choice = storage.open_store(action.uri), staged.Choice(action.version, action.date)
    context.release.staged = staged.download(store, choice, Path(action.folder), context.events)


def check_release(context: RunContext, action: actions.CheckRelease) -> None:
    from tfci.release import changes

    release, events = context.release.staged, context.events
    assert release
    _work_out_changes(context, action)
    source = f", from commit {release.commit[:12]}" if release.commit else ""
    listing = [f"Release {release.version}{source}:"]
    conflicts: list[str] = []
    for change in context.release.changes.values():
        listing += changes.lines(change)
        conflicts += changes.conflicts(change)
    for line in listing:
        events.info(line)
    if conflicts and not action.replace:
        raise CheckFailed(
            "\n".join(conflicts),
            "Nothing was published. Release this build under another version, or set upload.replace.",
        )
    for conflict in conflicts:
        events.warn(f"{conflict} upload.replace allows that.")
    if action.is_preview:
        events.info("This is a preview, so nothing is published.")
    else:
        events.about_to_publish(listing)


def _work_out_changes(context: RunContext, action: actions.CheckRelease) -> None:
    """Check the release, and ask each target what it has."""
    from tfci.release import checks, index, manifest, mirrors, storage
    from tfci.release.index.repository import find_repository
    from tfci.release.overlap import check_overlap

    release, events, found = context.release.staged, context.events, context.release.changes
    assert release
    indexes = {
        target: find_repository(target.arguments, context.root)
        for target in action.targets
        if isinstance(target, actions.TwineUpload)
    }
    checks.check_release(
        release, action.expect, events, for_pypi=any(one.is_pypi for one in indexes.values())
    )
    if indexes and not release.wheels:
        events.warn("No wheel is staged, so nothing goes to the package index.")
    listings = manifest.write_listings(release, context.new_folder("listings"))
    for target in action.targets:
        if isinstance(target, actions.TwineUpload):
            found[target] = index.index_change(indexes[target], release.wheels, events)
            continue
        uri = target.uri.replace("{version}", release.version)
        check_overlap(uri, versions=target.versions, staging=target.staging, is_latest=target.is_latest)
        key_file = _key_file(context.root, target)
        store = storage.open_store(uri, key_file)
        if target.is_latest:
            found[target] = mirrors.latest_change(store, release, listings, events)
            continue
        found[target] = mirrors.version_change(store, release, listings)
        for spelling in () if action.replace else sorted(release.spellings - {release.version}):
            twin = storage.open_store(f"{target.versions.rstrip('/')}/{spelling}", key_file)
            mirrors.check_other_spelling(twin, release)


def check_mirror_access(root: Path, action: actions.Mirror) -> None:
    from tfci.release import storage

    storage.check_credentials(action.uri, _key_file(root, action))


def check_index_access(root: Path, action: actions.TwineUpload) -> None:
    from tfci.release.index.repository import find_repository

    find_repository(action.arguments, root).check_credentials()


def publish(context: RunContext, action: actions.Mirror | actions.TwineUpload) -> None:
    """Make the change that was checked and confirmed."""
    context.release.changes[action].apply(context.events)


def _key_file(root: Path, action: actions.Mirror) -> Path | None:
    return root / Path(action.key_file).expanduser() if action.key_file else None
