"""Where the source files of a target graph really are: in the repository, or in an external one."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tfci.util.files import sha256

# Its files come with Bazel, whose version is checked apart.
_BUILT_IN = "bazel_tools//"
# A repository rule may write its own paths into a file up to this size.
_LARGEST_GENERATED = 1 << 20


@dataclass(frozen=True)
class Sources:
    """Finds the files of labels, for one checkout. Links are followed, as from a vendored repository."""

    top: Path
    root: Path
    output_base: Path
    # Not shared: a link in the output base leads elsewhere once its repository is fetched again.
    _real_folder: Callable[[str], str] = field(init=False, default_factory=lambda: cache(os.path.realpath))

    def paths_in_repository(self, label: str) -> list[str]:
        """Return the paths from the top whose change would change a source: its own, and where links lead."""
        path = self._path_of(label)
        if path is None:
            return []
        paths = dict.fromkeys([path, self._real(path), *map(self._real, _links_below(path))])
        return [name for name in map(self._from_top, paths) if name]

    def identity(self, label: str) -> str:
        """Return what tells a source from the base's of the same label, where git's diff does not."""
        path = self._path_of(label)
        if path is None:
            return ""
        real = self._real(path)
        if name := self._from_top(real):
            return name
        # What this machine lacks is in the image, and so is the same on both sides.
        return self._digest(real) if os.path.exists(real) else real

    def _path_of(self, label: str) -> str | None:
        if label.startswith(_BUILT_IN):
            return None
        repository, _, rest = label.partition("//")
        folder = f"{self.output_base}/external/{repository}" if repository else self.root
        return os.path.normpath(f"{folder}/{rest.replace(':', '/', 1)}")

    def _real(self, path: str) -> str:
        if os.path.islink(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)

    def _from_top(self, path: str) -> str:
        if path.startswith(f"{self.output_base}/") or not path.startswith(f"{self.top}/"):
            return ""
        return path.removeprefix(f"{self.top}/")

    def _digest(self, path: str) -> str:
        total = hashlib.sha256()
        files = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [Path(path)]
        for file in filter(Path.is_file, files):
            total.update(os.fsencode(f"{file.relative_to(path)} {os.access(file, os.X_OK)} "))
            if file.stat().st_size > _LARGEST_GENERATED:
                total.update(sha256(file).encode())
            else:
                data = file.read_bytes().replace(os.fsencode(self.output_base), b"")
                total.update(data.replace(os.fsencode(self.root), b""))
        return total.hexdigest()[:20]


def _links_below(path: str) -> Iterator[str]:
    if os.path.isdir(path):
        for folder, folders, files in os.walk(path):
            yield from filter(os.path.islink, (os.path.join(folder, name) for name in (*folders, *files)))
