"""Calling pip in virtual environments of tfci's own, and asking it which versions the indexes have.

pip reads the configuration that the user's own pip does.
"""

import contextlib
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tfci.errors import CannotRun, UsageError
from tfci.execution.subrunner import run_commands
from tfci.features.bisect.spec import PackageVersions
from tfci.features.bisect.subjects import pip_launcher
from tfci.features.bisect.subjects.pip_log import PipLog
from tfci.features.bisect.subjects.users_environment import users_environment
from tfci.plan import Command
from tfci.profiles.config import Config
from tfci.release.cpython import CPython
from tfci.request import RunOptions
from tfci.result import Result
from tfci.system import files, venvs
from tfci.workspace.checkout import Checkout

RUN_OPTIONS = RunOptions(is_probe=True, stop_background_work=True)

_WHEELS_ONLY = ("--only-binary", ":all:")
_SEE_INDEXES = "`pip config list` shows which indexes pip asks."


def packages_folder(checkout: Checkout) -> Path:
    """Return the folder for the environments and the downloads."""
    return checkout.cache_dir / "packages"


def error_of(result: Result) -> str:
    """Return the lines in which pip says why it failed."""
    lines = result.failed_step.log_tail.strip().split("\n") if result.failed_step else []
    errors = [line for line in lines if line.lower().startswith("error")]
    if "Traceback (most recent call last):" in lines or errors == ["ERROR: Exception:"]:
        errors = lines[-1:]
    return "\n".join(line[:300] for line in (errors or lines)[-3:])


@dataclass(frozen=True)
class VirtualEnv:
    """A virtual environment, which need not exist yet, and the commands that make and fill it."""

    config: Config
    folder: Path
    working_folder: str  # Where the user called tfci.

    @property
    def variables(self) -> dict[str, str]:
        """What a command needs in its environment to use this one."""
        path = self.config.variables().get("PATH") or self.config.environ.get("PATH", os.defpath)
        return {"PATH": f"{self.folder / venvs.SCRIPTS}{os.pathsep}{path}", "VIRTUAL_ENV": str(self.folder)}

    @property
    def site_packages(self) -> list[Path]:
        return list(self.folder.glob(venvs.SITE_PACKAGES))

    @property
    def wheels(self) -> Path:
        """The folder that pip downloads to and installs from."""
        return self.folder / "wheels"

    @cached_property
    def _users(self) -> Path:
        return users_environment(self.config.environ, self.working_folder)

    def create(self) -> list[Command]:
        version = self.config.settings.python.version
        python = CPython.parse(version).program if version[:1].isdigit() else sys.executable
        seeds = packages_folder(self.config.checkout) / "seeds"
        # Left to itself, virtualenv looks for a newer pip on PyPI.
        offline = ("--no-periodic-update", "--no-download")
        linked = ["--symlink-app-data"] if files.HAS_SYMLINKS else []
        options = ("--quiet", *offline, "--app-data", str(seeds), *linked, "--python", python)
        argv = (sys.executable, "-P", "-m", "virtualenv", *options, str(self.folder))
        commands = [Command("make an environment", argv, "host")]
        if (file := self._users / venvs.PIP_CONFIG).is_file():
            # A link, since a copy would store its passwords. A `pip` in the user's command reads it too.
            commands.append(Command(f"link {file.name}", files.command("link", file, self.folder), "host"))
        return commands

    def list_versions(self, name: str, *options: str) -> Command:
        return self._pip("list the versions", "index", "versions", "--pre", *_WHEELS_ONLY, *options, name)

    def download(self, requirement: str, *, afresh: bool = False) -> Command:
        options = ("--dest", str(self.wheels), *(["--no-cache-dir"] if afresh else []))
        return self._pip("download", "download", *_WHEELS_ONLY, *options, requirement)

    def install(self, requirement: str) -> Command:
        # pip's configuration may name a place of the user's own to install to.
        here = ("--no-user", "--target=", f"--root={self.folder.anchor}", f"--prefix={self.folder}")
        options = ("--no-index", *_WHEELS_ONLY, *here, "--no-warn-script-location")
        command = self._pip("install", "install", *options, requirement)
        # The variable replaces the configuration's links, which the option would add to.
        return replace(command, env={"PIP_FIND_LINKS": self.wheels.as_uri()})

    def take_log(self, package: str) -> PipLog:
        """Return pip's log, and delete it. Raise if pip went without an index: another may have the name."""
        log = self._take_log()
        if refusal := log.refusal() or self._refusal_with_403(log, package):
            raise self.refused(refusal)
        if failure := log.no_answer():
            advice = (
                "Check `cert` in pip's configuration." if "certificate" in failure else "Try again later."
            )
            raise CannotRun(
                f"A package index did not answer: {self._shown(failure)}", f"{advice} {_SEE_INDEXES}"
            )
        if ignored := log.ignored_index():
            raise CannotRun(
                f"pip ignores a package index: {self._shown(ignored)}.",
                "Use HTTPS, or set trusted-host in pip's configuration.",
            )
        return log

    def refused(self, line: str) -> CannotRun:
        """Return the error for a line of the log in which an index refuses pip."""
        return CannotRun(
            f"A package index refused the request: {self._shown(line)}",
            f"Check your login, in the keyring, in .netrc or in the index's address. {_SEE_INDEXES}",
        )

    def packages(self) -> dict[str, str]:
        """Return the version of each installed package, by name."""
        found = metadata.distributions(path=list(map(str, self.site_packages)))
        return dict(sorted((str(canonicalize_name(one.name)), one.version) for one in found))

    def _refusal_with_403(self, log: PipLog, package: str) -> str:
        """Return the line of a 403 that is a refusal. Some indexes answer so for a package that they lack."""
        forbidden = log.forbidden()
        if not forbidden or "" in forbidden:
            return forbidden.get("", "")
        # Those still serve their front page, or the package's.
        options = (f"--find-links={index}" for index in forbidden)
        run_commands(self.config, [self.list_versions(package, "--no-cache-dir", *options)], RUN_OPTIONS)
        again = self._take_log()
        return next((line for index, line in forbidden.items() if not again.has_page_of(index)), "")

    def _take_log(self) -> PipLog:
        file = self.folder / "pip.log"
        text = file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""
        file.unlink(missing_ok=True)
        return PipLog(text)

    def _shown(self, line: str) -> str:
        masked = self.config.new_masker().text(line.removesuffix(" - skipping"))
        return pip_launcher.without_credentials(masked)[:400]

    def _pip(self, name: str, *words: str) -> Command:
        # Isolated, or PYTHONPATH would make a dependency look installed.
        python = (str(self.folder / venvs.PYTHON), "-I")
        launcher = (pip_launcher.__file__, str(self._users), self.working_folder)
        options = ("--disable-pip-version-check", "--python=", "--log", str(self.folder / "pip.log"))
        return Command(name, (*python, *launcher, *words, *options), "host")


