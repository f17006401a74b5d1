"""What the engine reports, as small records in place of the SDK's dictionaries."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class EngineInfo(NamedTuple):
    """The engine's version and features."""

    version: str
    runtimes: tuple[str, ...]
    seems_rootless: bool  # Only a look from inside a container tells for sure.
    has_selinux: bool


class ImageInfo(NamedTuple):
    """A local image."""

    id: str
    tags: tuple[str, ...]
    digests: tuple[str, ...]  # Only of an image that is known to have come from a registry, or gone to one.
    size: int
    content: str  # A hash of its files and variables. Unlike the ID, it survives an identical rebuild.


class ContainerInfo(NamedTuple):
    """A container, running or not."""

    id: str
    name: str
    image: str  # Its ID from `Engine.container`, and as it was named from `Engine.containers`.
    state: str  # Such as running, paused, exited or removing.
    labels: Mapping[str, str]
    mount_targets: tuple[Path, ...]
    search_path: str = ""  # Its own PATH, which only `Engine.container` gives.


class ExecState(NamedTuple):
    """The state of a command in a container."""

    is_running: bool
    exit_code: int | None


class TransferUpdate(NamedTuple):
    """One message of a pull or a push. If it tells of a layer's progress, the total is not 0."""

    status: str
    layer: str
    bytes_done: int
    bytes_total: int
