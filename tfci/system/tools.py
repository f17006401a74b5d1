"""Hashing the programs and libraries that a build can find on this machine, wherever they are installed.

Only content counts. The hash leaves out times, and the names of the home, the checkout and an environment's
folder, since each runner has its own.
"""

import contextlib
import glob
import itertools
import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfci.system import machine
from tfci.system.files import changed_ns
from tfci.util.files import digest, sha256, write_atomically

_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_MODULE_PATHS = ("PYTHONPATH", "NODE_PATH")
_COMPILERS = ("CC", "CXX")
VARIABLES = ("PATH", *_LIBRARY_PATHS, *_MODULE_PATHS, *_COMPILERS, "PYTHONUSERBASE")

_STRICT_PATH = ("/bin", "/usr/bin", "/usr/local/bin")  # What Bazel gives actions in a strict environment.
_SYSTEM_LIBRARIES = ("/usr/lib64", "/usr/local/lib")
_SITES = ("lib*/python*/*-packages", "Lib/site-packages")
_USER_SITES = (
    ".local/lib/python*/site-packages",
    "Library/Python/*/lib/python/site-packages",
    "AppData/Roaming/Python/*/site-packages",
)
_DPKG_SITE = "/usr/lib/python3/dist-packages"
# What a prefix says of the packages that other installers have put there.
_MANIFESTS = ("lib/node_modules/*/package.json", "lib/node_modules/@*/*/package.json")
# The shims of pyenv, rbenv, asdf and mise stay the same while the programs behind them change.
_BEHIND_SHIMS = ("versions/*/bin", "installs/*/*/bin")
_CHOICE_VARIABLE = re.compile(r"[A-Z]+ENV_VERSION|(ASDF|MISE)_\w+_VERSION|RUSTUP_TOOLCHAIN")
_RUSTUP = (
    ".rustup/settings.toml",
    ".rustup/update-hashes/*",
    "rustup/settings.toml",
    "rustup/update-hashes/*",
)
_CHOICES_IN_CHECKOUT = (".*-version", ".tool-versions", "rust-toolchain*")
# These have the name or the time of an environment, and no build runs them.
_IRRELEVANT = re.compile(r"__pycache__|(de)?[Aa]ctivate(\.\w+)?")
# The lines of pip's list for the files that hold the path of an environment or of its sources.
_NAMES_ITS_PLACE = re.compile(r"^\.\./|^__editable__|^[^/]*\.pth,|\.pyc,|\.dist-info/")
_LARGEST_SCRIPT = 1 << 16
_MOST_FILES = 200_000
# Within one tick of the file system's clock, a file can change and keep its times.
_SETTLED_NS = 2 * 10**9
_LARGEST_MEMO = 50_000
Hashes = list[tuple[str, str]]  # Of some files, each after its name.


class _TooManyFiles(Exception):
    pass


def identity(variables: Iterable[tuple[str, str]], environ: Mapping[str, str], root: Path, memo: Path) -> str:
    """Return a hash of the tools that some values of `VARIABLES` lead to, for a build in the folder `root`.

    `memo` is a file of this machine's, which saves reading a tool again.
    """
    try:
        found = _hashes(variables, environ, root, memo)
    except _TooManyFiles:
        return os.urandom(8).hex()
    return digest(repr([machine.system_identity(environ), _choices(environ), found]).encode())


def by_name(
    variables: Iterable[tuple[str, str]], environ: Mapping[str, str], root: Path, memo: Path
) -> dict[str, str]:
    """Return a short hash of each part of `identity`, so that what has changed can be named."""
    contents = {"the system's packages": machine.system_identity(environ), **dict(_choices(environ))}
    with contextlib.suppress(_TooManyFiles):
        for name, content in itertools.chain(*_hashes(variables, environ, root, memo)):
            top = name.partition("/")[0] or "the compiler"
            contents[top] = digest(repr([contents.get(top), name, content]).encode())
    return {name: digest(content.encode(errors="replace"))[:6] for name, content in contents.items()}


def _choices(environ: Mapping[str, str]) -> Hashes:
    return sorted(item for item in environ.items() if _CHOICE_VARIABLE.fullmatch(item[0]))


