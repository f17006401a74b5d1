"""Reading Bazel's compact execution log: the command, the inputs and the outputs of each action."""

import contextlib
import io
import itertools
import math
import posixpath
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard
from google.protobuf.message import DecodeError

from tfci.bazel.names import as_written
from tfci.bazel.protos import message_type
from tfci.util.files import digest

MOST_SPAWNS = 300_000
_LARGEST_ENTRY = 256 << 20
_DIGEST_DIGITS = 12
# From spawn.proto, as it has been since Bazel 7.4.
_MESSAGES = {
    "Digest": [("hash", 1, "string", False)],
    "Pair": [("name", 1, "string", False), ("value", 2, "string", False)],
    "Platform": [("properties", 1, "Pair", True)],
    "Duration": [("seconds", 1, "int64", False), ("nanos", 2, "int32", False)],
    "Metrics": [("total", 1, "Duration", False), ("execution", 8, "Duration", False)],
    "File": [("path", 1, "string", False), ("digest", 2, "Digest", False)],
    "Directory": [("path", 1, "string", False), ("files", 2, "File", True)],
    "InputSet": [("sets", 4, "uint32", True), ("inputs", 5, "uint32", True)],
    "SymlinkEntry": [("name", 1, "string", False), ("target", 2, "uint32", False)],
    "SymlinkSet": [("entries", 1, "SymlinkEntry", True), ("sets", 2, "uint32", True)],
    "Runfiles": [
        ("path", 1, "string", False),
        ("inputs", 2, "uint32", False),
        ("symlinks", 3, "uint32", False),
        ("root_symlinks", 4, "uint32", False),
        ("empty_files", 5, "string", True),
        ("repo_mapping", 6, "File", False),
    ],
    "Output": [("missing", 4, "string", False), ("id", 5, "uint32", False)],
    "Spawn": [
        ("args", 1, "string", True),
        ("variables", 2, "Pair", True),
        ("platform", 3, "Platform", False),
        ("inputs", 4, "uint32", False),
        ("tools", 5, "uint32", False),
        ("outputs", 6, "Output", True),
        ("label", 7, "string", False),
        ("mnemonic", 8, "string", False),
        ("exit_code", 9, "int32", False),
        ("status", 10, "string", False),
        ("cache_hit", 12, "bool", False),
        ("cacheable", 14, "bool", False),
        ("remote_cacheable", 15, "bool", False),
        ("digest", 16, "Digest", False),
        ("metrics", 18, "Metrics", False),
    ],
    "Entry": [
        ("id", 1, "uint32", False),
        ("file", 3, "File", False),
        ("directory", 4, "Directory", False),
        ("symlink", 5, "Pair", False),
        ("input_set", 6, "InputSet", False),
        ("spawn", 7, "Spawn", False),
        ("symlink_action", 8, "Pair", False),
        ("symlink_set", 9, "SymlinkSet", False),
        ("runfiles", 10, "Runfiles", False),
    ],
}
_ENTRY = message_type(_MESSAGES, "Entry")


class File(NamedTuple):
    """An input or an output. A generated folder counts as one."""

    path: str
    digest: str


class Action(NamedTuple):
    """An action that was executed, or that a disk or remote cache served."""

    label: str
    mnemonic: str
    outputs: Sequence[str]  # The first stands for the action in every build. A test has only its folder.
    command: Sequence[int]  # Numbers of the log's words.
    variables: Sequence[int]  # Numbers of the log's variables, each NAME=VALUE.
    properties: Sequence[int]  # Those of its execution platform, as words of the same form.
    inputs: int  # The number of a set, or 0.
    tools: int
    digest: str  # Of its key in the cache. It is empty if no cache was asked.
    executed_spawns: int  # A test may have several: its attempts, and one that writes its XML.
    seconds: float  # Of those.
    failed: bool
    is_cacheable: bool
    is_remote_cacheable: bool

    @property
    def key(self) -> str:
        return self.outputs[0]

    @property
    def is_test(self) -> bool:
        return self.mnemonic == "TestRunner"


@dataclass
class ExecutionLog:
    """The actions of one call of Bazel. Files and sets share one range of numbers."""

    actions: list[Action] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    files: dict[int, File] = field(default_factory=dict)
    sets: dict[int, Sequence[int]] = field(default_factory=dict)  # Each holds files and other sets.
    links: dict[str, str] = field(default_factory=dict)  # Where each link that Bazel made leads.


def is_generated(path: str) -> bool:
    return path.startswith("bazel-out/")


def read(path: Path, *, most_seconds: float = math.inf) -> ExecutionLog:
    """Read a log as far as it is whole, and as far as the limits allow."""
    reader, deadline = _Reader(), time.monotonic() + most_seconds
    with path.open("rb") as file, contextlib.suppress(zstandard.ZstdError, DecodeError):
        unpacked: Any = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        for data in _delimited(io.BufferedReader(unpacked)):
            reader.add(_ENTRY.FromString(data))
            if len(reader.spawns) >= MOST_SPAWNS or time.monotonic() > deadline:
                break
    return reader.finish()


