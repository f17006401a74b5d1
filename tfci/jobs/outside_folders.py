"""The folders outside the checkout in which Bazel's flags say that it finds a repository or a registry.

A container must see them, and git does not tell when they change, so their content is an input of the run.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tfci.bazel import arguments, flag_table
from tfci.jobs import bazel_flags
from tfci.jobs.caches import commands_in, verb_index
from tfci.plan import Command, Step
from tfci.profiles.config import Config
from tfci.util.files import digest
from tfci.workspace.checkout import WORKSPACE_FILES, cache_home, state_home
from tfci.workspace.folder_digest import folder_digest

_REPOSITORY_FLAGS = ("--override_repository", "--override_module", "--inject_repository")  # NAME=FOLDER
_REGISTRY_FLAG = "--registry"
_LOCAL_URL = "file://"


class OutsideFolder(NamedTuple):
    """A folder, with the flag that names it."""

    flag: str  # Without the path, as in `--override_module=zlib`.
    marker: Path  # The entry in it that makes it what the flag says. Without one, no folder is mounted.


def of_steps(config: Config, steps: Sequence[Step]) -> list[OutsideFolder]:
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
    found = (one for call in calls for one in _named_by(config, config.rc.flags_in_force(*call)))
    return sorted({one for one in found if _is_outside(config, one.marker.parent)})


def digests(config: Config, folders: Sequence[OutsideFolder]) -> dict[str, str]:
    """Return a hash of the content for each flag."""
    skipped = {
        str(config.checkout.root),
        str(cache_home()),
        str(state_home()),
    }  # A folder may be around them.
    by_flag: dict[str, list[str]] = {}
    for one in folders:
        by_flag.setdefault(one.flag, []).append(folder_digest(one.marker.parent, skipped))
    return {flag: digest(" ".join(hashes).encode()) for flag, hashes in by_flag.items()}


def _named_by(config: Config, in_force: Sequence[str]) -> Iterator[OutsideFolder]:
    for flag in _REPOSITORY_FLAGS:
        for name, value in _last_by_name(arguments.values(in_force, flag)).items():
            if marker := _marker_in(config, value, WORKSPACE_FILES):
                yield OutsideFolder(f"{flag}={name}", marker)
    for url in arguments.values(in_force, _REGISTRY_FLAG):
        if url.startswith(_LOCAL_URL):
            path = unquote(url.removeprefix(_LOCAL_URL))
            if marker := _marker_in(config, path, ("bazel_registry.json", "modules")):
                yield OutsideFolder(_REGISTRY_FLAG, marker)


def _last_by_name(values: Sequence[str]) -> dict[str, str]:
    """Return each name's path. A later value replaces an earlier one, and an empty path takes it back."""
    return dict(value.partition("=")[::2] for value in values)


def _marker_in(config: Config, value: str, names: Sequence[str]) -> Path | None:
    folder = bazel_flags.path_from(config, value)
    return next((folder / name for name in names if os.path.exists(folder / name)), None) if folder else None


def _is_outside(config: Config, folder: Path) -> bool:
    """Return whether a folder, or the way to it, is beyond what git and tfci keep for the checkout."""
    checkout = config.checkout
    own = (checkout.repository.top if checkout.repository else checkout.root, checkout.cache_dir)
    return not all(any(map(path.is_relative_to, own)) for path in (folder, folder.resolve()))
