"""The external repositories in an output base, and what they may have read of the checkout."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfci.bazel.queries import is_build_file
from tfci.util.files import digest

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
