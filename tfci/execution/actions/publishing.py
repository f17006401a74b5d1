"""The actions that stage artifacts, and publish what was staged."""

from pathlib import Path

from tfci.errors import CannotRun
from tfci.execution.context import RunContext
from tfci.jobs import actions


def check_staging_access(root: Path, action: actions.Stage) -> None:
    from tfci.release import storage

    storage.check_credentials(action.uri)


def stage(context: RunContext, action: actions.Stage) -> None:
    from tfci.release import storage

    files = [] if action.files else list(context.release.wheels)
    for pattern in action.files:
        matches = sorted(path for path in Path(action.source).glob(pattern) if context.is_new(path))
        if not matches:
            raise CannotRun(f"This run wrote no {pattern} to {action.source}, so there is nothing to stage.")
        files += matches
    for path in files:
        context.artifacts.setdefault(path, None)
    storage.stage(files, storage.open_store(action.uri), context.events)


def download_staged(context: RunContext, action: actions.DownloadStaged) -> None:
    from tfci.release import storage
    from tfci.release.staged import release_version

    files = storage.download(storage.open_store(action.uri), Path(action.folder), context.events)
    wheels = [file for file in files if file.suffix == ".whl"]
    context.release.staged_version = release_version(wheels, action.version, action.uri)
    if action.needs_wheels and not wheels:
        context.events.warn("No wheel is staged, so nothing goes to the package index.")


def check_mirror_access(root: Path, action: actions.Mirror) -> None:
    from tfci.release import storage

    for uri in action.uris:
        storage.check_credentials(uri, _key_file(root, action))


def mirror(context: RunContext, action: actions.Mirror) -> None:
    from tfci.release import storage

    for template in action.uris:
        uri = template.replace("{version}", context.release.staged_version)
        store = storage.open_store(uri, _key_file(context.root, action))
        storage.mirror(Path(action.source), store, context.events)


def check_index_access(root: Path, action: actions.TwineUpload) -> None:
    from tfci.release import index

    index.check_credentials(action.arguments, cwd=root)


def twine_upload(context: RunContext, action: actions.TwineUpload) -> None:
    from tfci.release import index

    if wheels := sorted(Path(action.source).rglob("*.whl")):
        index.upload(wheels, action.arguments, context.events, cwd=context.root)


def _key_file(root: Path, action: actions.Mirror) -> Path | None:
    return root / Path(action.key_file).expanduser() if action.key_file else None
