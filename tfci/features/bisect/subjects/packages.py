"""The versions of a package as the subject of a bisection. Each is installed in an environment of its own."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from tfci.errors import UsageError
from tfci.execution.subrunner import OutputCollector, SubRunner, plan_commands, run_commands
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.metric.measuring import for_metric
from tfci.features.bisect.result import BisectResult, PackageChange, ReleaseChange
from tfci.features.bisect.search.model import Installed, Problem, Range
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.bisect.spec import BisectSpec, Ends, PackageVersions, ProbeTargets
from tfci.features.bisect.subjects import pip
from tfci.features.bisect.subjects.base import PreparedProbe, ProbeTask, Subject, Untestable
from tfci.features.bisect.subjects.installer import Installer
from tfci.plan import Command, Plan
from tfci.profiles.config import Config, ProfileSelection
from tfci.system import files, shell
from tfci.util.files import remove_tree
from tfci.workspace.checkout import Checkout
from tfci.workspace.git import Commit

_IN_FOLDER = 'cd "$0" && exec sh -c "$1"'
_TENSORFLOW = re.compile(r"(tensorflow|tf-nightly)(-(cpu|gpu|tpu|aarch64|macos|intel))?")
_ASK_TENSORFLOW = "python -I -c 'import tensorflow as tf; print(tf.version.GIT_VERSION)'"

# A search ends by going back and forth between two versions, and an environment can take gigabytes.
_ENVIRONMENTS_KEPT = 3
# A line that is a hash, or that ends in one as `git describe` writes it.
_COMMIT = re.compile(r"(?:^|-g)([0-9a-f]{7,40})(?:-dirty)?\s*$", re.MULTILINE)


def resolve_ends(package: PackageVersions, good: str | None, bad: str | None, *, is_fix: bool) -> Ends:
    """Return the ends, after checking that there is a range between them. The newer may be left out."""
    (old_option, old_name), (new_option, new_name) = ("--good", good), ("--bad", bad)
    if is_fix:
        (old_option, old_name), (new_option, new_name) = ("--bad", bad), ("--good", good)
    usable = package.with_wheel
    new = _find_end(package, new_option, new_name) if new_name else usable[-1]
    if not old_name:
        if is_fix:
            raise UsageError("--fixed needs --bad VERSION, an older version that fails.")
        if new == usable[0]:
            raise UsageError(
                f"{package.name} has no wheel older than {new}, so there is nothing to search.",
                "Name a later version as --bad.",
            )
        return Ends("", new)
    old = _find_end(package, old_option, old_name)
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


def _find_end(package: PackageVersions, option: str, text: str) -> str:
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


def on_this_machine(selection: ProfileSelection) -> ProfileSelection:
    """Return the selection for a package's probes, which use no container, whatever the profiles say."""
    return replace(selection, sets=(*selection.sets, "docker.enable=false"))


@dataclass(frozen=True)
class VersionPlanner:
    """Plans the installation of a version in its own environment, and the runs there."""

    config: Config
    spec: BisectSpec
    package: PackageVersions
    version: str

    @cached_property
    def env(self) -> pip.VirtualEnv:
        return pip.VirtualEnv(
            self.config, _environments_folder(self.config) / self.version, self.package.folder
        )

    @property
    def downloads(self) -> Path:
        """The folder for the wheels that came whole, from the right indexes, and that did install."""
        # Two indexes may each have a file of one name, and give no hash to tell them apart.
        return pip.packages_folder(self.config.checkout) / "downloads" / self.package.index

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.package.extras)}]" if self.package.extras else ""
        # With `==`, pip would take a local version such as 1.0+cpu for 1.0.
        return f"{self.package.name}{extras}==={self.version}"

    def installation(self) -> list[Command]:
        return [*self.env.create(), self.env.download(self.requirement), self.env.install(self.requirement)]

    def commit_command(self) -> Command | None:
        """Return the command that prints the commit that the version was built from, if one is known."""
        text = self.config.settings.package.commit_command
        if not text and _TENSORFLOW.fullmatch(canonicalize_name(self.package.name)):
            text = _ASK_TENSORFLOW
        return self._shell("ask for the commit", text) if text else None

    def run(self) -> Plan:
        """Return the plan of one run in the environment. With no command, it only takes the wheel."""
        if self.spec.command:
            step = self._shell("the command", self.spec.command)
        else:
            step = Command("copy the wheel", files.command("copy", self._wheel(), self.config.output), "host")
        plan = replace(plan_commands(self.config, [step], pip.RUN_OPTIONS), request=self.spec.request)
        return for_metric(self.config, plan, self.spec.metric)

    def _shell(self, name: str, text: str) -> Command:
        return Command(name, ("sh", "-c", _IN_FOLDER, self.package.folder, text), "host", self.env.variables)

    def _wheel(self) -> str:
        wanted = (canonicalize_name(self.package.name), Version(self.version))
        wheels = (
            file for file in self.downloads.glob("*.whl") if parse_wheel_filename(file.name)[:2] == wanted
        )
        return str(next(wheels, self.downloads / f"{self.package.name}-{self.version}-*.whl"))


