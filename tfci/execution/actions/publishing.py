"""Staging artifacts, and publishing what was staged."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from tfci.errors import CannotRun, CheckFailed, UsageError
from tfci.execution.work import Work
from tfci.plan import Action
from tfci.release import index, storage


def check_credentials(root: Path, step: Action) -> None:
    if step.action == "twine-upload":
        index.check_credentials(step.inputs["arguments"], cwd=root)
    elif step.action != "download-staged":
        for uri in step.destinations:
            storage.check_credentials(uri, _key(root, step.inputs.get("key_file", "")))


def stage(work: Work, uri: str, *, files: Sequence[str]) -> None:
    chosen = [] if files else list(work.wheels)
    for pattern in files:
        if not (found := sorted(filter(work.is_new, work.config.output.glob(pattern)))):
            raise CannotRun(
                f"This run wrote no {pattern} to {work.config.output}, so there is nothing to stage."
            )
        chosen += found
    for path in chosen:
        work.artifacts.setdefault(path, None)
    storage.stage(chosen, storage.open_store(uri), work.events)


def download_staged(work: Work, folder: str, *, uri: str, version: str, needs_wheels: bool) -> None:
    files = storage.download(storage.open_store(uri), Path(folder), work.events)
    staged = {_version_of(file) for file in files if file.suffix == ".whl"}
    if len(staged) > 1:
        raise CheckFailed(
            f"{uri} holds wheels of several versions: {', '.join(map(str, sorted(staged)))}.",
            "Remove those that do not belong to this release.",
        )
    if not (staged or version):
        raise UsageError(f"{uri} holds no wheel to take the version from.", "Pass --version.")
    if staged and version and _parsed(version) not in staged:
        raise CheckFailed(f"--version is {version}, but the staged wheels are {min(staged)}.")
    if needs_wheels and not staged:
        work.events.warn("No wheel is staged, so nothing goes to the package index.")
    work.staged_version = version or str(min(staged))


def mirror(work: Work, *uris: str, source: str, key_file: str) -> None:
    for uri in uris:
        store = storage.open_store(uri.replace("{version}", work.staged_version), _key(work.root, key_file))
        storage.mirror(Path(source), store, work.events)


def twine_upload(work: Work, *, source: str, arguments: Sequence[str]) -> None:
    if wheels := sorted(Path(source).rglob("*.whl")):
        index.upload(wheels, arguments, work.events, cwd=work.root)


def _key(root: Path, key_file: str) -> Path | None:
    return root / Path(key_file).expanduser() if key_file else None


def _version_of(wheel: Path) -> Version:
    try:
        return parse_wheel_filename(wheel.name)[1]
    except (InvalidWheelFilename, InvalidVersion):
        raise CheckFailed(f"The staged file {wheel.name} is not named like a wheel.") from None


def _parsed(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None
