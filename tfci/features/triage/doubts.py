"""Finding out whether a failure at the base may be the worktree's doing, or the change's."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfci.bazel.names import label_key
from tfci.bazel.sources import Sources
from tfci.bazel.target_graph import TargetGraph
from tfci.execution.base_checkout import absolute_paths, writer_of_local_files
from tfci.features.triage.trials import Site
from tfci.jobs import docker_args
from tfci.workspace import git, pipeline_files
from tfci.workspace.base import is_ci
from tfci.workspace.status import is_source

_LARGEST_SEARCHED = 1 << 20
_SYSTEM_PATH = re.compile(
    r"(?<![\w)}.])/(?:bin|dev|etc|home|lib\w*|opt|proc|root|sys|tmp|usr|var)/[\w./+@-]*"
)


def from_surroundings(here: Site, base: Site, commit: str) -> str:
    """Say how the change reaches the base from outside its worktree, or return an empty string."""
    top = here.config.checkout.require_repository().top
    changed = [*git.changes_since(top, commit), *here.config.tree().untracked]
    paths = absolute_paths(base.config, base.plan, top)
    for name in changed:
        if any((top / name).is_relative_to(path) for path in paths):
            return f"the base gets {name} from your checkout, by an absolute path"
    if name := _mount_without_ignored_files(here, base):
        return f"the base's container gets {name} without the files in it that git ignores"
    if name := writer_of_local_files(here.config, changed):
        return f"the change edits {name}, which may have written an rc file that both sides use"
    docker, base_docker = here.config.settings.docker, base.config.settings.docker
    if docker.enable and docker.image == base_docker.image and "@sha256:" not in docker.image:
        if docker.rebuild:
            return "the base runs in the image that the change has built"
        if name := next(filter(pipeline_files.is_dockerfile, changed), ""):
            return f"the change edits {name}, and the base may run in an image that was built from it"
    environ = here.config.environ
    if is_ci(environ) and (name := pipeline_files.first_used(top, changed, environ)):
        return f"the change edits {name}, with which the pipeline has set up this machine for both sides"
    return ""


def _mount_without_ignored_files(here: Site, base: Site) -> str:
    """Return a folder that the base mounts from its worktree, and that has more in the user's checkout."""
    docker, worktree = base.config.settings.docker, base.config.checkout
    top, base_top = here.config.checkout.require_repository().top, worktree.require_repository().top
    for source, _ in docker_args.mounts(docker_args.located(docker.args, worktree)) if docker.enable else ():
        if source and source.is_relative_to(base_top):
            name = source.relative_to(base_top)
            if git.has_ignored(top, top / name):
                return name.as_posix()
    return ""


def from_untracked_files(here: Site, base: Site, output_by_label: Mapping[str, str]) -> dict[str, str]:
    """Return a doubt for each target that uses a file which git does not track, and so the base lacks.

    A target uses its sources, and the files that its own sources or its output name.
    """
    lacking = list(_lacking(here, base))
    if not lacking:
        return {}
    checkout = here.config.checkout
    top = checkout.require_repository().top
    with here.queries(list(output_by_label)) as queries:
        universe = queries.universe()
        graph, files = TargetGraph.read(queries.target_graph(universe))
    sources = Sources(top, checkout.root, Path(universe.output_base))
    texts = {label_key(label): output for label, output in output_by_label.items()}
    folders = {str(folder): name for name in lacking for folder in (Path(name), *Path(name).parents[:-1])}
    whole = {name.rstrip("/") for name in lacking}
    used: dict[str, str] = {}
    for node in files:
        for path in sources.paths_in_repository(graph.labels[node]):
            if path in folders or not whole.isdisjoint(map(str, Path(path).parents)):
                used |= {graph.labels[one]: folders.get(path, path) for one in graph.reach([node])}
            for label in texts.keys() & {graph.labels[one] for one in graph.dependents[node]}:
                texts[label] += _text_of(top / path)
    by_last_part = {re.sub(r".*/(?=.)", "", name): name for name in lacking}
    for label, text in texts.items():
        words = set(re.findall(r"[\w.+@-]+/?", _SYSTEM_PATH.sub("", text)))
        for word in words.intersection(by_last_part):
            used[label] = by_last_part[word]
    return {
        label: f"it may need {used[label_key(label)]}, which git does not track, and so the base lacks"
        for label in output_by_label
        if label_key(label) in used
    }


def _lacking(here: Site, base: Site) -> Iterator[str]:
    """Yield the files that only the user's checkout has. A folder ends with a slash."""
    config = here.config
    top = config.checkout.require_repository().top
    base_top = base.config.checkout.require_repository().top
    own = [folder.resolve() for folder in config.own_folders() if folder != top]
    for name in (*git.ignored(top), *git.untracked(top)):
        path = top / name
        is_tools = "__pycache__" in path.parts or not is_source(path) or any(map(path.is_relative_to, own))
        # A folder that a step of the job has made at the base may still lack files.
        if not is_tools and (name.endswith("/") or not os.path.lexists(base_top / name)):
            yield from _lacking_in(path, base_top / name, name)


def _lacking_in(path: Path, at_base: Path, name: str) -> Iterator[str]:
    if not os.path.lexists(at_base):
        yield name
    elif path.is_dir() and not path.is_symlink():
        for inner in path.iterdir():
            slash = "/" if inner.is_dir() else ""
            yield from _lacking_in(inner, at_base / inner.name, f"{name}{inner.name}{slash}")


def _text_of(path: Path) -> str:
    is_searched = path.is_file() and path.stat().st_size <= _LARGEST_SEARCHED
    return f"\n{path.read_text(encoding='utf-8', errors='replace')}" if is_searched else ""
