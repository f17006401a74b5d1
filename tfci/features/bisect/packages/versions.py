"""The versions of a package as the subject of a bisection. Each is installed in an environment of its own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from tfci.errors import CannotRun, UsageError
from tfci.execution.subrunner import OutputCollector
from tfci.features.bisect.commit_range import Range
from tfci.features.bisect.listener import BisectListener
from tfci.features.bisect.packages import pip, releases
from tfci.features.bisect.packages.plans import ON_THIS_MACHINE, VersionPlanner, environments_folder
from tfci.features.bisect.result import BisectResult, Installed, Problem
from tfci.features.bisect.snapshot import Snapshot
from tfci.features.bisect.spec import BisectSpec, PackageVersions, Targets
from tfci.features.bisect.subject import PreparedProbe, ProbeTask, Subject, Untestable
from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.runs import output_folder
from tfci.util.files import remove_tree
from tfci.workspace.checkout import Checkout
from tfci.workspace.git import Commit

# A search ends by going back and forth between two versions, and an environment can take gigabytes.
_ENVIRONMENTS_KEPT = 3
# A line that is a hash, or that ends in one as `git describe` writes it.
_COMMIT = re.compile(r"(?:^|-g)([0-9a-f]{7,40})(?:-dirty)?\s*$", re.MULTILINE)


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
        checkout: Checkout,
        spec: BisectSpec,
        package: PackageVersions,
        snapshot: Snapshot,
        environ: Mapping[str, str],
    ) -> None:
        self._root, self._spec, self._package, self._snapshot = checkout.root, spec, package, snapshot
        self.selection = ProfileSelection(snapshot.profile_list(spec.profiles), spec.overrides, environ)
        self.config = replace(
            compose(checkout, self.selection, snapshot.profile_dirs), profiles=spec.profiles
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
        remove_tree(environments_folder(self.config))  # A killed search may have left half of one.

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

    def add_details(self, result: BisectResult, targets: Targets | None) -> BisectResult:
        return replace(result, releases=list(releases.changes(result, self._spec, self._package)))

    def finish(self, *, has_verdict: bool) -> None:
        remove_tree(environments_folder(self.config))

    def _planner(self, version: str, output: Path) -> VersionPlanner:
        sets = (*self.selection.sets, *ON_THIS_MACHINE, f"output.dir={output}")
        # A new Checkout, since the user may commit while the search goes on.
        config = compose(
            Checkout(self._root), replace(self.selection, sets=sets), self._snapshot.profile_dirs
        )
        return VersionPlanner(config, self._spec, self._package, version)

    def _install(self, version: str, output: Path, listener: BisectListener) -> Installed:
        while len(self._installed) >= _ENVIRONMENTS_KEPT:
            oldest = next(iter(self._installed))
            del self._installed[oldest]
            remove_tree(environments_folder(self.config) / oldest)
        planner = self._planner(version, output)
        config, env = planner.config, planner.env
        result = pip.run(
            config, planner.installation(), listener.repeat_listeners(config, config.new_masker())
        )
        env.take_log()
        if result.verdict != "passed":
            remove_tree(env.folder)
            error = pip.error_of(result)
            if result.failed_step is result.steps[0]:
                raise CannotRun(
                    f"Cannot make an environment: {error}",
                    "Once that is fixed, go on with `tfci bisect --resume`.",
                )
            reason = f"it does not install ({error.splitlines()[-1] if error else result.message})"
            raise Untestable(reason, str(output / output_folder.LOG), error)
        self._warn_of_shadowing(env, listener)
        return Installed(env.packages(), self._commit_of(planner))

    def _commit_of(self, planner: VersionPlanner) -> str:
        command = planner.commit_command()
        if command is None:
            return ""
        output = OutputCollector()
        result = pip.run(planner.config, [command], [output])
        commits = _COMMIT.findall(output.text) if result.verdict == "passed" else []
        return commits[-1] if commits else ""

    def _warn_of_shadowing(self, env: pip.VirtualEnv, listener: BisectListener) -> None:
        for installed in (path for folder in env.site_packages for path in folder.iterdir()):
            own = Path(self._package.folder, installed.name)
            if (own / "__init__.py").is_file() or (own.suffix == ".py" and own.is_file()):
                listener.warn(f"Python may import {own} in place of the installed one. Run this elsewhere.")
