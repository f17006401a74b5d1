"""The places inside `cache.dir`, the folder that a pipeline restores and saves."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tfci.util.files import digest
from tfci.workspace.checkout import downloads_dir

_OWN_FOLDER = "tfci-cache-v1"
IMAGE_PREFIX = "tfci-image-"
# What tfci keeps of a call of Bazel, here and in the history: when it ended, and its run.
ACTION_LOG = re.compile(r"actions-[0-9]{1,20}-[0-9a-f]{8}\.zst")


@dataclass(frozen=True)
class CacheFolder:
    """All of tfci's files lie in one folder of `cache.dir`, so the rest of that may be the user's."""

    dir: Path  # Absolute, and with no link in it.

    @property
    def top(self) -> Path:
        return self.dir / _OWN_FOLDER

    @property
    def disk(self) -> Path:
        """Bazel's disk caches: one for each image, and one for each kind of host."""
        return self.top / "disk"

    @property
    def downloads(self) -> Path:
        return self.top / "downloads"

    @property
    def analyses(self) -> Path:
        return self.top / "analyses"

    @property
    def action_logs(self) -> Path:
        return self.top / "actions"

    @property
    def ledger(self) -> Path:
        return self.top / "ledger.json"

    @property
    def locks(self) -> Path:
        return self.top / "locks"

    @property
    def local(self) -> Path:
        """A folder of this machine's, which is Bazel's repository cache and has a link to `downloads`.

        From 8.3, Bazel also unpacks repositories there. It refuses to do that inside a workspace, and what
        it unpacks may hold only for one machine.
        """
        return downloads_dir() / f"kept-{digest(os.fsencode(self.top))}"

    def outermost(self) -> Path:
        """Return the highest folder that holds nothing but `top`, which is how git names what it ignores."""
        folder = self.top
        with contextlib.suppress(OSError):
            while os.listdir(folder.parent) == [folder.name]:
                folder = folder.parent
        return folder

    def obstacle(self) -> Path | None:
        """Return a path that keeps Bazel from writing to the cache, if there is one."""
        of_images = self.disk.glob(f"{IMAGE_PREFIX}*") if os.access(self.disk, os.R_OK | os.X_OK) else ()
        for folder in (self.top, self.disk, self.downloads, *of_images):
            nearest = next(one for one in (folder, *folder.parents) if os.path.lexists(one))
            if nearest.is_symlink() or not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
                return nearest
        return None
