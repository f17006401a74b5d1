"""Following a change through the target graph, and saying how it reaches each target."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from tfci.affected.analysis import Analysis
from tfci.affected.change import Change
from tfci.affected.result import StepSelection
from tfci.bazel.names import label_key
from tfci.bazel.queries import is_build_file
from tfci.bazel.target_graph import path_back
from tfci.units import format_names

_LONGEST_PATH_SHOWN = 12
_ARROW = " -> "


def select(analysis: Analysis, change: Change, workspace: str, position: int) -> StepSelection:
    """Return a step's affected targets. `workspace` is its folder, from the repository's top."""
    graph, universe = analysis.graph, analysis.universe
    blame = _Blame(analysis, change, workspace)
    causes = dict(_differing_nodes(analysis, blame)) | dict(_changed_sources(analysis, change))
    previous = graph.reach(causes)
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
    return StepSelection(position, tests, reasons, universe.tests)


class _Blame:
    """Names the changed files that may be behind a difference from the base."""

    def __init__(self, analysis: Analysis, change: Change, workspace: str) -> None:
        self._workspace, self._changed = PurePosixPath(workspace), analysis.structural
        others = [name for name in analysis.structural if not _is_package_file(name)]
        self._elsewhere = format_names(
            sorted(others, key=lambda name: not is_build_file(name)) or list(self._changed)
        )

    def package_file(self, label: str) -> str:
        """Return a target's BUILD file, if that has changed."""
        if not label.startswith("//"):
            return ""
        folder = self._workspace / label[2:].partition(":")[0]
        return next(
            (name for name in (f"{folder / 'BUILD.bazel'}", f"{folder / 'BUILD'}") if name in self._changed),
            "",
        )

    def files(self, label: str) -> str:
        return self.package_file(label) or self._elsewhere


def _is_package_file(name: str) -> bool:
    return os.path.basename(name) in ("BUILD", "BUILD.bazel")


def _changed_sources(analysis: Analysis, change: Change) -> Iterator[tuple[int, str]]:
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
    """Yield the nodes whose actions or external files are not the base's, with the files to blame."""
    if analysis.differences is None:
        return
    nodes: Mapping[str, list[int]] = defaultdict(list)
    for node, label in enumerate(analysis.graph.labels):
        nodes[label].append(node)
    # A source of the repository that is new in the graph shows in its user's inputs.
    for label in (*analysis.differences.work, *analysis.differences.sources):
        yield from ((node, blame.files(label)) for node in nodes[label])


def _own_reasons(analysis: Analysis, blame: _Blame) -> Iterator[tuple[str, str]]:
    """Yield the reasons that select a target, and not those that depend on it."""
    for label in analysis.always:
        yield label_key(label), "it has a tag of the tests that always run"
    if differences := analysis.differences:
        for label in (*differences.outputs, *filter(blame.package_file, differences.aliases)):
            yield label, f"{blame.files(label)}{_ARROW}{_shown(label)}"
        for label in differences.added:
            yield label, f"{blame.files(label)} added it to the job"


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
