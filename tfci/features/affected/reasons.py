"""What a selection finds: the affected targets of each step, and the reason for each."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from tfci.bazel.names import label_key
from tfci.bazel.queries import is_build_file
from tfci.bazel.target_graph import path_back
from tfci.execution.changed_files import ChangedFiles
from tfci.features.affected.analysis import Analysis
from tfci.masking import UNMASKED
from tfci.request import AffectedSince, StepTargets, Subset
from tfci.util.units import format_names

_LONGEST_PATH_SHOWN = 12
_ARROW = " -> "


@dataclass(frozen=True)
class StepSelection:
    """The affected targets of one Bazel step, each with the reason."""

    step: str = field(metadata=UNMASKED)  # Its ID.
    tests: Mapping[str, str]
    others: Mapping[str, str]  # These are only built.
    all_tests: Sequence[str] = field(metadata=UNMASKED)


@dataclass(frozen=True)
class AffectedTargets:
    """What a change affects in a job. With no steps, that is everything."""

    base: str  # Empty if a shallow clone lacks it.
    reason: str
    steps: Sequence[StepSelection] = ()

    @property
    def is_everything(self) -> bool:
        return not self.steps

    @property
    def tests(self) -> dict[str, str]:
        return dict(sorted(item for step in self.steps for item in step.tests.items()))

    @property
    def others(self) -> dict[str, str]:
        return dict(sorted(item for step in self.steps for item in step.others.items()))

    @property
    def left_out(self) -> int:
        return len({label for step in self.steps for label in step.all_tests} - self.tests.keys())

    def for_request(self) -> AffectedSince:
        steps = {one.step: StepTargets(tuple(one.tests), tuple(one.others)) for one in self.steps}
        return AffectedSince(self.base, self.reason, Subset(steps), self.left_out)


def select(analysis: Analysis, change: ChangedFiles, workspace: str, step: str) -> StepSelection:
    """Return a step's affected targets. `workspace` is its folder, from the repository's top."""
    graph, universe = analysis.graph, analysis.universe
    blame = _Blame(analysis, change, workspace)
    causes = dict(_differing_nodes(analysis, blame)) | dict(_changed_sources(analysis, change))
    # Of a chain of targets that differ, the first says best why. The others are there in case of a cycle.
    followers = graph.reach(user for node in causes for user in graph.dependents[node])
    previous = graph.reach(causes) | graph.reach(node for node in causes if node not in followers)
    nearest: dict[str, int] = {}
    for node in previous:
        nearest.setdefault(graph.labels[node], node)
    own_reasons = dict(_own_reasons(analysis, blame))
    # Bazel leaves a target out of the graph if it is incompatible with the platform.
    known = set(graph.labels)

    def reason_for(label: str) -> str:
        key = label_key(label)
        if key in nearest:
            nodes = list(path_back(previous, nearest[key]))[::-1]
            return _describe_path(causes[nodes[0]], [_shown(graph.labels[node]) for node in nodes])
        if key in known:
            return own_reasons.get(key, "")
        return "" if label.isascii() else "Bazel's commands spell its name in different ways"

    reasons = {label: reason for label in sorted(universe.targets) if (reason := reason_for(label))}
    tests = {label: reasons.pop(label) for label in sorted(universe.tests) if label in reasons}
    return StepSelection(step, tests, reasons, universe.tests)


class _Blame:
    """Names the changed files that may be behind a target's difference from the base."""

    def __init__(self, analysis: Analysis, change: ChangedFiles, workspace: str) -> None:
        self._graph, self._workspace = analysis.graph, PurePosixPath(workspace)
        self._changed = analysis.structural
        loaded = [name for name in self._changed if is_build_file(name) or name in analysis.loaded]
        self._shared = [name for name in loaded if not _is_package_file(name)]
        self._deleted = [name for name in self._changed if not os.path.lexists(change.top / name)]

    @cached_property
    def nodes(self) -> Mapping[str, list[int]]:
        nodes = defaultdict(list)
        for node, label in enumerate(self._graph.labels):
            nodes[label].append(node)
        return nodes

    @cached_property
    def _from_changed_packages(self) -> dict[int, int | None]:
        labels = self._graph.labels
        return self._graph.reach(node for node, label in enumerate(labels) if self._package_file(label))

    def _package_file(self, label: str) -> str:
        """Return a target's BUILD file, if that has changed."""
        if not label.startswith("//"):
            return ""
        folder = self._workspace / label[2:].partition(":")[0]
        names = (f"{folder / 'BUILD.bazel'}", f"{folder / 'BUILD'}")
        return next((name for name in names if name in self._changed), "")

    def _nearest_package_file(self, label: str) -> str:
        """Return the changed BUILD file of a target, or else of its nearest dependency that has one."""
        for node in self.nodes.get(label, ()):
            if node in self._from_changed_packages:
                *_, start = path_back(self._from_changed_packages, node)
                return self._package_file(self._graph.labels[start])
        return ""

    def difference(self, label: str) -> str:
        package_file = self._nearest_package_file(label)
        if not (package_file or label.startswith("//")):
            return f"a change in the repository @{label.partition('//')[0]}"
        # A glob loses a file without any edit to a build file.
        folder = self._workspace / label[2:].partition(":")[0]
        deleted = [name for name in self._deleted if PurePosixPath(name).is_relative_to(folder)]
        files = list(dict.fromkeys([*filter(None, [package_file]), *deleted, *self._shared])) or self._deleted
        # Only Bazel knows which of them the package loads.
        return f"{'one of ' if len(files) > 1 else ''}{format_names(files)}" or "a difference from the base"

    def addition(self, label: str) -> str:
        # A suite in any package can add a test.
        own = self._package_file(label)
        files = [*([own] if own else filter(_is_package_file, self._changed)), *self._shared]
        return f"{format_names(files) or 'the change'} added it to the job"


