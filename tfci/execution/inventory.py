"""What tfci keeps on disk and in the engine, and removing it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import filelock

from tfci.checkout import Checkout, cache_home, git
from tfci.errors import CannotRun
from tfci.execution import provision, turns
from tfci.execution.engine import Engine
from tfci.execution.images import DERIVED
from tfci.files import remove_tree


@dataclass(frozen=True)
class OwnContainer:
    name: str
    checkout: Path
    image: str
    state: str

    @property
    def key(self) -> str:
        return self.name.removeprefix("tfci-")


@dataclass(frozen=True)
class Item:
    what: str
    name: str
    size: int | None
    remove: Callable[[], None]
    keys: tuple[str, ...]  # of the checkouts that must be idle meanwhile


def containers(engine: Engine) -> list[OwnContainer]:
    with engine.calling():
        found = engine.api.containers(all=True, filters={"label": f"{provision.OWNER_LABEL}={cache_home()}"})
    own = (
        OwnContainer(
            c["Names"][0].lstrip("/"), Path(c["Labels"][provision.CHECKOUT_LABEL]), c["Image"], c["State"]
        )
        for c in found
    )
    return sorted(own, key=lambda container: container.name)


def items(checkout: Checkout, engine: Engine | None, *, everything: bool) -> Iterator[Item]:
    """This checkout's things and those of deleted checkouts, or all. Containers come before their folders."""

    def wanted(root: Path) -> bool:
        probe_of = [parent for parent in root.parents if parent.parent == cache_home() / "checkouts"]
        if probe_of and root.exists():
            return wanted(_origin(probe_of[0]))
        return everything or root == checkout.root or not root.exists()

    for container in containers(engine) if engine else ():
        if engine and wanted(container.checkout):
            yield Item(
                "container", container.name, None, partial(engine.remove, container.name), (container.key,)
            )
    folders = sorted((cache_home() / "checkouts").glob("*"))
    for folder in folders:
        if wanted(root := _origin(folder)):
            what = f"Bazel's output for {root}" + ("" if root.exists() else " (deleted)")
            keys = (folder.name, f"{folder.name}-bisect")
            yield Item(what, str(folder), _size(folder), partial(_remove_folder, folder, root), keys)
    if everything and (shared := provision.downloads()).exists():
        keys_of_all = tuple(folder.name for folder in folders)
        yield Item("shared downloads", str(shared), _size(shared), partial(remove_tree, shared), keys_of_all)
    if everything and engine:
        with engine.calling():
            built = engine.api.images(DERIVED)
        for image in built:
            for tag in image["RepoTags"]:
                yield Item("image", tag, image["Size"], partial(_remove_image, engine, tag), ())


def remove_if_idle(remove: Callable[[], None], keys: tuple[str, ...]) -> bool:
    with contextlib.ExitStack() as stack:
        try:
            for key in keys:
                stack.enter_context(turns.lock_of(key).acquire(blocking=False))
        except filelock.Timeout:
            return False
        remove()
    return True


def _origin(folder: Path) -> Path:
    try:
        return Path(os.fsdecode((folder / turns.ORIGIN_FILE).read_bytes()) or folder / "unknown")
    except OSError:
        return folder / "unknown"


def _remove_folder(folder: Path, root: Path) -> None:
    for worktree in folder.glob("bisect/*") if root.exists() else ():
        git(root, "worktree", "remove", "--force", "--force", str(worktree))
    try:
        remove_tree(folder)
    except PermissionError:
        raise CannotRun(
            f"{folder} holds files that root made, under docker.root.", "Remove it with sudo."
        ) from None


def _remove_image(engine: Engine, tag: str) -> None:
    with engine.calling():
        engine.api.remove_image(tag)


def _size(folder: Path) -> int:
    total = 0
    for parent, _, files in os.walk(folder):
        for name in files:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
