"""Telling which failed targets a change may have touched, without a look at the base."""

from collections.abc import Sequence
from pathlib import Path

from tfci.bazel.names import label_key
from tfci.bazel.queries import is_build_file
from tfci.bazel.sources import Repositories, Sources
from tfci.bazel.target_graph import TargetGraph
from tfci.errors import Unsure
from tfci.features.triage.trials import Site
from tfci.plan import is_optional
from tfci.workspace import git, pipeline_files


def reached_targets(here: Site, base: str, labels: Sequence[str]) -> set[str]:
    """Return those of some targets that have a changed source. In any doubt, return them all."""
    config = here.config
    top = config.checkout.require_repository().top
    changes = git.changes_since(top, base) | dict.fromkeys(config.tree().untracked, "A")
    # A glob may have found a file that is gone, and another step may read any file.
    if (
        any(kind not in "AM" or is_build_file(name) for name, kind in changes.items())
        or sum(not is_optional(step) for step in here.commands) > 1
        or pipeline_files.first_used(top, list(changes), config.environ)
    ):
        return set(labels)
    try:
        with here.queries(labels) as queries:
            universe = queries.universe()
            graph, files = TargetGraph.read(queries.target_graph(universe))
    except Unsure:
        return set(labels)
    places = (top, config.checkout.root, Path(universe.output_base))
    repositories, sources = Repositories(*places), Sources(*places)
    recorded = "\n".join(repositories.records.values())
    if repositories.unknown() or any(Path(name).name in recorded for name in changes):
        return set(labels)
    # A source may be a folder, and a changed path may be a submodule.
    with_folders = {folder.as_posix() for name in changes for folder in (Path(name), *Path(name).parents)}
    changed = [
        node
        for node in files
        for path in sources.paths_in_repository(graph.labels[node])
        if path in with_folders or any(folder.as_posix() in changes for folder in Path(path).parents)
    ]
    unreached = set(graph.labels) - {graph.labels[node] for node in graph.reach(changed)}
    return {label for label in labels if label_key(label) not in unreached}
