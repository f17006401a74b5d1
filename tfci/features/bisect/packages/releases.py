"""What else differs between the two versions around a change, and how to go on among their commits."""

import os
import shlex
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from tfci.features.bisect import hints
from tfci.features.bisect.result import BisectResult, Installed, PackageChange, ReleaseChange
from tfci.features.bisect.spec import BisectSpec, PackageVersions
from tfci.request import ShellCommand


def changes(result: BisectResult, spec: BisectSpec, package: PackageVersions) -> Iterator[ReleaseChange]:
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
    job = spec.request.job
    if isinstance(job, ShellCommand) and job.text:
        for path in hints.paths_in(job.text):
            if os.path.isfile(os.path.join(package.folder, path)):
                words += ["--with", str(path)]
        words += ["--command", job.text]
    return shlex.join(words)
