"""Whether a release is whole."""

import glob
from collections.abc import Iterable, Mapping, Sequence

from tfci.errors import CheckFailed
from tfci.release.file_names import kinds_of, matches_any, with_any_version
from tfci.release.release import Release, set_option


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
