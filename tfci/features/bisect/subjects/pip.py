"""Calling pip in virtual environments of tfci's own, and asking it which versions the indexes have.

pip reads its usual configuration.
"""

import contextlib
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from tfci.errors import CannotRun, UsageError
from tfci.execution.subrunner import run_commands
from tfci.features.bisect.spec import PackageVersions
from tfci.plan import Command
from tfci.profiles.config import Config
from tfci.release.cpython import CPython
from tfci.request import RunOptions
from tfci.result import Result
from tfci.util.files import digest
from tfci.workspace.checkout import Checkout

RUN_OPTIONS = RunOptions(is_probe=True, stop_background_work=True)

# pip goes on without an index that does not answer. Some answer 403 for a package that they lack.
_INDEX_FAILURE = re.compile(
    r"Could not fetch URL \S+ (?!40[34] ).*|HTTP error (?:5\d\d|401|429) .*|.*Max retries exceeded.*"
    r"|.*Download failed (?:because|after).*|.*Failed to connect to.*"
)
_WHEELS_ONLY = ("--only-binary", ":all:")

_USABLE = re.compile(r"Found link .*, version: (\S+)$", re.MULTILINE)
# Only pip's log names the files that it cannot use here.
_UNUSABLE = re.compile(
    r"(?:Skipping link: (?!yanked)|Link requires a different Python).*/([^/\s#?]+\.(?:whl|tar\.gz|zip))\b"
)
_SOURCE = re.compile(r"(?:Found index url|Fetching project page and analyzing links:) (\S+)")


def packages_folder(checkout: Checkout) -> Path:
    """Return the folder for the environments and the downloads."""
    return checkout.cache_dir / "packages"


def error_of(result: Result) -> str:
    """Return the lines in which pip says why it failed."""
    lines = result.failed_step.log_tail.strip().split("\n") if result.failed_step else []
    errors = [line for line in lines if line.lower().startswith("error")]
    return "\n".join(line[:300] for line in (errors or lines)[-3:])


@dataclass(frozen=True)
class VirtualEnv:
    """A virtual environment, which need not exist yet, and the commands that make and fill it."""

    config: Config
    folder: Path

    @property
    def variables(self) -> dict[str, str]:
        """What a command needs in its environment to use this one."""
        path = self.config.variables().get("PATH") or self.config.environ.get("PATH", os.defpath)
        return {"PATH": f"{self.folder / 'bin'}{os.pathsep}{path}", "VIRTUAL_ENV": str(self.folder)}

    @property
    def site_packages(self) -> list[Path]:
        return list(self.folder.glob("lib/*/site-packages"))

    def create(self) -> Command:
        version = self.config.settings.python.version
        python = CPython.parse(version).program if version[:1].isdigit() else sys.executable
        seeds = packages_folder(self.config.checkout) / "seeds"
        # Left to itself, virtualenv looks for a newer pip on PyPI.
        offline = ("--no-periodic-update", "--no-download")
        options = ("--quiet", *offline, "--app-data", str(seeds), "--symlink-app-data", "--python", python)
        argv = (sys.executable, "-P", "-m", "virtualenv", *options, str(self.folder))
        return Command("make an environment", argv, "host")

    def list_versions(self, name: str) -> Command:
        return self._pip("list the versions", "index", "versions", "--pre", *_WHEELS_ONLY, name)

    def download(self, requirement: str, downloads: Path) -> Command:
        return self._pip("download", "download", *_WHEELS_ONLY, "--dest", str(downloads), requirement)

    def install(self, requirement: str, downloads: Path) -> Command:
        # pip's configuration may name a place of the user's own to install to.
        here = ("--no-user", "--target=", f"--root={self.folder.anchor}", f"--prefix={self.folder}")
        source = ("--no-index", "--find-links", str(downloads), *_WHEELS_ONLY)
        return self._pip("install", "install", *source, *here, "--no-warn-script-location", requirement)

    def take_log(self) -> str:
        """Return pip's verbose log, and delete it. Raise if it shows that an index did not answer."""
        log = self.folder / "pip.log"
        text = log.read_text(errors="replace") if log.exists() else ""
        log.unlink(missing_ok=True)
        if failure := _INDEX_FAILURE.search(text):
            cause = self.config.new_masker().text(failure[0].removesuffix(" - skipping"))[:400]
            raise CannotRun(
                f"A package index did not answer: {cause}",
                "Try again later. `pip config list` shows which indexes pip asks.",
            )
        return text

    def packages(self) -> dict[str, str]:
        """Return the version of each installed package, by name."""
        found = metadata.distributions(path=list(map(str, self.site_packages)))
        return dict(sorted((str(canonicalize_name(one.name)), one.version) for one in found))

    def _pip(self, name: str, *words: str) -> Command:
        # Isolated, or PYTHONPATH would make a dependency look installed.
        python = (str(self.folder / "bin/python"), "-I", "-m", "pip")
        options = ("--disable-pip-version-check", "--no-input", "--log", str(self.folder / "pip.log"))
        return Command(name, (*python, *options, *words), "host")


def look_up(config: Config, text: str) -> PackageVersions:
    """Return a package with its versions. `text` is its name, which may have extras."""
    requirement = _requirement(text)
    with tempfile.TemporaryDirectory(prefix="tfci-") as folder:
        env = VirtualEnv(config, Path(folder, "env"))
        result = run_commands(config, [env.create(), env.list_versions(requirement.name)], RUN_OPTIONS)
        log = env.take_log()
    if not log:
        raise CannotRun(
            f"pip cannot run in a new environment: {error_of(result)}",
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
