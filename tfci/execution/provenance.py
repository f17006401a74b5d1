"""Making sure that a release is built from what its run began with, and noting it where it is not."""

from collections.abc import Iterator
from pathlib import Path

from tfci.errors import CheckFailed, UsageError
from tfci.execution.context import Bump, RunContext
from tfci.release import versions
from tfci.util.units import format_names
from tfci.workspace import git
from tfci.workspace.status import LOCK_FILE

_FILES_NAMED = 5


def note_source_changes(context: RunContext) -> None:
    """Warn of uncommitted changes, and of a commit or an edit since the run began. These make it dirty."""
    for text in _source_changes(context):
        context.result.dirty = context.release.has_source_changes = True
        if text not in context.events.warnings:
            context.events.warn(text)


def _source_changes(context: RunContext) -> Iterator[str]:
    repository = context.checkout.repository
    if not repository:
        return
    top, before, now = repository.top, context.record.tree, context.read_tree()
    own = {path.resolve(): is_intact for path, is_intact in context.undo_log.changes().items()}
    hidden = git.hidden_edits(top) if now.commit else []
    hidden = [name for name in hidden if not own.get((top / name).resolve()) and Path(name).name != LOCK_FILE]
    if context.release.uncommitted is None:  # Later, the job may have bumped the version again.
        edited = [name for name in (*before.edited, *hidden) if not _is_nightly_bump(context, top, name)]
        context.release.uncommitted = list(dict.fromkeys([*edited, *before.untracked]))
        context.release.hidden_edits = set(hidden)
    if names := context.release.uncommitted:
        yield f"The checkout has uncommitted changes: {format_names(names, _FILES_NAMED)}"
    if now.commit != before.commit:
        text = (
            f"The checkout moved from commit {_short(before.commit)} to {_short(now.commit)} during the run."
        )
        yield f"{text} A commit made now may hold tfci's nightly bump." if context.release.bump else text
        return
    names = [*now.edits_since(before), *set(hidden) - context.release.hidden_edits]
    differing = {(top / name).resolve() for name in names}
    if edited := [path.name for path in sorted(differing | own.keys()) if not own.get(path)]:
        yield f"The checkout was edited during the run: {format_names(edited, _FILES_NAMED)}"


def _is_nightly_bump(context: RunContext, top: Path, name: str) -> bool:
    fields, path = context.environment.version_fields, (top / name).resolve()
    if not any((context.root / field.file).resolve() == path for field in fields):
        return False
    return versions.is_nightly_bump(context.root, fields, path, git.committed_text(top, name))


def version_of_checkout(context: RunContext) -> str:
    """Return the checkout's version, or an empty string if it has none."""
    try:
        return str(versions.read(context.root, context.environment.version_fields))
    except UsageError:
        return ""


def check_is_bumped(context: RunContext, artifact: Path) -> None:
    """In a run that bumped the version, raise unless an artifact is of that nightly."""
    bump = context.release.bump
    if bump is None:
        return
    if artifact.suffix == ".whl":
        if not _wheel_has(artifact.name, bump):
            raise CheckFailed(
                f"{artifact.name} is not the bumped version, {bump.version.numbers} of {bump.date}.",
                "Either the bump was undone during the run, or version.fields do not reach the wheel.",
            )
    elif (now := versions.read(context.root, bump.fields)) != bump.version:
        raise CheckFailed(
            f"The job bumped the version to {bump.version}, but it is now {now}. "
            f"{artifact.name} may be of either.",
            "Run the job again, and leave the version's files alone until it ends.",
        )


def check_has_date(artifact: Path, date: str) -> None:
    """Raise if a wheel's version lacks the date that its build was given."""
    from tfci.release.file_names import wheel_version

    if artifact.suffix == ".whl" and date not in (wheel_version(artifact.name) or ""):
        raise CheckFailed(
            f"{artifact.name} is not the nightly of {date}.",
            "The flag or variable that has ${version.date} does not reach the wheel's version.",
        )


def _wheel_has(name: str, bump: Bump) -> bool:
    from tfci.release.file_names import parse_version, wheel_version

    built = parse_version(spelling := wheel_version(name) or "")
    if built is None or parse_version(built.base_version) != parse_version(bump.version.numbers):
        return False
    if bump.version.date:
        return bump.date in spelling  # A project may put it anywhere in its version.
    return str(built) != built.base_version  # This project marks a nightly without a date.


def _short(commit: str | None) -> str:
    return commit[:12] if commit else "none"