def _environments_folder(config: Config) -> Path:
    return pip.packages_folder(config.checkout) / "environments"


@dataclass(frozen=True)
class VersionRange:
    """The versions between two ends: a straight line, with no merges."""

    line: Sequence[str]

    def parents(self, commit: str) -> list[str]:
        at = self.line.index(commit)
        return [self.line[at - 1]] if at else []

    def lines_to(self, tip: str, cleared: tuple[str, ...], *, longest: bool) -> list[list[str]]:
        return []

    def between(self, commit: str, cleared: tuple[str, ...]) -> list[str]:
        return list(self.line[max(map(self.line.index, cleared)) + 1 : self.line.index(commit) + 1])


class Versions(Subject):
    """Installs each version, and plans the command there."""

    def __init__(
        self,
        main: Checkout,
        spec: BisectSpec,
        package: PackageVersions,
        snapshot: Snapshot,
        selection: ProfileSelection,
    ) -> None:
        super().__init__(main, spec, snapshot, replace(selection, use_replacements=False))
        self._package = package
        self.runner = SubRunner(
            self.config, on_this_machine(self.selection), pip.RUN_OPTIONS, snapshot.profile_dirs
        )
        self._installed: dict[str, Installed] = {}  # The one that was used last is last.

    def good_ends(self) -> list[str]:
        if not self._spec.steps_back:
            return [self._spec.good]
        usable = self._package.with_wheel
        return usable[: usable.index(self._spec.bad)][::-1]

    def range_between(self, old: str, new: str) -> Range:
        versions = self._package.versions
        return VersionRange(versions[versions.index(old) : versions.index(new) + 1])

    def describe(self, commits: Iterable[str]) -> dict[str, Commit]:
        return {version: Commit(version, "", "", "") for version in commits}

    def oldest_first(self, commits: Iterable[str]) -> list[str]:
        return sorted(commits, key=Version)

    def prepare(self, listener: BisectListener) -> None:
        if not Path(self._package.folder).is_dir():
            raise UsageError(
                f"The command is to run in {self._package.folder}, which is gone.",
                "Put that folder back, or start again without --resume.",
            )
        remove_tree(_environments_folder(self.config))  # A killed search may have left half of one.

    def set_up(self, task: ProbeTask, folder: Path, listener: BisectListener) -> PreparedProbe:
        version = task.commit
        if version in self._package.without_wheel:
            raise Untestable("it has no wheel for this Python")
        installed = self._installed.pop(version, None) or self._install(version, folder / "install", listener)
        self._installed[version] = installed
        planner = self._planner(version, folder)
        return PreparedProbe(planner.config, planner.run(), installed)

    def hints_for(self, problem: Problem | None) -> list[str]:
        if problem == "good-end-fails" and self._spec.steps_back:
            return ["Stepping back 1, 2, 4 and so on versions found none that passes."]
        return []

    def add_details(self, result: BisectResult, targets: ProbeTargets | None) -> BisectResult:
        return replace(result, releases=list(_release_changes(result, self._spec, self._package)))

    def finish(self, *, has_verdict: bool) -> None:
        remove_tree(_environments_folder(self.config))

    def _planner(self, version: str, output: Path) -> VersionPlanner:
        # A new Checkout, since the user may commit while the search goes on.
        config = self.runner.config(Checkout(self._root), output)
        return VersionPlanner(config, self._spec, self._package, version)

    def _install(self, version: str, output: Path, listener: BisectListener) -> Installed:
        while len(self._installed) >= _ENVIRONMENTS_KEPT:
            oldest = next(iter(self._installed))
            del self._installed[oldest]
            remove_tree(_environments_folder(self.config) / oldest)
        planner = self._planner(version, output)
        env = planner.env
        Installer(env, self._package, planner.requirement, planner.downloads, listener).install()
        self._warn_of_shadowing(env, listener)
        return Installed(env.packages(), self._commit_of(planner))

    def _commit_of(self, planner: VersionPlanner) -> str:
        command = planner.commit_command()
        if command is None:
            return ""
        output = OutputCollector()
        result = run_commands(planner.config, [command], pip.RUN_OPTIONS, [output])
        commits = _COMMIT.findall(output.text) if result.verdict == "passed" else []
        return commits[-1] if commits else ""

    def _warn_of_shadowing(self, env: pip.VirtualEnv, listener: BisectListener) -> None:
        for installed in (path for folder in env.site_packages for path in folder.iterdir()):
            own = Path(self._package.folder, installed.name)
            if (own / "__init__.py").is_file() or (own.suffix == ".py" and own.is_file()):
                listener.warn(f"Python may import {own} in place of the installed one. Run this elsewhere.")


