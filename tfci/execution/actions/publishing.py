"""The actions that stage artifacts, and publish what was staged.

Each imports what it needs, since most runs need none of it.
"""

import json
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed
from tfci.execution import provenance
from tfci.execution.context import RunContext
from tfci.jobs import actions
from tfci.util.files import digest
from tfci.workspace import git


def check_staging_access(root: Path, action: actions.Stage) -> None:
    from tfci.release import storage

    storage.check_credentials(action.uri)


def stage(context: RunContext, action: actions.Stage) -> None:
    from tfci.release import staging, storage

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
    result, state = context.result, context.release
    date = state.bump.date if state.bump and state.bump.version.date else action.date or None
    inputs = context.record.inputs
    assert inputs
    built_with = [inputs.fingerprint, inputs.variables, inputs.image, inputs.bazel_version]
    source = staging.Provenance(
        job=result.job,
        commit=result.commit,
        dirty=state.has_source_changes,
        profiles=tuple(result.profiles),
        image=result.image,
        date=date,
        is_nightly=bool(date or state.bump),
        version=provenance.version_of_checkout(context),
        commit_time=git.commit_time(context.root, result.commit) if result.commit else 0,
        run=result.id,
        inputs=digest(json.dumps(built_with, sort_keys=True).encode()),
        matrix=tuple(state.matrix),
    )
    staging.stage(files, storage.open_store(action.uri), source, context.events)
    state.staged_to.add(action.uri)


def mark_as_passed(context: RunContext) -> None:
    """Tell each folder in which the run has staged files that all its steps have passed."""
    if not context.release.staged_to:
        return
    from tfci.release import staging, storage

    for uri in context.release.staged_to:
        staging.mark_as_passed(storage.open_store(uri), context.result.id)


def download_staged(context: RunContext, action: actions.DownloadStaged) -> None:
    from tfci.release import storage
    from tfci.release.choosing import Choice
    from tfci.release.staged import StagingFolder

    run = context.result.id if context.result.verdict == "running" else ""
    folder = StagingFolder(storage.open_store(action.uri), context.events, current_run=run)
    choice = Choice(action.version, action.date, action.trust, action.pipeline, context.result.commit)
    context.release.staged = folder.download(choice, Path(action.folder))


def check_release(context: RunContext, action: actions.CheckRelease) -> None:
    from tfci.execution.actions.upload_changes import work_out_changes
    from tfci.release.release import Verb, conflicts_of, describe_change, option_to_trust

    release, events = context.release.staged, context.events
    assert release
    context.release.changes = work_out_changes(context, action, release)
    source = f", from commit {release.commit[:12]}" if release.commit else ""
    listing = [f"Release {release.version}{source}:"]
    conflicts: list[str] = []
    for change in context.release.changes.values():
        listing += describe_change(change)
        conflicts += conflicts_of(change)
    for line in listing:
        events.info(line)
    if conflicts and not action.replace:
        verbs = (item for change in context.release.changes.values() for item in change.verbs.items())
        extra = dict.fromkeys(name for name, verb in verbs if verb is Verb.DELETE)
        keeping = f"\nTo keep the published files in it, pass {option_to_trust(extra)}" if extra else ""
        raise CheckFailed(
            "\n".join(conflicts),
            f"Nothing was published. Choose another version, or set upload.replace.{keeping}",
        )
    for conflict in conflicts:
        events.warn(f"{conflict} upload.replace allows that.")
    if action.is_preview:
        events.info("This is a preview, so nothing is published.")
    else:
        events.about_to_publish(listing)


def check_mirror_access(root: Path, action: actions.Mirror) -> None:
    from tfci.release import storage

    storage.check_credentials(action.uri, action.key_path(root))


def check_index_access(root: Path, action: actions.TwineUpload) -> None:
    from tfci.release.index.twine_client import find_repository

    find_repository(action.arguments, root).check_credentials()


def publish(context: RunContext, action: actions.Mirror | actions.TwineUpload) -> None:
    """Make the change that was checked and confirmed."""
    context.release.changes[action].apply(context.events)