def look_up(config: Config, text: str) -> PackageVersions:
    """Return a package with its versions. `text` is its name, which may have extras."""
    requirement = _requirement(text)
    with tempfile.TemporaryDirectory(prefix="tfci-") as folder:
        env = VirtualEnv(config, Path(folder, "env"), str(Path.cwd()))
        result = run_commands(config, [*env.create(), env.list_versions(requirement.name)], RUN_OPTIONS)
        log = env.take_log(requirement.name)
    # After any other failure, pip may have heard only some of the indexes.
    if result.verdict != "passed" and "No matching distribution found" not in log.text:
        raise CannotRun(
            f"pip cannot list the versions: {error_of(result)}",
            "Check python.version, the network, and pip's configuration: `pip config list`.",
        )
    usable = log.usable_versions()
    without_wheel = log.unusable_versions(requirement.name) - usable
    if not usable and without_wheel:
        raise UsageError(
            f"No version of {requirement.name} has a wheel for this Python and this machine.",
            "To try another Python that is installed: --set python.version=3.12",
        )
    if not usable:
        if forbidden := log.forbidden():
            raise env.refused(forbidden.popitem()[1])
        raise UsageError(
            f"The index has no version of {requirement.name}.", f"Check its spelling. {_SEE_INDEXES}"
        )
    return PackageVersions(
        name=requirement.name,
        extras=tuple(sorted(requirement.extras)),
        versions=tuple(map(str, sorted(usable | without_wheel))),
        without_wheel=tuple(map(str, sorted(without_wheel))),
        index=log.sources(),
        folder=env.working_folder,
    )


def _requirement(text: str) -> Requirement:
    with contextlib.suppress(InvalidRequirement):
        requirement = Requirement(text)
        if not (requirement.specifier or requirement.url or requirement.marker):
            return requirement
    raise UsageError(
        f"--package {text}: this is not the name of a package.", "Give its versions with --good and --bad."
    )