def _is_package_file(name: str) -> bool:
    return os.path.basename(name) in ("BUILD", "BUILD.bazel")


def _changed_sources(analysis: Analysis, change: ChangedFiles) -> Iterator[tuple[int, str]]:
    """Yield the node of each source that has changed, with the changed file."""
    sources = analysis.sources
    for node in analysis.unknown:
        yield node, "a file that git cannot compare"
    for name in change.paths:
        # A source can be a folder, and so can a change: a submodule, or a link.
        paths = [name, *map(str, PurePosixPath(name).parents)]
        if (change.top / name).is_dir():
            paths += [path for path in sources if path.startswith(f"{name}/")]
        for path in paths:
            yield from ((node, name) for node in sources.get(path, ()))


def _differing_nodes(analysis: Analysis, blame: _Blame) -> Iterator[tuple[int, str]]:
    """Yield the nodes whose actions or external files may not be the base's, each with the cause."""
    causes = dict.fromkeys(analysis.stamped, "the workspace status command")
    if differences := analysis.differences:
        causes |= dict.fromkeys(differences.unkeyed, "an action whose command Bazel does not show in full")
        causes |= {label: blame.difference(label) for label in (*differences.work, *differences.sources)}
    for label, cause in causes.items():
        yield from ((node, cause) for node in blame.nodes.get(label, ()))


def _own_reasons(analysis: Analysis, blame: _Blame) -> Iterator[tuple[str, str]]:
    """Yield the reasons that select a target, and not those that depend on it."""
    for label in analysis.always:
        yield label_key(label), "it has a tag or an attribute of the tests that always run"
    if differences := analysis.differences:
        for label in differences.outputs:
            yield label, f"{blame.difference(label)}{_ARROW}{_shown(label)}"
        for label in differences.added:
            yield label, blame.addition(label)


def _describe_path(cause: str, labels: list[str]) -> str:
    labels = list(dict.fromkeys(labels))
    if len(labels) > 1 and labels[0].lstrip("/:").replace(":", "/") == cause:
        del labels[0]  # The file's own label.
    if len(labels) > _LONGEST_PATH_SHOWN:
        half = _LONGEST_PATH_SHOWN // 2
        labels = [*labels[:half], f"({len(labels) - 2 * half:,} more)", *labels[-half:]]
    return _ARROW.join([cause, *labels])


def _shown(key: str) -> str:
    return key if key.startswith("//") else f"@{key}"
