"""The analysis of one step under a change. It holds for as long as only source files are edited."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tfci.bazel.names import label_key
from tfci.bazel.queries import is_build_file
from tfci.bazel.sources import Repositories, Sources
from tfci.bazel.target_graph import TargetGraph
from tfci.errors import Unsure
from tfci.execution.changed_files import ChangedFiles
from tfci.execution.step_queries import StepQueries, Universe
from tfci.features.affected import comparison
from tfci.features.affected.comparison import Base, Differences
from tfci.plan import verb_of
from tfci.profiles.config import Config
from tfci.workspace import git

# With these, a test says that it depends on more than its declared inputs.
_ALWAYS_TAGS = ("external", "local", "no-cache", "no-sandbox")
_ALWAYS_ATTRIBUTES = {"local": comparison.IS_TRUE, "env_inherit": r"\[.+\]"}
# The known repository rules and module extensions read only what one of these names.
_MAY_NAME_INPUTS = ("*.bzl", "*MODULE.bazel*", "*WORKSPACE*")
_MOST_EDITS_CHECKED = 2000


@dataclass
class Analysis:
    """A step's targets and their graph, and how they differ from the base's."""

    universe: Universe
    graph: TargetGraph
    always: list[str]  # The tests that run whatever changes.
    stamped: list[str]  # The targets that read the workspace's status.
    sources: dict[str, list[int]]  # The nodes that each path of the repository is the file of.
    unknown: list[int]  # The sources that git cannot compare.
    loaded: list[str]  # The paths that Bazel may read before it builds, although their names do not say so.
    repositories: dict[str, str]  # A stamp of each.
    ignored: dict[str, str]
    structural: dict[str, str] = field(default_factory=dict)  # A hash of each change that is no plain edit.
    differences: Differences | None = None  # None if there was no need to compare with the base.

    @classmethod
    def from_json(cls, *, universe: Any, graph: Any, differences: Any, **fields: Any) -> Self:
        compared = Differences(**differences) if differences else None
        return cls(Universe(**universe), TargetGraph(**graph), differences=compared, **fields)

    def is_current(self, config: Config, change: ChangedFiles) -> bool:
        """Return whether it still holds. Bazel must have brought the external repositories up to date."""
        if not Path(self.universe.output_base, "external").is_dir():
            return False
        repositories = comparison.repositories_of(config, self.universe)
        return (
            repositories.stamps().items() >= self.repositories.items()
            and self.ignored == change.ignored_files()
            and self.structural == _structural_changes(self, change, repositories)
        )


def analyse(queries: StepQueries, change: ChangedFiles, base: Base, settings_key: str) -> Analysis:
    """Ask Bazel for the graph. Unless all changes are known to be plain edits, also compare with the base."""
    config, universe = queries.config, queries.universe()
    if not universe.targets:
        raise Unsure("The job's patterns match no target.")
    if verb_of(queries.step) == "test" and not universe.tests:
        raise Unsure("The job's patterns match no test, which Bazel counts as a failure.")
    graph, files = TargetGraph.read(queries.target_graph(universe))
    locator, sources = (
        Sources(change.top, config.checkout.root, Path(universe.output_base)),
        defaultdict(list),
    )
    for node in files:
        for path in locator.paths_in_repository(graph.labels[node]):
            sources[path].append(node)
    always, stamped = _always_run(queries, universe), sorted(queries.stamped_targets(universe))
    repositories, ignored = comparison.repositories_of(config, universe), change.ignored_files()
    # A name that is not UTF-8 cannot be told from what Bazel prints.
    lost = [path for path in sources if not (path.isascii() or os.path.lexists(change.top / path))]
    analysis = Analysis(
        universe,
        graph,
        always,
        stamped,
        dict(sources),
        unknown=[node for path in (*_among_ignored(list(sources), ignored), *lost) for node in sources[path]],
        loaded=sorted(_loaded_files(queries, change, repositories, ignored)),
        repositories=repositories.stamps(),
        ignored=ignored,
    )

    analysis.structural = _structural_changes(analysis, change, repositories)
    if analysis.structural or repositories.unknown() or _has_shell_profile(config):
        now = comparison.gather(queries, universe, graph)
        analysis.differences = comparison.compare(base.facts(settings_key, now), now, change)
    return analysis


def _always_run(queries: StepQueries, universe: Universe) -> list[str]:
    if not universe.tests:
        return []
    tagged = set(queries.tests_tagged([*_ALWAYS_TAGS, *queries.config.settings.affected.always_tags]))
    marked = queries.targets_with(universe, _ALWAYS_ATTRIBUTES)
    return [test for test in universe.tests if test in tagged or label_key(test) in marked]


def _loaded_files(
    queries: StepQueries, change: ChangedFiles, repositories: Repositories, ignored: Mapping[str, str]
) -> set[str]:
    """Return the rc files, the file of patterns, and each file that a link gives another name."""
    paths = (change.top / name for name in (*git.links(change.top), *change.paths, *ignored))
    loaded = change.names_of(
        [
            *queries.setup.rc_files,
            *comparison.command_files(queries),
            *repositories.linked_build_files(),
            *filter(Path.is_symlink, paths),
        ]
    )
    if (queries.config.checkout.root / "tools/bazel").is_file():
        loaded.add(".")  # A wrapper may make Bazel's flags from any file.
    return loaded


def _has_shell_profile(config: Config) -> bool:
    """Return whether a script gives settings. It may read any file to make them."""
    return any(profile.script for name in config.profiles for profile in config.catalog.chain(name, name))


def _structural_changes(
    analysis: Analysis, change: ChangedFiles, repositories: Repositories
) -> dict[str, str]:
    """Return the changes that may alter the command, the graph or an external repository, each with a hash.

    The rest are plain edits: of source files that only actions are known to read.
    """
    loaded, recorded = set(analysis.loaded), "\n".join(repositories.records.values())
    edits = [name for name in change.edited - loaded if name in analysis.sources and not is_build_file(name)]
    # With DIRTREE, a rule watches a whole folder.
    if "." in loaded or "DIRTREE:" in recorded or len(edits) > _MOST_EDITS_CHECKED:
        edits = []
    names = {os.path.basename(name) for name in edits}
    read = {name for name in names if name in recorded} | git.find_texts(change.top, names, _MAY_NAME_INPUTS)
    plain = {name for name in edits if os.path.basename(name) not in read}
    return {name: change.digest_of(name) for name in change.paths if name not in plain}


def _among_ignored(paths: Sequence[str], ignored: Mapping[str, str]) -> list[str]:
    folders = tuple(name for name in ignored if name.endswith("/"))
    return [path for path in paths if path in ignored or f"{path}/".startswith(folders)]
