"""Asking pip which versions of a package the indexes have, and choosing a search's ends among them."""

import contextlib
import re
import tempfile
from bisect import bisect_left
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from tfci.errors import CannotRun, UsageError
from tfci.features.bisect.ends import Ends
from tfci.features.bisect.packages import pip
from tfci.features.bisect.spec import PackageVersions
from tfci.profiles.config import Config
from tfci.util.files import digest

_USABLE = re.compile(r"Found link .*, version: (\S+)$", re.MULTILINE)
# Only pip's log names the files that it cannot use here.
_UNUSABLE = re.compile(
    r"(?:Skipping link: (?!yanked)|Link requires a different Python).*/([^/\s#?]+\.(?:whl|tar\.gz|zip))\b"
)
_SOURCE = re.compile(r"(?:Found index url|Fetching project page and analyzing links:) (\S+)")


def look_up(config: Config, text: str) -> PackageVersions:
    """Return a package with its versions. `text` is its name, which may have extras."""
    requirement = _requirement(text)
    with tempfile.TemporaryDirectory(prefix="tfci-") as folder:
        env = pip.VirtualEnv(config, Path(folder, "env"))
        result = pip.run(config, [env.create(), env.list_versions(requirement.name)])
        log = env.take_log()
    if not log:
        raise CannotRun(
            f"pip cannot run in a new environment: {pip.error_of(result)}",
            "Check python.version, and pip's configuration: `pip config list`.",
        )
    usable = set(map(Version, _USABLE.findall(log)))
    others = {_version_of(unquote(name), requirement.name) for name in _UNUSABLE.findall(log)}
    without_wheel = {version for version in others - usable if version}
    if not usable and without_wheel:
        raise UsageError(
            f"No version of {requirement.name} has a wheel for this Python and this machine.",
            "To try another Python that is installed: --set python.version=3.12",
        )
    if not usable:
        raise UsageError(
            f"The index has no version of {requirement.name}.",
            "Check its spelling. `pip config list` shows which indexes pip asks.",
        )
    return PackageVersions(
        name=requirement.name,
        extras=tuple(sorted(requirement.extras)),
        versions=tuple(map(str, sorted(usable | without_wheel))),
        without_wheel=tuple(map(str, sorted(without_wheel))),
        index=digest(" ".join(sorted(set(_SOURCE.findall(log)))).encode()),
        folder=str(Path.cwd()),
    )


def resolve_ends(package: PackageVersions, good: str | None, bad: str | None, *, is_fix: bool) -> Ends:
    """Return the ends, after checking that there is a range between them. The newer may be left out."""
    (old_option, old_name), (new_option, new_name) = ("--good", good), ("--bad", bad)
    if is_fix:
        (old_option, old_name), (new_option, new_name) = ("--bad", bad), ("--good", good)
    usable = package.with_wheel
    new = _find(package, new_option, new_name) if new_name else usable[-1]
    if not old_name:
        if is_fix:
            raise UsageError("--fixed needs --bad VERSION, an older version that fails.")
        if new == usable[0]:
            raise UsageError(
                f"{package.name} has no wheel older than {new}, so there is nothing to search.",
                "Name a later version as --bad.",
            )
        return Ends("", new)
    old = _find(package, old_option, old_name)
    if old == new:
        raise UsageError(
            f"--good and --bad are the same version, {old}.", f"Name an earlier one as {old_option}."
        )
    if Version(old) > Version(new):
        advice = "" if is_fix else " To find the version that fixed something, pass --fixed."
        raise UsageError(
            f"{old_option} {old} is newer than {new_option} {new}.",
            f"Are they swapped? Swap them back.{advice}",
        )
    return Ends(new, old) if is_fix else Ends(old, new)


def _requirement(text: str) -> Requirement:
    with contextlib.suppress(InvalidRequirement):
        requirement = Requirement(text)
        if not (requirement.specifier or requirement.url or requirement.marker):
            return requirement
    raise UsageError(
        f"--package {text}: this is not the name of a package.", "Give its versions with --good and --bad."
    )


def _version_of(file: str, package: str) -> Version | None:
    """Return the version in a file's name, if the file is the package's."""
    try:
        name, version = (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[:2]
    except ValueError:
        return None
    return version if name == canonicalize_name(package) else None


def _find(package: PackageVersions, option: str, text: str) -> str:
    """Return an end's version as the index spells it, or raise an error that names its neighbours."""
    try:
        wanted = Version(text)
    except InvalidVersion:
        raise UsageError(
            f"{option} {text} is not a version. With --package, the ends are versions."
        ) from None
    usable = package.with_wheel
    at = bisect_left(usable, wanted, key=Version)
    if at < len(usable) and Version(usable[at]) == wanted:
        return usable[at]
    problem = "is not on the index, or was yanked"
    if wanted in map(Version, package.without_wheel):
        problem = "has no wheel for this Python and this machine"
    neighbours = usable[max(at - 1, 0) : at + 1]
    nearest = "The nearest are" if len(neighbours) > 1 else "The nearest is"
    raise UsageError(
        f"{option} {text}: this version of {package.name} {problem}.",
        f"{nearest} {' and '.join(neighbours)}.",
    )
