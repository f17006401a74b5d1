"""Reading Bazel's disk cache and its repository cache as whole entries. No link is followed."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tfci.bazel.protos import message_type

_HASH = re.compile(r"[0-9a-f]{40,128}")
_UNFINISHED = re.compile(r"(tmp-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # Bazel renames these.
# The fields of remote_execution.proto that name a blob.
_MESSAGES = {
    "Digest": [("hash", 1, "string", False), ("size", 2, "int64", False)],
    "File": [("digest", 2, "Digest", False)],  # Both an OutputFile and a FileNode.
    "OutputDirectory": [("tree", 3, "Digest", False)],
    "ActionResult": [
        ("files", 2, "File", True),
        ("folders", 3, "OutputDirectory", True),
        ("stdout", 6, "Digest", False),
        ("stderr", 8, "Digest", False),
    ],
    "Directory": [("files", 1, "File", True)],
    "Tree": [("root", 1, "Directory", False), ("children", 2, "Directory", True)],
}
_ACTION_RESULT, _TREE = message_type(_MESSAGES, "ActionResult"), message_type(_MESSAGES, "Tree")


class File(NamedTuple):
    """A file as it was when the cache was read."""

    path: str
    size: int
    modified: float  # Bazel renews this on a hit.


class Entry(NamedTuple):
    """A file by which something is looked up, and the files without which it is worse than none."""

    head: File
    parts: tuple[File, ...] = ()  # Other entries may have them too.


@dataclass
class Contents:
    """The whole entries of some caches, and all of their files."""

    entries: list[Entry] = field(default_factory=list)
    damaged: list[File] = field(default_factory=list)  # The heads of entries that are not whole.
    parts: list[File] = field(default_factory=list)  # Also those that no entry has.

    def files(self) -> list[File]:
        """Return every file, the heads first."""
        return [*self.damaged, *(entry.head for entry in self.entries), *self.parts]

    def add_disk_caches(self, folder: str | Path) -> None:
        """Read the disk caches in and below a folder. A hash function but SHA-256 has its own subfolder."""
        inner = {one.name: one.path for one in _subfolders(folder)}
        blobs = {os.path.basename(one.path): one for one in _hashed_files(inner.pop("cas", ""))}
        self.parts += blobs.values()
        self.parts += files_in(inner.pop("tmp", ""), _UNFINISHED)
        for head in _hashed_files(inner.pop("ac", "")):
            try:
                self.entries.append(Entry(head, tuple(dict.fromkeys(_blobs_of(head, blobs)))))
            except (DecodeError, _Incomplete):
                self.damaged.append(head)
            except FileNotFoundError:
                continue  # Bazel's own clean-up has taken it.
        for path in inner.values():
            self.add_disk_caches(path)

    def add_downloads(self, folder: Path) -> None:
        """Read the `content_addressable` folder of a repository cache."""
        for download in (one for kind in _subfolders(folder) for one in _subfolders(kind.path)):
            if _HASH.fullmatch(download.name):
                ids = tuple(files_in(download.path, re.compile(r"id-[0-9a-f]+")))
                self.parts += [*ids, *files_in(download.path, _UNFINISHED)]
                self.entries += (Entry(head, ids) for head in files_in(download.path, re.compile("file")))


class _Incomplete(Exception):
    """An entry is empty, or one of its blobs is missing or cut short."""


def _blobs_of(head: File, blobs: dict[str, File]) -> Iterator[File]:
    def blob_of(digest: Any) -> Iterator[File]:
        blob = blobs.get(digest.hash)
        if (blob.size if blob else 0) != digest.size:  # Bazel does not look for an empty one.
            raise _Incomplete
        if blob:
            yield blob

    if not head.size:
        raise _Incomplete
    result = _ACTION_RESULT.FromString(_read(head))
    for digest in (result.stdout, result.stderr, *(file.digest for file in result.files)):
        yield from blob_of(digest)
    for listing in (blob for folder in result.folders for blob in blob_of(folder.tree)):
        yield listing
        tree = _TREE.FromString(_read(listing))
        for file in (file for folder in (tree.root, *tree.children) for file in folder.files):
            yield from blob_of(file.digest)


def _read(file: File) -> bytes:
    with open(file.path, "rb", buffering=0) as opened:
        return opened.read()


def _hashed_files(folder: str) -> Iterator[File]:
    for shard in _subfolders(folder):
        yield from files_in(shard.path, _HASH)


def files_in(folder: str | Path, names: re.Pattern[str]) -> Iterator[File]:
    """Yield a folder's regular files whose names match."""
    for one in _listing(folder):
        if names.fullmatch(one.name) and one.is_file(follow_symlinks=False):
            try:
                status = one.stat()
            except FileNotFoundError:
                continue
            yield File(one.path, status.st_size, status.st_mtime)


def _subfolders(folder: str | Path) -> list[os.DirEntry[str]]:
    return [one for one in _listing(folder) if one.is_dir(follow_symlinks=False)]


def _listing(folder: str | Path) -> list[os.DirEntry[str]]:
    if os.path.islink(folder) or not os.path.isdir(folder):
        return []
    with os.scandir(folder) as listing:
        return list(listing)
