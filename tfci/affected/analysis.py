"""The analysis of one step under a change. It holds for as long as only source files are edited."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tfci.affected import comparison
from tfci.affected.change import Change
from tfci.affected.comparison import Base, Differences
from tfci.bazel.queries import is_build_file
from tfci.bazel.sources import Sources, read_markers
from tfci.bazel.target_graph import TargetGraph
from tfci.execution.step_queries import StepQueries, Universe
from tfci.tree import digest
from tfci.workspace import git

# Bazel never reuses the result of a test with this tag.
_ALWAYS_RUN = "external"
# A repository rule or a module extension can read only what one of these names.
_MAY_NAME_INPUTS = ("*.bzl", "*MODULE.bazel*", "*WORKSPACE*")
_MOST_EDITS_CHECKED = 2000


@dataclass
class Analysis:
    """A step's targets and their graph, and how they differ from the base's."""

    universe: Universe
    graph: TargetGraph
    always: list[str]  # The tests that have a tag for that.
    sources: dict[str, list[int]]  # The nodes that each path of the repository is the file of.
    unknown: list[int]  # The sources that git cannot compare.
    markers: dict[str, str]  # A hash of each.
    ignored: dict[str, str]
    structural: dict[str, str] = field(default_factory=dict)  # A hash of each change that is no plain edit.
    differences: Differences | None = None  # None if every change is a plain edit.

    @classmethod
    def from_json(cls, *, universe: Any, graph: Any, differences: Any, **fields: Any) -> Self:
        compared = Differences(**differences) if differences else None
        return cls(Universe(**universe), TargetGraph(**graph), differences=compared, **fields)

    def is_current(self, change: Change) -> bool:
        """Return whether it still holds. Bazel must have brought the external repositories up to date."""
        markers = read_markers(Path(self.universe.output_base))
        return (
            _hashed(markers).items() >= self.markers.items()
            and self.ignored == change.ignored_files()
            and self.structural == structural_changes(change, self.sources, markers)
        )


def analyse(queries: StepQueries, change: Change, base: Base, settings_key: str) -> Analysis:
    """Ask Bazel for the graph. Unless all changes are plain edits, also compare with the base."""
    config, universe = queries.config, queries.universe()
    graph, files = (
        TargetGraph.read(queries.target_graph(universe)) if universe.targets else (TargetGraph(), [])
    )
    output_base = Path(universe.output_base)
    locator, sources = Sources(change.top, config.checkout.root, output_base), defaultdict(list)
    for node in files:
        for path in locator.paths_in_repository(graph.labels[node]):
            sources[path].append(node)
    tags = (_ALWAYS_RUN, *config.settings.affected.always_tags)
    always = set(queries.tests_tagged(tags)).intersection(universe.tests) if universe.tests else set()
    markers, ignored = read_markers(output_base), change.ignored_files()
    # A name that is not UTF-8 cannot be told from what Bazel prints.
    lost = [path for path in sources if not (path.isascii() or os.path.lexists(change.top / path))]
    unknown = [node for path in (*_among_ignored(list(sources), ignored), *lost) for node in sources[path]]
    analysis = Analysis(universe, graph, sorted(always), dict(sources), unknown, _hashed(markers), ignored)

    analysis.structural = structural_changes(change, sources, markers)
    if analysis.structural:
        # This side first, since the project may have given both the same output base.
        now = comparison.gather(queries, universe)
        analysis.differences = comparison.compare(base.facts(f"{settings_key} {universe.bazel_version}"), now)
    return analysis


def structural_changes(
    change: Change, sources: Mapping[str, object], markers: Mapping[str, str]
) -> dict[str, str]:
    """Return the changes that may alter the graph or an external repository, each with a hash.

    The rest are plain edits: of a source file that no repository rule or module extension reads.
    """
    edits = [name for name in change.edited if name in sources and not is_build_file(name)]
    recorded = "\n".join(markers.values())
    if "DIRTREE:" in recorded or len(edits) > _MOST_EDITS_CHECKED:  # A rule watches a whole folder.
        edits = []
    names = {os.path.basename(name) for name in edits}
    read = {name for name in names if name in recorded} | git.find_texts(change.top, names, _MAY_NAME_INPUTS)
    plain = {name for name in edits if os.path.basename(name) not in read}
    return {name: change.digest_of(name) for name in change.paths if name not in plain}


def _among_ignored(paths: Sequence[str], ignored: Mapping[str, str]) -> list[str]:
    folders = tuple(name for name in ignored if name.endswith("/"))
    return [path for path in paths if path in ignored or f"{path}/".startswith(folders)]


def _hashed(markers: Mapping[str, str]) -> dict[str, str]:
    return {name: digest(text.encode()) for name, text in markers.items()}
