"""Removing the home folders, with Bazel's output, of the images that a checkout no longer uses."""

import contextlib
import os
import time
from pathlib import Path

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.execution.containers.engine import Engine
from tfci.util.files import read_tail, remove_tree

_IMAGE_FILE = ".tfci-image"
# Long enough to go back to an image after a weekend.
_KEPT_SECONDS = 3 * 24 * 3600
_DOOMED = ".removing"


def record_image(home: Path, image_name: str) -> None:
    """Note the name of the image that a home folder is for."""
    (home / _IMAGE_FILE).write_text(image_name)


def remove_mixed_output(home: Path) -> None:
    """Delete the output root of earlier releases, which may hold cache hits that another image made."""
    with contextlib.suppress(OSError):
        remove_tree(home / "bazel")


def remove_unused(engine: Engine, current: Path, notifier: Notifier) -> None:
    """Delete the other homes beside one, if their images are gone and they have not been used for days."""
    for home in sorted(current.parent.iterdir()):
        # What root made under docker.root cannot be deleted here, and is left to `tfci clean`.
        with contextlib.suppress(OSError, CannotRun):
            if home.suffix == _DOOMED:
                remove_tree(home)
            elif home != current and _is_old(home) and not _has_image(engine, home):
                notifier.info(f"Removing Bazel's output for an image that is gone: {home}")
                # Bazel must never find half of its output.
                remove_tree(home.rename(home.with_name(f"{home.name}-{os.urandom(4).hex()}{_DOOMED}")))


def _is_old(home: Path) -> bool:
    return time.time() - home.stat().st_mtime > _KEPT_SECONDS


def _has_image(engine: Engine, home: Path) -> bool:
    """Return whether the name that a home was made for still stands for the same content."""
    name = read_tail(home / _IMAGE_FILE, 1000).decode(errors="replace")
    image = engine.image(name) if name else None
    return image is not None and home.name.startswith(image.content)