def _hashes(
    variables: Iterable[tuple[str, str]], environ: Mapping[str, str], root: Path, memo: Path
) -> list[Hashes]:
    home = environ.get("HOME") or os.path.expanduser("~")
    reader = _Reader(Path(os.path.abspath(home)), root, memo)
    found = list(filter(None, reader.everything(list(variables))))
    reader.save_memo()
    return found


class _Reader:
    """One look at the machine."""

    def __init__(self, home: Path, root: Path, memo: Path) -> None:
        self._home, self._root, self._memo = home, root, memo
        self._known, self._used = _read_memo(memo), dict[str, str]()
        self._system = machine.SystemPackages()
        self._seen: set[str] = set()
        self._prefixes: dict[str, None] = {}
        self._started, self._count = time.time_ns(), 0

    def everything(self, variables: Sequence[tuple[str, str]]) -> Iterator[Hashes]:
        """Yield the hashes of each place, in the order in which programs search them."""

        def places(*names: str) -> list[Path]:
            values = (value for name, value in variables if name in names)
            # A relative one starts from an action's own folder, which has only what Bazel knows of.
            return [Path(one) for value in values for one in value.split(os.pathsep) if os.path.isabs(one)]

        for folder in (*places("PATH"), *map(Path, _STRICT_PATH)):
            yield self._programs(folder)
            if folder.name == "shims":
                yield self._matching(folder.parent, ["version"])
                yield from map(self._programs, _glob(folder.parent, _BEHIND_SHIMS))
            elif folder.parent.name in (".cargo", "cargo"):
                yield self._matching(folder.parent.parent, _RUSTUP)
        yield [("", self._file(str(compiler))) for compiler in places(*_COMPILERS)]
        yield from map(self._programs, (*places(*_LIBRARY_PATHS), *map(Path, _SYSTEM_LIBRARIES)))
        modules = (one for one in places(*_MODULE_PATHS) if not self._has_sources(one))
        own_sites = (site for base in places("PYTHONUSERBASE") for site in _glob(base, _SITES))
        for folder in filter(self._is_new, (*modules, *own_sites, *_glob(self._home, _USER_SITES))):
            yield self._packages(folder, trusts_records=False)
        for prefix in map(Path, list(self._prefixes)):
            yield self._matching(prefix, _MANIFESTS)
            yield [(path.name, "") for path in _glob(prefix, ["conda-meta/*.json"])]
            for site in filter(self._is_new, _glob(prefix, _SITES)):
                yield (
                    [] if os.path.realpath(site) == _DPKG_SITE else self._packages(site, trusts_records=True)
                )
        yield self._matching(self._home, [".tool-versions"])
        yield self._matching(self._root, _CHOICES_IN_CHECKOUT)

    def save_memo(self) -> None:
        if self._used.keys() <= self._known.keys():
            return
        others = self._known if len(self._known) < _LARGEST_MEMO else {}
        with contextlib.suppress(OSError):
            write_atomically(self._memo, json.dumps(others | self._used).encode())

    def _is_new(self, folder: Path) -> bool:
        real = os.path.realpath(folder)
        is_new = real not in self._seen
        self._seen.add(real)
        return is_new

    def _has_sources(self, folder: Path) -> bool:
        is_installed = any(part.endswith(("-packages", "node_modules")) for part in folder.parts)
        return self._root.is_relative_to(folder) or (folder.is_relative_to(self._root) and not is_installed)

    def _programs(self, folder: Path) -> Hashes:
        """Hash the files at a folder's top, and note the installations that they belong to."""
        if not self._is_new(folder):
            return []
        hashes, holds_sources = [], self._root.is_relative_to(folder)
        real_folder = os.path.realpath(folder)
        own_prefix = str(folder if machine.HOST_OS == "windows" else folder.parent)
        self._prefixes[own_prefix] = None
        for entry in _entries(str(folder)):
            if holds_sources and not os.access(entry.path, os.X_OK):
                continue
            path, prefix = os.path.join(real_folder, entry.name), own_prefix
            if entry.is_symlink():  # As pipx, npm and a venv make them.
                path = os.path.realpath(path)
                prefix = os.path.dirname(os.path.dirname(path))
                self._prefixes[prefix] = None
            if content := self._file(path, prefix):
                hashes.append((entry.name, content))
        return hashes

    def _packages(self, site: Path, *, trusts_records: bool) -> Hashes:
        """Hash a folder of modules. Where it is trusted, pip's list of hashes stands for a package."""
        hashes, covered = [], set[str]()
        for entry in _entries(str(site)):
            if entry.name.endswith(".dist-info"):
                covered.add(entry.name)
                content, *tops = self._record(os.path.join(entry.path, "RECORD")).split("/")
                hashes.append((entry.name, content))
                covered.update(tops if trusts_records else ())
        prefix, visited = str(site.parent.parent.parent), set[str]()
        pending = [(one.name, one) for one in _entries(str(site)) if one.name not in covered]
        for name, entry in pending:
            if content := self._file(entry.path, prefix):
                hashes.append((name, content))
                continue
            if entry.is_symlink():
                real = os.path.realpath(entry.path)
                if real in visited or self._has_sources(Path(real)):
                    continue
                visited.add(real)
            pending += ((f"{name}/{one.name}", one) for one in _entries(entry.path))
        return hashes

    def _matching(self, folder: Path, patterns: Iterable[str]) -> Hashes:
        return [(path.name, self._file(str(path), str(folder))) for path in _glob(folder, patterns)]

    def _file(self, path: str, prefix: str = "") -> str:
        """Return what stands for a file's content, or an empty string if it is no regular file."""

        def read(size: int) -> str:
            if size > _LARGEST_SCRIPT:
                return sha256(Path(path))[:16]
            text, above = Path(path).read_bytes(), os.path.dirname(prefix)
            # A script may name its installation, the home around that, or the checkout.
            folders = enumerate((prefix, above, os.path.dirname(above), str(self._root)))
            for number, folder in sorted(folders, key=lambda one: -len(one[1])):
                if len(folder) > 1:
                    text = text.replace(os.fsencode(folder), bytes([0, number]))
            return digest(text)

        return self._remembered(path, read)

    def _remembered(self, path: str, read: Callable[[int], str]) -> str:
        """Return what `read` makes of a file, given its size. It is called only if the file has changed."""
        self._count += 1
        if self._count > _MOST_FILES:
            raise _TooManyFiles
        try:
            info = os.stat(path)
        except OSError:
            return ""
        if not stat.S_ISREG(info.st_mode):
            return ""
        is_program = "x" if info.st_mode & 0o111 else "-"
        if self._system.has_installed(path, info):
            return f"{info.st_size} {int(info.st_mtime)} {is_program}"
        try:
            changed = changed_ns(Path(path))
            key = f"{info.st_dev} {info.st_ino} {info.st_size} {info.st_mtime_ns} {changed}"
            content = self._used.get(key) or self._known.get(key) or is_program + read(info.st_size)
        except OSError:
            return f"unread {info.st_size} {info.st_mtime_ns}"
        if changed < self._started - _SETTLED_NS:
            self._used[key] = content
        return content

    def _record(self, path: str) -> str:
        """Return the hash of pip's list of a package's files, and then their top folders, between slashes."""

        def read(_: int) -> str:
            lines = Path(path).read_text(encoding="utf-8", errors="replace").splitlines()
            own = sorted(line for line in lines if not _NAMES_ITS_PLACE.search(line))
            tops = {re.split("[/,]", line)[0] for line in own}
            return "/".join([digest(repr(own).encode()), *sorted(tops)])

        return self._remembered(path, read)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            found = [entry for entry in entries if not _IRRELEVANT.fullmatch(entry.name)]
    except OSError:
        return []
    return sorted(found, key=lambda entry: entry.name)


def _glob(folder: Path, patterns: Iterable[str]) -> list[Path]:
    names = (name for pattern in patterns for name in sorted(glob.glob(pattern, root_dir=folder)))
    return [folder / name for name in names]


def _read_memo(file: Path) -> dict[str, str]:
    try:
        return {key: value for key, value in json.loads(file.read_bytes()).items() if isinstance(value, str)}
    except (OSError, ValueError, AttributeError):
        return {}
