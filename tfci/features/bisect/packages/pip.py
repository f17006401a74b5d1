"""Virtual environments of tfci's own, and the calls of pip in them. pip reads its usual configuration."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from tfci.errors import CannotRun
from tfci.events import Listener
from tfci.execution.subrunner import plan_commands, run_commands
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.release.cpython import CPython
from tfci.request import RunOptions
from tfci.result import Result
from tfci.workspace.checkout import Checkout

# pip goes on without an index that does not answer. Some answer 403 for a package that they lack.
_INDEX_FAILURE = re.compile(
    r"Could not fetch URL \S+ (?!40[34] ).*|HTTP error (?:5\d\d|401|429) .*|.*Max retries exceeded.*"
    r"|.*Download failed (?:because|after).*|.*Failed to connect to.*"
)
_WHEELS_ONLY = ("--only-binary", ":all:")
_OPTIONS = RunOptions(is_probe=True, stop_background_work=True)


def packages_folder(checkout: Checkout) -> Path:
    """Return the folder for the environments and the downloads."""
    return checkout.cache_dir / "packages"


def plan_of(config: Config, steps: Sequence[Command]) -> Plan:
    """Return a plan that runs some commands on this machine, without the set-up steps of a job."""
    return plan_commands(config, steps, _OPTIONS)


def run(config: Config, steps: Sequence[Command], listeners: Sequence[Listener] = ()) -> Result:
    """Run some commands, and raise if tfci could not."""
    return run_commands(config, steps, _OPTIONS, listeners)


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
