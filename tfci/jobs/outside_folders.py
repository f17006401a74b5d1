"""The folders that git does not track, in which Bazel's flags say that it finds a repository or a registry.

A container must see them, and git does not tell when they change, so their content is an input of the run.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tfci.bazel import arguments, flag_table
from tfci.bazel.names import FILE_SCHEME
from tfci.jobs import bazel_flags, docker_args
from tfci.jobs.caches import commands_in, verb_index
from tfci.plan import Command, Step
from tfci.profiles.config import Config
from tfci.util.files import digest
from tfci.workspace import git
from tfci.workspace.checkout import WORKSPACE_FILES, cache_home, state_home
from tfci.workspace.folder_digest import folder_digest, unknown_digest

_REPOSITORY_FLAGS = ("--override_repository", "--override_module", "--inject_repository")  # NAME=FOLDER
_REGISTRY_FLAG = "--registry"
_REGISTRY_ENTRIES = ("bazel_registry.json", "modules")


class NamedFolder(NamedTuple):
    """A folder as a flag gives it."""

    flag: str  # Without the path, as in `--override_module=zlib`.
    value: str


def of_steps(config: Config, steps: Sequence[Step]) -> list[NamedFolder]:
    """Return the folders that some steps may read. A config that none of them uses adds none."""
    commands = [step for step in steps if isinstance(step, Command)]
    calls = [
        (argv[at], argv[at + 1 :])
        for step in commands
        for argv in commands_in(step.argv)
        if (at := verb_index(argv, flag_table.commands())) is not None
    ]
    if not all(step.bazel for step in commands):
        # A script gets at least the flags of the rc files, and may pass the settings'.
        calls += [("test", ()), ("test", config.settings.bazel.args)]
    return sorted({one for call in calls for one in _named_by(config.rc.flags_in_force(*call))})


def markers(config: Config, folders: Sequence[NamedFolder]) -> tuple[str, ...]:
    """Return an entry of each folder that a container may need mounted."""
    found = filter(None, (_marker(config, one) for one in folders))
    return tuple(sorted({str(marker) for marker in found if _is_outside(config, marker.parent)}))


def sources(config: Config, folders: Sequence[NamedFolder]) -> dict[str, list[Path | None]]:
    """Return for each flag where on the host its untracked content is, or None where tfci cannot read it."""
    by_flag: dict[str, list[Path | None]] = {}
    for one in folders:
        paths = _mounted_at(config, one.value)
        if (marker := _marker(config, one)) and _is_untracked(config, marker):
            paths.append(marker.parent)
        if paths:
            by_flag.setdefault(one.flag, []).extend(dict.fromkeys(paths))
    return by_flag


def digests(config: Config, by_flag: Mapping[str, Sequence[Path | None]]) -> dict[str, str]:
    """Return a hash of the present content of each flag's sources."""
    # A folder may be around these.
    skipped = set(map(str, (config.checkout.root, cache_home(), state_home())))

    def content(path: Path | None) -> str:
        return folder_digest(path, skipped) if path else unknown_digest()

    return {flag: digest(" ".join(map(content, paths)).encode()) for flag, paths in by_flag.items()}


def _named_by(in_force: Sequence[str]) -> Iterator[NamedFolder]:
    for flag in _REPOSITORY_FLAGS:
        # A later value replaces an earlier one, and an empty path takes it back.
        by_name = dict(value.partition("=")[::2] for value in arguments.values(in_force, flag))
        yield from (NamedFolder(f"{flag}={name}", value) for name, value in by_name.items() if value)
    for url in arguments.values(in_force, _REGISTRY_FLAG):
        if scheme := FILE_SCHEME.match(url):
            yield NamedFolder(_REGISTRY_FLAG, unquote(url[scheme.end() :]))


def _marker(config: Config, named: NamedFolder) -> Path | None:
    """Return the entry that makes the host's folder what its flag says, if it has one."""
    folder = bazel_flags.path_from(config, named.value)
    names = _REGISTRY_ENTRIES if named.flag == _REGISTRY_FLAG else WORKSPACE_FILES
    return next((folder / name for name in names if os.path.exists(folder / name)), None) if folder else None


def _mounted_at(config: Config, value: str) -> list[Path | None]:
    """Return what `docker.args` puts at a path of the container, or below it."""
    if not config.settings.docker.enable:
        return []
    # What is mounted under /root shows in the container's home too.
    folder = bazel_flags.path_from(config, value) or Path(value.replace("~", "/root", 1))
    found: list[Path | None] = []
    args = docker_args.located(config.settings.docker.args, config.checkout)
    for source, target in docker_args.mounts(args):
        if folder.is_relative_to(target):
            found.append(source and source / folder.relative_to(target))
        elif target.is_relative_to(folder):
            found.append(source)
    return found


def _is_untracked(config: Config, marker: Path) -> bool:
    if _is_outside(config, marker.parent):
        return True
    repository, real = config.checkout.repository, marker.parent.resolve() / marker.name
    if repository is None or real.is_relative_to(config.checkout.cache_dir):
        return False
    return not git.is_tracked_with_submodules(repository.top, real)


def _is_outside(config: Config, folder: Path) -> bool:
    """Return whether a folder, or the way to it, is beyond what git and tfci keep for the checkout."""
    checkout = config.checkout
    own = (checkout.repository.top if checkout.repository else checkout.root, checkout.cache_dir)
    return not all(any(map(path.is_relative_to, own)) for path in (folder, folder.resolve()))
