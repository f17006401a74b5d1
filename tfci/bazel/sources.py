"""Where a target graph's source files really are, and what external repositories may have read of them."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from tfci.bazel.queries import is_build_file
from tfci.util.files import digest, sha256

# Its files come with Bazel, whose version is checked apart.
_BUILT_IN = "bazel_tools//"
# A repository rule may write its own paths into a file up to this size.
_LARGEST_GENERATED = 1 << 20

# A canonical name is `MODULE+VERSION` for a module, and `MODULE+VERSION+EXTENSION+NAME` for what one of its
# extensions makes. Bazel 7 has `~` for `+`. A few modules have no version part.
_SEPARATOR = re.compile("[~+]")
# Their extensions look at the machine, or read only files that a MODULE.bazel names.
_KNOWN_MODULES = (
    "apple_support",
    "bazel_features",
    "bazel_tools",
    "platforms",
    "rules_cc",
    "rules_java",
    "rules_shell",
)
_KNOWN_EXTENSIONS = (
    ("rules_python", "config"),
    ("rules_python", "internal_deps"),
    ("rules_python", "python"),
)
_WORKSPACE_FILES = ("WORKSPACE", "WORKSPACE.bazel", "WORKSPACE.bzlmod")
_LOADS_OTHER_RULES = re.compile(rb"""\bload\b(?!\(\s*["']@bazel_tools//tools/build_defs/repo:)""")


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


@dataclass(frozen=True)
class Repositories:
    """What Bazel has fetched for a workspace. `top` is the top of its git repository."""

    top: Path
    root: Path
    output_base: Path

    @cached_property
    def folders(self) -> dict[str, Path]:
        """Where each really is, by its canonical name."""
        entries = (self.output_base / "external").iterdir()
        return {path.name: Path(os.path.realpath(path)) for path in entries if not path.name.startswith("@")}

    @cached_property
    def records(self) -> dict[str, str]:
        """Bazel's record of what each was made from. An overridden repository has none."""
        return {
            # Bazel keeps a reproducible repository in a cache, and its record beside it.
            name: os.fsdecode(_read(self._marker(name)) or _read(Path(f"{folder}.recorded_inputs")))
            for name, folder in self.folders.items()
        }

    def stamps(self) -> dict[str, str]:
        """Return for each a hash that changes whenever it is fetched again."""
        stamps = {}
        for name, folder in self.folders.items():
            marker = self._marker(name)
            fetched = marker.stat().st_mtime_ns if marker.exists() else 0
            stamps[name] = digest(os.fsencode(f"{folder} {fetched} {self.records[name]}"))
        return stamps

    def unknown(self) -> list[str]:
        """Return those that may depend on any file of the checkout.

        Bazel records neither what a module extension reads, nor what a rule reads through another program.
        """
        return sorted(name for name in self.folders if not self._is_known(name))

    def linked_build_files(self) -> Iterator[str]:
        """Yield the real path of each of their build files that is a link."""
        for folder in self.folders.values():
            for parent, _, names in os.walk(folder):
                paths = (os.path.join(parent, name) for name in names if is_build_file(name))
                yield from map(os.path.realpath, filter(os.path.islink, paths))

    def _is_known(self, name: str) -> bool:
        module, *rest = _SEPARATOR.split(name)
        if not rest:
            return not self._workspace_has_own_rules
        if len(rest) == 1:
            # Bazel's own rules fetch a module, but their record may be in a folder that only a container has.
            return bool(self.records[name]) or self.folders[name].exists()
        if module not in _KNOWN_MODULES and (module, rest[-2]) not in _KNOWN_EXTENSIONS:
            return False
        # The checkout's own copy of a module may do anything.
        owner = self.folders.get(name[: -len(rest[-2]) - len(rest[-1]) - 2])
        return owner is not None and not self._is_in_checkout(owner)

    @cached_property
    def _workspace_has_own_rules(self) -> bool:
        texts = (re.sub(rb"(?m)^\s*#.*", b"", _read(self.root / name)) for name in _WORKSPACE_FILES)
        return any(map(_LOADS_OTHER_RULES.search, texts))

    def _is_in_checkout(self, folder: Path) -> bool:
        return folder.is_relative_to(self.top) and not folder.is_relative_to(self.output_base)

    def _marker(self, name: str) -> Path:
        return self.output_base / "external" / f"@{name}.marker"


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
