"""Listing and removing what tfci keeps on disk and in the engine."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tfci.errors import CannotRun, UsageError
from tfci.events import Notifier
from tfci.execution import locks
from tfci.execution.containers.engine import Engine
from tfci.execution.containers.images import PACKAGES_REPOSITORY
from tfci.execution.containers.provisioning import CHECKOUT_LABEL, OWNER_LABEL, engine_of
from tfci.execution.containers.spec import checkout_key_of
from tfci.execution.subrunner import WORKTREES_REPOSITORY
from tfci.features.rerun.lookup import locate
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.settings import SETTINGS
from tfci.runs import bookmark
from tfci.runs.owned_files import EXTRA_WHEELS, OwnedFiles
from tfci.runs.store import HistoryStore
from tfci.util.files import folder_size, remove_tree
from tfci.workspace.checkout import Checkout, cache_home, downloads_dir, owner_of, state_home
from tfci.workspace.worktree import remove_worktrees


@dataclass(frozen=True)
class OwnContainer:
    """A container that tfci made for this user."""

    name: str
    checkout: Path
    image: str
    state: str
    engine: Engine


@dataclass(frozen=True)
class Removable:
    """A container, folder or image that tfci keeps."""

    description: str
    name: str
    size: int | None
    remove: Callable[[], None]
    locks: tuple[str, ...]  # Held by the runs that may be using it.

    def remove_if_idle(self) -> bool:
        """Remove it unless a run is using it, and return whether it was removed."""
        with locks.try_locks(self.locks) as idle:
            if idle:
                self.remove()
            return idle


def engines_in_use(notifier: Notifier) -> list[Engine]:
    """Connect to each engine that has had a container of this user's. Raise if none can be reached."""
    # Earlier releases left no record, and knew only Docker.
    names = {engine_of(homes.parent) or "docker" for homes in cache_home().glob("checkouts/*/homes")}
    # No profile is read, so that cleaning works when one is broken.
    default = os.environ.get(SETTINGS["docker.engine"].variable, "auto")
    engines, errors = [], []
    for name in sorted(names or {default}):
        try:
            engines.append(Engine(name))
        except CannotRun as error:
            errors.append(error)
    if not engines:
        raise errors[0]
    for problem in errors:
        notifier.warn(f"Some containers are left out. {problem.message}")
    return engines


def own_containers(engines: Sequence[Engine]) -> list[OwnContainer]:
    """Return this user's containers, by name."""
    containers = (
        OwnContainer(found.name, Path(found.labels[CHECKOUT_LABEL]), found.image, found.state, engine)
        for engine in engines
        for found in engine.containers(OWNER_LABEL, str(cache_home()))
    )
    return sorted(containers, key=lambda container: container.name)


def containers_to_remove(
    checkout: Checkout, names: Sequence[str], notifier: Notifier, *, everything: bool
) -> list[Removable]:
    """Return all containers, or the named ones, or else the checkout's."""
    containers = own_containers(engines_in_use(notifier))
    if unknown := set(names) - {container.name for container in containers}:
        raise UsageError(f"tfci has no container {min(unknown)}.", "`tfci container list` shows them.")
    if not everything:
        if names:
            containers = [container for container in containers if container.name in names]
        else:
            containers = [container for container in containers if _serves(container, checkout)]
    return [_removable_container(container) for container in containers]


def _serves(container: OwnContainer, checkout: Checkout) -> bool:
    """Return whether a container is the checkout's, or that of one of its worktrees."""
    return container.checkout == checkout.root or container.checkout.is_relative_to(checkout.cache_dir)


def things_to_clean(checkout: Checkout, notifier: Notifier, *, everything: bool) -> list[Removable]:
    """Return all that is kept for this checkout and for deleted ones, or for every checkout.

    Containers come before the folders that they mount.
    """

    def is_included(root: Path) -> bool:
        # A bisection's worktree goes with the checkout whose cache folder holds it.
        holders = [parent for parent in root.parents if parent.parent == cache_home() / "checkouts"]
        if holders and root.exists():
            return is_included(owner_of(holders[0]))
        return everything or root == checkout.root or not root.exists()

    try:
        engines = engines_in_use(notifier)
    except CannotRun as error:
        notifier.warn(f"Containers are left out. {error.message}")
        return list(_folders(is_included, everything))
    containers = [_removable_container(one) for one in own_containers(engines) if is_included(one.checkout)]
    images = [image for engine in engines for image in _images(engine)] if everything else []
    return [*containers, *_folders(is_included, everything), *images]