def _release_changes(
    result: BisectResult, spec: BisectSpec, package: PackageVersions
) -> Iterator[ReleaseChange]:
    """Yield the change around each culprit, or around the versions that hide one."""
    installed = {probe.commit: probe.installed for probe in result.probes if probe.installed}
    for old, new in _neighbours(result):
        if old in installed and new in installed:
            before, after = installed[old], installed[new]
            command = ""
            if before.commit and after.commit and before.commit != after.commit:
                command = _next_command(spec, package, before.commit, after.commit, flaky=result.state.flaky)
            yield ReleaseChange(
                old, new, _other_packages(package, before, after), before.commit, after.commit, command
            )


def _neighbours(result: BisectResult) -> list[tuple[str, str]]:
    """Return the last version before each change and the first one after it that gave a result."""
    state = result.state
    if state.measurements:
        return [(step.old, step.new) for step in state.measurements.steps]
    if state.verdict not in ("culprit", "ambiguous"):
        return []
    positions = sorted(map(state.line.index, state.candidates))
    return [(state.line[positions[0] - 1], state.line[positions[-1]])]


def _other_packages(package: PackageVersions, before: Installed, after: Installed) -> list[PackageChange]:
    names = sorted((before.packages.keys() | after.packages.keys()) - {canonicalize_name(package.name)})
    pairs = (PackageChange(name, before.packages.get(name), after.packages.get(name)) for name in names)
    return [pair for pair in pairs if pair.old != pair.new]


def _next_command(spec: BisectSpec, package: PackageVersions, old: str, new: str, *, flaky: bool) -> str:
    """Return the same search between two commits, for a checkout of the package."""
    words = ["tfci", "bisect"]
    words += ["--fixed", "--bad", old, "--good", new] if spec.is_fix else ["--good", old, "--bad", new]
    if flaky:
        words.append("--flaky")
    if spec.match:
        words += ["--match", spec.match]
    if spec.metric:
        words += ["--metric", spec.metric]
    if spec.command:
        for path in spec.paths_in_command():
            if os.path.isfile(os.path.join(package.folder, path)):
                words += ["--with", str(path)]
        words += ["--command", spec.command]
    return shell.join(words)