def _delimited(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the messages of a stream in which each follows its length, as a varint."""
    size = shift = 0
    while shift < 32 and (byte := stream.read(1)):
        size |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            if size > _LARGEST_ENTRY or len(data := stream.read(size)) < size:
                return
            yield data
            size = shift = 0


class _Reader:
    def __init__(self) -> None:
        self._log = ExecutionLog()
        # Most actions have nearly the same words, so each is kept once.
        self._words: dict[str, int] = defaultdict(itertools.count().__next__)
        self._variables: dict[str, int] = defaultdict(itertools.count().__next__)
        self._spare_numbers = itertools.count(-1, -1)
        # Each with its outputs: a file's number, or the path of one that it did not make.
        self.spawns: list[tuple[Action, list[tuple[int, str]]]] = []

    def add(self, entry: Any) -> None:
        log = self._log
        if entry.HasField("file"):
            log.files[entry.id] = _file(entry.file.path, entry.file)
        elif entry.HasField("input_set"):
            log.sets[entry.id] = array("i", [*entry.input_set.inputs, *entry.input_set.sets])
        elif entry.HasField("spawn"):
            self._spawn(entry.spawn)
        elif entry.HasField("directory"):
            self._directory(entry.id, entry.directory)
        elif entry.HasField("runfiles"):
            tree = entry.runfiles
            rest = _joined(tree.path, [tree.repo_mapping.digest.hash, *tree.empty_files])
            log.sets[entry.id] = [tree.inputs, tree.symlinks, tree.root_symlinks, self._number(rest)]
        elif entry.HasField("symlink_set"):
            links = entry.symlink_set.entries
            names = [self._number(File(as_written(link.name), "")) for link in links]
            log.sets[entry.id] = [*names, *(link.target for link in links), *entry.symlink_set.sets]
        elif entry.HasField("symlink"):
            log.files[entry.id] = _joined(entry.symlink.name, [entry.symlink.value])
        elif entry.HasField("symlink_action"):
            log.links[as_written(entry.symlink_action.value)] = as_written(entry.symlink_action.name)

    def _number(self, file: File) -> int:
        number = next(self._spare_numbers)
        self._log.files[number] = file
        return number

    def _directory(self, number: int, folder: Any) -> None:
        if is_generated(folder.path):
            contents = (f"{file.path} {file.digest.hash}" for file in folder.files)
            self._log.files[number] = _joined(folder.path, contents)
        else:
            files = (_file(f"{folder.path}/{file.path}", file) for file in folder.files)
            self._log.sets[number] = [self._number(file) for file in files]

    def _spawn(self, spawn: Any) -> None:
        times = (spawn.metrics.total, spawn.metrics.execution)
        action = Action(
            as_written(spawn.label),
            spawn.mnemonic,
            (),
            array("I", map(self._words.__getitem__, spawn.args)),
            array("I", [self._variables[f"{one.name}={one.value}"] for one in spawn.variables]),
            [self._words[f"{one.name}={one.value}"] for one in spawn.platform.properties],
            spawn.inputs,
            spawn.tools,
            spawn.digest.hash[:_DIGEST_DIGITS],
            0 if spawn.cache_hit else 1,
            0 if spawn.cache_hit else round(max(one.seconds + one.nanos / 1e9 for one in times), 4),
            bool(spawn.exit_code or spawn.status),
            spawn.cacheable,
            spawn.remote_cacheable,
        )
        outputs = [(output.id, as_written(output.missing)) for output in spawn.outputs]
        self.spawns.append((action, outputs))

    def finish(self) -> ExecutionLog:
        """Join the spawns of each action. Only now are all the entries known that they refer to."""
        log = self._log
        by_key: dict[str, Action] = {}
        for action, outputs in self.spawns:
            paths = (log.files[number].path if number in log.files else path for number, path in outputs)
            named = list(filter(None, paths))
            if action.is_test and named:
                named = [min(map(posixpath.dirname, named), key=len)]
            action = action._replace(outputs=named or [f"{action.label} {action.mnemonic}"])
            if first := by_key.get(action.key):
                action = first._replace(
                    executed_spawns=first.executed_spawns + action.executed_spawns,
                    seconds=first.seconds + action.seconds,
                    failed=first.failed or action.failed,
                )
            by_key[action.key] = action
        log.actions = list(by_key.values())
        log.words = list(map(as_written, self._words))
        log.variables = list(map(as_written, self._variables))
        return log


def _file(path: str, file: Any) -> File:
    return File(as_written(path), file.digest.hash[:_DIGEST_DIGITS])


def _joined(path: str, contents: Iterable[str]) -> File:
    return File(as_written(path), digest("\0".join(sorted(contents)).encode())[:_DIGEST_DIGITS])