def earlier_wheels(checkout: Checkout, selection: ProfileSelection, *, everything: bool) -> list[Removable]:
    """Return the wheels of earlier runs that tfci wrote, in this checkout's output or in every one's."""
    others = map(owner_of, sorted((cache_home() / "checkouts").glob("*"))) if everything else ()
    keys: dict[Path, str] = {}
    for one in (checkout, *(Checkout(root) for root in others if root.exists())):
        with contextlib.suppress(UsageError):  # A broken tfci.toml must not keep the disk full.
            keys[locate(one, selection if one == checkout else ProfileSelection((), (), {})).output] = one.key
        if last := bookmark.read(one).last:  # Its profiles may have named another folder.
            keys[Path(last.output)] = one.key
    found = {}
    for output, key in keys.items():
        for files in (OwnedFiles(output, lambda _: None), *OwnedFiles.below(output)):  # A matrix's cells.
            folder = files.folder / EXTRA_WHEELS
            if size := sum(wheel.stat().st_size for wheel in files.own_files_in(folder)):
                remove = partial(_remove_earlier_wheels, folder)
                found[folder.resolve()] = Removable("earlier wheels", str(folder), size, remove, (key,))
    return list(found.values())


def _remove_earlier_wheels(folder: Path) -> None:
    for wheel in OwnedFiles(folder.parent, lambda _: None).own_files_in(folder):
        wheel.unlink()
    with contextlib.suppress(OSError):  # It holds someone else's files.
        folder.rmdir()


def kept_cache(checkout: Checkout, selection: ProfileSelection) -> Config | None:
    """Return the checkout's configuration, if it has a `cache.dir` in which tfci keeps anything."""
    with contextlib.suppress(UsageError):  # A broken tfci.toml must not keep the disk full.
        config = compose(checkout, selection)
        if config.cache and config.cache.top.is_dir():
            return config
    return None


def histories(
    checkout: Checkout, selection: ProfileSelection, notifier: Notifier, *, everything: bool
) -> list[Removable]:
    """Return this checkout's history, or also every one that is in its usual place."""
    keys = {checkout.default_history: checkout.key}
    with contextlib.suppress(UsageError):  # A broken tfci.toml must not keep the disk full.
        keys[locate(checkout, selection).history] = checkout.key
    if everything:
        keys |= {folder: folder.parent.name for folder in state_home().glob("checkouts/*/history")}
    found = []
    for folder, key in keys.items():
        history = HistoryStore(folder, notifier.warn)
        if size := history.size():
            remove = partial(_remove_history, history, key)
            found.append(Removable("history", str(folder), size, remove, locks.all_lock_names(key)))
    return found


def _remove_history(history: HistoryStore, checkout_key: str) -> None:
    history.remove()
    bookmark.remove(state_home() / "checkouts" / checkout_key, cache_home() / "checkouts" / checkout_key)


def _removable_container(container: OwnContainer) -> Removable:
    remove = partial(container.engine.remove_container, container.name)
    return Removable("container", container.name, None, remove, (checkout_key_of(container.name),))


def _folders(is_included: Callable[[Path], bool], with_downloads: bool) -> Iterator[Removable]:
    folders = sorted((cache_home() / "checkouts").glob("*"))
    for folder in folders:
        root = owner_of(folder)
        if is_included(root):
            description = f"Bazel's output for {root}"
            if not root.exists():
                description += " (deleted)"
            lock_names = locks.all_lock_names(folder.name)
            remove = partial(_remove_cache_dir, folder, root)
            yield Removable(description, str(folder), folder_size(folder), remove, lock_names)
    downloads = downloads_dir()
    if with_downloads and downloads.exists():
        all_locks = tuple(folder.name for folder in folders)
        yield Removable(
            "shared downloads",
            str(downloads),
            folder_size(downloads),
            partial(remove_tree, downloads),
            all_locks,
        )


def _images(engine: Engine) -> Iterator[Removable]:
    for image in (*engine.images(PACKAGES_REPOSITORY), *engine.images(WORKTREES_REPOSITORY)):
        for tag in image.tags:
            yield Removable("image", tag, image.size, partial(engine.remove_image, tag), ())


def _remove_cache_dir(folder: Path, root: Path) -> None:
    if root.exists():
        remove_worktrees(folder, root)
    try:
        remove_tree(folder)
    except PermissionError:
        raise CannotRun(
            f"{folder} holds files that root made, under docker.root.", "Remove it with sudo."
        ) from None
