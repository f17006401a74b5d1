"""Telling which failed targets a change may have touched, without a look at the base."""

from collections.abc import Sequence
from pathlib import Path

from tfci.bazel.names import label_key
from tfci.bazel.queries import is_build_file
from tfci.bazel.sources import Repositories, Sources
from tfci.bazel.target_graph import TargetGraph
from tfci.errors import Unsure
from tfci.execution import triggers
from tfci.execution.changed_files import ChangedFiles
from tfci.features.triage.trials import Site
from tfci.plan import is_optional


def reached_targets(here: Site, base: str, labels: Sequence[str]) -> set[str]:
    """Return those of some targets that have a changed source. In any doubt, return them all."""
    try:
        unreached = _unreached(here, ChangedFiles.read(here.config, base), labels)
    except Unsure:
        return set(labels)
    return {label for label in labels if label_key(label) not in unreached}


def _unreached(here: Site, change: ChangedFiles, labels: Sequence[str]) -> set[str]:
    config, top = here.config, change.top
    if sum(not is_optional(step) for step in here.commands) > 1:
        raise Unsure("Another step may read any file.")
    for name in change.paths:
        if is_build_file(name) or (top / name).is_symlink() or not (top / name).is_file():
            raise Unsure(f"With {name}, the base may have another graph.")
    triggers.check_files(config, change)
    triggers.check_flags(config, change, here.flags_in_force)
    with here.queries(labels) as queries:
        universe = queries.universe()
        graph, files = TargetGraph.read(queries.target_graph(universe))
    places = (top, config.checkout.root, Path(universe.output_base))
    repositories, sources = Repositories(*places), Sources(*places)
    recorded = "\n".join(repositories.records.values())
    if repositories.unknown() or any(Path(name).name in recorded for name in change.paths):
        raise Unsure("An external repository may read a changed file.")
    # A source may be a folder.
    changed = {path.as_posix() for name in change.paths for path in (Path(name), *Path(name).parents)}
    starts = [node for node in files if changed.intersection(sources.paths_in_repository(graph.labels[node]))]
    return set(graph.labels) - {graph.labels[node] for node in graph.reach(starts)}
