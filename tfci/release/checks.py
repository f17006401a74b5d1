"""The checks of a release's own files, which need no destination."""

from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from tfci.errors import CheckFailed, UsageError
from tfci.release.file_names import night_of, parse_version
from tfci.release.release import Release, ReleaseFile
from tfci.release.wheels.check import Rules, check_wheel


def check_wheels(release: Release, *, for_pypi: bool) -> None:
    """Raise with every wheel that an index would refuse."""
    problems = []
    by_name: dict[str, ReleaseFile] = {}
    for wheel in release.wheels:
        if (twin := by_name.setdefault(wheel.path.name, wheel)).sha256 != wheel.sha256:
            problems.append(f"{twin.name} and {wheel.name} are one wheel with different bytes.")
        problems += [f"{wheel.name}: {problem}" for problem in _wheel_problems(wheel.path, for_pypi)]
    if problems:
        raise CheckFailed("\n".join(problems), "Nothing was published.")


def check_version(release: Release, of_tree: str) -> None:
    """Raise if the wheels were built without the flags of a release. `of_tree` is their commit's version."""
    built, meant = parse_version(release.version), parse_version(of_tree)
    runs = [wheel.provenance for wheel in release.wheels if wheel.provenance]
    if not built:
        return
    if "selfbuilt" in (built.local or ""):
        cause = "which is the version of a developer's own build"
    elif night_of(release.version) or any(run.is_nightly for run in runs):
        return
    elif meant and meant.base_version == built.base_version and _has_another_phase(built, meant):
        cause = f"but the checkout's version is {of_tree}"
    else:
        return
    raise CheckFailed(
        f"The staged wheels are {release.version}, {cause}.",
        "Build them with the profile of a release or a nightly. "
        f"To publish them as they are, pass --version {release.version}",
    )


def _has_another_phase(built: Version, meant: Version) -> bool:
    """Return whether a build has lost the tree's `rc1`, or has the `dev0` of a snapshot."""
    return bool(meant.pre and built.pre != meant.pre) or (built.dev == 0 and meant.dev is None)


def _wheel_problems(wheel: Path, for_pypi: bool) -> Iterator[str]:
    try:
        report = check_wheel(wheel, Rules(("integrity", "metadata"), for_pypi=for_pypi))
    except UsageError as error:  # A job made this file, not the user.
        yield error.message.replace(str(wheel), "it")
        return
    for finding in report.failures:
        yield "; ".join([f"{finding.check}: {finding.message}", *finding.details])
