"""The checks that a release must pass before any destination is asked."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.errors import CheckFailed, UsageError
from tfci.events import Notifier
from tfci.release.staged import Release, ReleaseFile
from tfci.release.wheels.check import check_wheel
from tfci.release.wheels.rules import Rules


def check_release(release: Release, expect: Sequence[str], notifier: Notifier, *, for_pypi: bool) -> None:
    """Raise with every missing file and every wheel that an index would refuse."""
    problems = [
        f"No file of {release.version} matches {pattern}, which upload.expect lists."
        for pattern in expect
        if not any(fnmatchcase(file.name, pattern) for file in release.files)
    ]
    by_name: dict[str, ReleaseFile] = {}
    for wheel in release.wheels:
        if (twin := by_name.setdefault(wheel.path.name, wheel)).sha256 != wheel.sha256:
            problems.append(f"{twin.name} and {wheel.name} are one wheel with different bytes.")
        problems += [f"{wheel.name}: {problem}" for problem in _wheel_problems(wheel.path, for_pypi)]
    if problems:
        raise CheckFailed("\n".join(problems), "Nothing was published.")

    if dirty := [file.name for file in release.files if file.provenance and file.provenance.dirty]:
        notifier.warn(f"These were built from a checkout with uncommitted changes: {', '.join(dirty)}")
    if unknown := [file.name for file in release.files if not (file.provenance and file.provenance.commit)]:
        tell = notifier.warn if release.commit else notifier.info
        tell(f"Nothing records which commit built these: {', '.join(unknown)}")


def _wheel_problems(wheel: Path, for_pypi: bool) -> Iterator[str]:
    try:
        report = check_wheel(wheel, Rules(("integrity", "metadata"), for_pypi=for_pypi))
    except UsageError as error:  # A job made this file, not the user.
        yield error.message.replace(str(wheel), "it")
        return
    for finding in report.failures:
        yield "; ".join([f"{finding.check}: {finding.message}", *finding.details])
