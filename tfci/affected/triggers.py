"""The changes and jobs for which no graph can tell what is affected."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.affected.change import Change
from tfci.bazel import arguments
from tfci.errors import Unsure
from tfci.history.entries import Entry
from tfci.plan import Step, is_optional, verb_of
from tfci.profiles.catalog import is_path
from tfci.profiles.config import Config
from tfci.result import NOT_NARROWED
from tfci.workspace.checkout import SHELL_CI

_CHOOSE_BAZEL = (".bazelversion", ".bazeliskrc", "tools/bazel")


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


def check_files(config: Config, change: Change) -> None:
    """Raise Unsure if a changed file decides how the job runs, as opposed to what it builds."""
    root = config.checkout.root
    deciding = {os.path.realpath(root / path): what for path, what in _deciding_paths(config)}
    for name in change.paths:
        path = change.top / name
        shown = os.path.relpath(path, root)
        for pattern in config.settings.affected.everything_files:
            if fnmatchcase(shown, pattern) or shown.startswith(f"{pattern.rstrip('/')}/"):
                raise Unsure(f"{shown} changed, and affected.everything_files names it.")
        for holder in (Path(os.path.realpath(path)), *path.parents):
            if what := deciding.get(str(holder)):
                raise Unsure(f"{shown} changed, which decides {what}.")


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
        built_from = [word.rpartition("=")[2] for word in docker.rebuild_args] if docker.rebuild else []
        yield from ((path, "the image") for path in (*docker.packages, *built_from) if path)


def check_flags(config: Config, change: Change, in_force: Sequence[str]) -> None:
    """Raise Unsure if a step's flags bring in work or files that are in no target's graph."""
    if any(arguments.values(in_force, "--aspects")):
        raise Unsure("The job applies --aspects, whose actions Bazel's queries leave out.")
    named = {}
    for flag in arguments.parse(arguments.without_targets(in_force)):
        for word in re.split(r"[=,\s]|file://", flag.value.replace("%workspace%/", "")):
            if word.strip("./"):
                named[os.path.normpath(config.checkout.root / word)] = flag.name
    for name in change.paths:
        if flag_name := named.get(str(change.top / name)):
            raise Unsure(f"{name} changed, and Bazel's flag {flag_name} names it.")


def check_image(runs: Sequence[Entry], job: str, fingerprint: str, image: str) -> None:
    """Raise Unsure if the job last passed in another image. Bazel's keys leave out the image's tools."""
    for run in runs:
        # A run in which nothing was affected has started no container.
        has_passed = run.verdict == "passed" and run.scope in NOT_NARROWED and run.image
        if has_passed and (run.job, run.fingerprint) == (job, fingerprint):
            if run.image != image:
                raise Unsure(f"The image has changed since the job last passed, in run {run.id}.")
            return
