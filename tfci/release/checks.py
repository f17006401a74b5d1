"""Whether a release is sound, has the right version, and is whole."""

import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from tfci.errors import CheckFailed, UsageError
from tfci.release.file_names import kinds_of, matches_any, night_of, parse_version, with_any_version
from tfci.release.release import Release, ReleaseFile, set_option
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


def check_whole(release: Release, expect: Sequence[str], earlier: Mapping[str, Iterable[str]]) -> None:
    """Raise if a release lacks a file. `earlier` has, by version, the files of the releases that it follows.

    `expect` is upload.expect, which takes the place of all that tfci would work out.
    """
    names = [file.name for file in release.files]
    if expect:
        if unmatched := [
            pattern for pattern in expect if not any(matches_any(name, [pattern]) for name in names)
        ]:
            lines = (
                f"No file of {release.version} matches {pattern}, which upload.expect lists."
                for pattern in unmatched
            )
            raise CheckFailed("\n".join(lines), "Stage that file, or take its pattern out of upload.expect.")
        return

    wanted = dict(release.announced)
    for version, theirs in earlier.items():
        wanted |= dict.fromkeys(theirs, f"{version} had")
    versions = [*release.spellings, *earlier]
    kinds = {kind for name in names for kind in kinds_of(name, versions)}
    problems = [
        f"{release.version} has no file like {name}, which {reason}."
        for name, reason in sorted(wanted.items())
        if not kinds_of(name, versions) <= kinds
    ]
    problems += [
        f"The matrix has {cell}, and no such run has passed and staged its files."
        for cell in release.missing_cells
    ]
    if problems:
        option = set_option(
            "upload.expect=", (with_any_version(glob.escape(name), release.spellings) for name in names)
        )
        raise CheckFailed(
            "\n".join(problems),
            f"Run the missing jobs. If the release is whole as it is, say so with {option}",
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
