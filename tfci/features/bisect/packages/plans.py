"""The commands of a probe of one version of a package."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from tfci.features.bisect.metrics.plans import for_metric
from tfci.features.bisect.packages import pip
from tfci.features.bisect.spec import BisectSpec, PackageVersions
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.request import ShellCommand

# Overrides that hold for every probe of a package, whatever the profiles say.
ON_THIS_MACHINE = ("docker.enable=false",)
_IN_FOLDER = 'cd "$0" && exec sh -c "$1"'
_TENSORFLOW = re.compile(r"(tensorflow|tf-nightly)(-(cpu|gpu|tpu|aarch64|macos|intel))?")
_ASK_TENSORFLOW = "python -I -c 'import tensorflow as tf; print(tf.version.GIT_VERSION)'"


@dataclass(frozen=True)
class VersionPlanner:
    """Plans the installation of a version in its own environment, and the runs there."""

    config: Config
    spec: BisectSpec
    package: PackageVersions
    version: str

    @property
    def env(self) -> pip.VirtualEnv:
        return pip.VirtualEnv(self.config, environments_folder(self.config) / self.version)

    @property
    def _downloads(self) -> Path:
        # Two indexes may each have a file of one name, and give no hash to tell them apart.
        return pip.packages_folder(self.config.checkout) / "downloads" / self.package.index

    def installation(self) -> list[Command]:
        extras = f"[{','.join(self.package.extras)}]" if self.package.extras else ""
        # With `==`, pip would take a local version such as 1.0+cpu for 1.0.
        requirement, env = f"{self.package.name}{extras}==={self.version}", self.env
        return [
            env.create(),
            env.download(requirement, self._downloads),
            env.install(requirement, self._downloads),
        ]

    def commit_command(self) -> Command | None:
        """Return the command that prints the commit that the version was built from, if one is known."""
        text = self.config.settings.package.commit_command
        if not text and _TENSORFLOW.fullmatch(canonicalize_name(self.package.name)):
            text = _ASK_TENSORFLOW
        return self._shell("ask for the commit", text) if text else None

    def run(self) -> Plan:
        """Return the plan of one run in the environment. With no command, it only takes the wheel."""
        request = self.spec.request
        if isinstance(request.job, ShellCommand) and request.job.text:
            step = self._shell("the command", request.job.text)
        else:
            step = Command("copy the wheel", ("cp", self._wheel(), str(self.config.output)), "host")
        plan = replace(pip.plan_of(self.config, [step]), request=request)
        return for_metric(self.config, plan, self.spec.metric)

    def _shell(self, name: str, text: str) -> Command:
        return Command(name, ("sh", "-c", _IN_FOLDER, self.package.folder, text), "host", self.env.variables)

    def _wheel(self) -> str:
        wanted = (canonicalize_name(self.package.name), Version(self.version))
        files = (
            file for file in self._downloads.glob("*.whl") if parse_wheel_filename(file.name)[:2] == wanted
        )
        return str(next(files, self._downloads / f"{self.package.name}-{self.version}-*.whl"))


def environments_folder(config: Config) -> Path:
    return pip.packages_folder(config.checkout) / "environments"
