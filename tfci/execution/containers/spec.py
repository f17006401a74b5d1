"""What a checkout's container must be like, and which folders it must see."""

import codecs
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfci.execution.containers.engine import ImageInfo
from tfci.jobs import docker_args
from tfci.system import machine
from tfci.workspace.checkout import Checkout, downloads_dir

_REVISION = 4  # Raise this when containers are made differently, so that old ones are replaced.


def container_name(checkout: Checkout) -> str:
    return f"tfci-{checkout.key}"


def checkout_key_of(container_name: str) -> str:
    return container_name.removeprefix("tfci-")


def inode_of(path: Path | str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


@dataclass(frozen=True)
class ContainerSpec:
    """The image, arguments and folders that a run needs of its container."""

    checkout: Checkout
    image_name: str
    image: ImageInfo
    arguments: Sequence[str]
    as_root: bool
    folders: Sequence[Path]  # To mount besides the checkout.
    has_output_user_root: bool  # The project gives Bazel that startup flag, so tfci does not.
    disk_caches: Mapping[Path, Path] = field(default_factory=dict)  # Each with the folder to mount there.
    home_rc: Sequence[str] = ()
    outside_markers: Sequence[Path] = ()  # An entry of each folder that Bazel only reads.
    may_see_more: bool = False  # A container with further such folders will do.

    @property
    def home(self) -> Path:
        """The home folder, with Bazel's output. Each image has its own: Bazel's keys leave out its tools."""
        suffix = "-root" if self.as_root and machine.is_ordinary_user() else ""
        return self.checkout.cache_dir / "homes" / f"{self.image.content}{suffix}"

    @property
    def own_folders(self) -> tuple[Path, ...]:
        """The folders of tfci's own that the container sees."""
        return self.checkout.run_dir, self.home, downloads_dir()

    @property
    def fingerprint(self) -> str:
        """A hash of all but the image and the folders that a container must be recreated for."""
        # `-e NAME` takes the value that the variable has at that moment.
        variables = docker_args.variables(self.arguments, self.checkout, os.environ)
        parts = [_REVISION, self.arguments, variables, self.as_root, *machine.user_ids()]
        parts.append(self.has_output_user_root)
        # A mount keeps showing the old file or folder after git or an editor has replaced it.
        parts += [inode_of(mount.source) for mount in docker_args.mounts(self.arguments) if mount.source]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def mounts(self) -> list[Path]:
        """Return the fewest folders that cover all that is needed. Each has the same path on both sides."""
        paths = self._writable_folders()
        if repository := self.checkout.repository:
            paths |= _borrowed_folders(repository.common_dir)
        return sorted(path for path in paths if paths.isdisjoint(path.parents))

    def outside_mounts(self, markers: Iterable[Path]) -> list[Path]:
        """Return the mounts that make some of the outside folders show, by their own paths and by links."""
        paths = {path for marker in markers for path in (marker.parent, marker.parent.resolve())}
        others = paths.union(mounts := self.mounts())
        return sorted(path for path in paths.difference(mounts) if others.isdisjoint(path.parents))

    def is_borrowed(self, mount: Path) -> bool:
        """Return whether a mount holds only another repository's objects, which a run must not change."""
        return not any(folder.is_relative_to(mount) for folder in self._writable_folders())

    def _writable_folders(self) -> set[Path]:
        paths = {self.checkout.root, *self.own_folders, *self.folders}
        paths |= {folder.resolve() for folder in self.folders}
        if repository := self.checkout.repository:
            paths |= {repository.top, repository.common_dir}
        return paths


def _borrowed_folders(git_dir: Path) -> set[Path]:
    """Return the object folders that a clone made with --reference or --shared borrows.

    Those of its submodules count too, and so do the folders that these borrow in turn.
    """
    found: set[Path] = set()
    waiting = list(_object_folders(git_dir))
    seen = set(waiting)
    while waiting:
        for folder in _alternates(waiting.pop()):
            found.add(folder)
            if (real := folder.resolve()) not in seen:
                seen.add(real)
                waiting.append(real)
    return found


def _object_folders(git_dir: Path) -> Iterator[Path]:
    yield git_dir / "objects"
    # A submodule's name can have slashes.
    for parent, folders, files in os.walk(git_dir / "modules"):
        if "HEAD" in files:
            yield Path(parent, "objects")
            folders[:] = [name for name in folders if name == "modules"]


def _alternates(objects: Path) -> Iterator[Path]:
    try:
        lines = (objects / "info/alternates").read_bytes().split(b"\n")
    except OSError:
        return
    for line in lines:
        if line and not line.startswith(b"#"):
            # It keeps the path as it is written, links and all, since git will look for that one.
            folder = Path(os.path.normpath(objects / os.fsdecode(_unquote(line))))
            if os.path.isdir(folder):
                yield folder


def _unquote(line: bytes) -> bytes:
    """Undo the quoting of C, which git allows for a path."""
    if line.startswith(b'"') and line.endswith(b'"'):
        return codecs.decode(line[1:-1], "unicode_escape", "replace").encode("latin-1", "replace")
    return line
