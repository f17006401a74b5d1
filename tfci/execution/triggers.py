"""The changes and jobs for which no graph can tell what is affected."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.names import FILE_SCHEME
from tfci.bazel.queries import without_reporting
from tfci.errors import Unsure
from tfci.execution.base_checkout import writer_of_local_files
from tfci.execution.changed_files import ChangedFiles
from tfci.jobs import docker_args
from tfci.plan import Step, is_optional, verb_of
from tfci.profiles.catalog import is_path
from tfci.profiles.config import Config
from tfci.workspace import pipeline_files
from tfci.workspace.base import is_ci
from tfci.workspace.checkout import SHELL_CI

_CHOOSE_BAZEL = (".bazelversion", ".bazeliskrc", "tools/bazel")
# With other lines in these, a checkout has other bytes in files that git's diff does not list.
_SHAPE_CHECKOUT = (".gitattributes", ".gitmodules", ".lfsconfig")
_ADD_ACTIONS = ("--aspects", "--experimental_action_listener")
# The folders of these flags hold Bazel's own files, or repositories that the graph reaches.
_NAME_BAZELS_FOLDERS = (
    "--disk_cache",
    "--inject_repository",
    "--override_",
    "--package_path",
    "--repo_contents_cache",
    "--repository_cache",
    "--symlink_prefix",
    "--vendor_dir",
)


def steps_to_narrow(steps: Sequence[Step]) -> list[int]:
    """Return the positions of the steps that may run fewer targets. Raise Unsure if there is none."""
    builds = [at for at, step in enumerate(steps) if verb_of(step) in ("build", "test")]
    others = [at for at, step in enumerate(steps) if at not in builds and not is_optional(step)]
    positions = builds
    if others:
        # An earlier step may change the sources, and a later one may need all that a build makes.
        positions = [at for at in builds if at < others[0] and verb_of(steps[at]) == "test"]
    if positions:
        return positions
    if any(verb_of(step) == "coverage" for step in steps):
        raise Unsure("A coverage report needs every test.")
    if not builds:
        raise Unsure("The job has no step that builds or tests with Bazel.")
    raise Unsure(f"Bazel cannot see what the job's step '{steps[others[0]].name}' reads and writes.")


def check_files(config: Config, change: ChangedFiles) -> None:
    """Raise Unsure if a changed file decides how the job runs, as opposed to what it builds."""
    root = config.checkout.root
    deciding = {os.path.realpath(root / path): what for path, what in _deciding_paths(config)}
    for name in change.paths:
        path = change.top / name
        shown = os.path.relpath(path, root)
        if path.name in _SHAPE_CHECKOUT:
            raise Unsure(f"{shown} changed, which decides what git checks out.")
        for pattern in config.settings.affected.everything_files:
            if fnmatchcase(shown, pattern) or shown.startswith(f"{pattern.rstrip('/')}/"):
                raise Unsure(f"{shown} changed, and affected.everything_files names it.")
        for holder in (Path(os.path.realpath(path)), *path.parents):
            if what := deciding.get(str(holder)):
                raise Unsure(f"{shown} changed, which decides {what}.")
    if writer := writer_of_local_files(config, change.paths):
        raise Unsure(f"{writer} changed, which may write an rc file that git does not track.")
    if is_ci(config.environ) and (used := _first_of_pipeline(config, change)):
        raise Unsure(f"{used} changed, which may decide the pipeline's machine, variables or arguments.")


def _first_of_pipeline(config: Config, change: ChangedFiles) -> str:
    used = pipeline_files.first_used(change.top, change.paths, config.environ)
    if used or config.settings.docker.enable:
        return used
    # The host may itself be a container that the pipeline has built.
    return next(filter(pipeline_files.is_dockerfile, change.paths), "")


def _deciding_paths(config: Config) -> Iterator[tuple[str | Path, str]]:
    dirs, docker = config.catalog.dirs, config.settings.docker
    profiles: list[str | Path] = [
        dirs.project_file,
        dirs.project,
        f"{SHELL_CI}/envs",
        *filter(is_path, config.profiles),
    ]
    yield from ((path, "the profiles") for path in profiles)
    yield from ((path, "Bazel's version") for path in _CHOOSE_BAZEL)
    if docker.enable:
        built_from = docker_args.built_from(docker.rebuild_args) if docker.rebuild else []
        yield from ((path, "the image") for path in (*docker.packages, *built_from) if path)
        # Such as an --env-file, or a file that is mounted.
        words = (word for argument in docker.args for word in re.split("[=:,]", argument))
        yield from ((word, "the container") for word in words if os.path.isfile(config.checkout.root / word))
        top = config.checkout.require_repository().top
        for source, target in docker_args.mounts(docker_args.located(docker.args, config.checkout)):
            if source and source != target and source.is_relative_to(top):
                yield source, "the container"


def check_flags(config: Config, change: ChangedFiles, in_force: Sequence[str]) -> None:
    """Raise Unsure if a step's flags bring in work or files that are in no target's graph."""
    for name in _ADD_ACTIONS:
        if any(arguments.values(in_force, name)):
            raise Unsure(f"The job applies {name}, whose actions Bazel's queries leave out.")
    root = config.checkout.root
    for flag in arguments.parse(without_reporting(in_force)):
        if flag.name.startswith(_NAME_BAZELS_FOLDERS):
            continue
        for word in re.split(r"[=,\s]", FILE_SCHEME.sub(" ", flag.value).replace("%workspace%", "\0")):
            path = os.path.normpath(root / word.replace("\0", str(root)))
            # A relative name of a folder is more likely to be a tag or a value.
            if os.path.isdir(path) and not word.startswith(("\0", str(root))):
                continue
            for name in change.names_of([path]) | {os.path.relpath(path, change.top)}:
                if changed := change.below(name):
                    raise Unsure(f"{changed[0]} changed, and Bazel's flag {flag.name} names it.")
