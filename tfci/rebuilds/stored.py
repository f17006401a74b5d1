"""The file that tfci keeps of a call of Bazel, in the history and in `cache.dir`. It holds no secret.

It is JSON lines in zstd. The first lines are short, so that a search through many files reads only those.
"""

import bisect
import contextlib
import hashlib
import io
import itertools
import json
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

import zstandard
from pydantic import TypeAdapter

from tfci.bazel.execution_log import Action, ExecutionLog, File
from tfci.errors import UsageError
from tfci.rebuilds.hiding import without_seals
from tfci.record import Tree
from tfci.runs.store import HistoryStore
from tfci.util import documents
from tfci.workspace.cache_folder import ACTION_LOG, CacheFolder

FORMAT = 1
MOST_LOGS = 500
IMAGE_SETTING = "docker.image"
_ITEMS_A_LINE = 500
_LONGEST_LINE = 256 << 20
_CONFIGURATION = re.compile(r"^bazel-out/([^/]+)/")
_DIVISION = re.compile(r"/(shard_\d+_of_\d+_?)?(run_\d+_of_\d+)?$")


class Flag(NamedTuple):
    """One of Bazel's flags that can change an action."""

    name: str  # Without dashes.
    value: str
    text: str  # As it was written.

    def reaches(self, is_test: bool) -> bool:
        """Return whether it can change a test, or else another action."""
        return is_test or not self.name.startswith(("test_", "run_under", "runs_per_test"))


@dataclass
class Header:
    """What held for all the actions of a call. The field names are stored keys."""

    project: str
    root: str  # The checkout's path.
    tree: str  # Its ID.
    bazel_version: str
    image: str  # Its identity.
    image_name: str
    tools: str  # What stands for the host's tools in `cache.dir`.
    output_base: str  # A hash of its path.
    caches: list[str]
    uploads: bool  # Results go to the remote cache.
    flags: list[Flag]
    inherited: dict[str, str]  # As in Plan.
    is_cold: bool  # Bazel remembered nothing, so the log has every action of the targets.
    first_seen: int  # The number of actions that the output base had never had.
    actions: int = 0
    executed_spawns: int = 0
    is_whole: bool = True  # It has every spawn that Bazel counted.
    secret_key: str = ""  # Only two logs with the same one can tell whether a secret has changed.

    @property
    def flag_values(self) -> list[tuple[str, str]]:
        """The flags in a form that is the same on any machine."""
        return [(flag.name, without_seals(flag.value).replace(self.root, "")) for flag in self.flags]


@dataclass
class Sources:
    """Where a call's code, flags and tools came from. The field names are stored keys."""

    tree: Tree
    origins: dict[str, str]  # By a flag's text, by `$` and a variable's name, or by IMAGE_SETTING.
    tools: dict[str, str]  # What stands for each file's content, by name.
    build_files: dict[str, str]  # The same for those of the commit, which a shallow clone may lack later.


_HEADER, _SOURCES = TypeAdapter(Header), TypeAdapter(Sources)


def configuration_of(path: str) -> str:
    """Return the name of an output's configuration, such as k8-opt."""
    found = _CONFIGURATION.match(path)
    return found[1] if found else ""


def in_any_configuration(path: str) -> str:
    return _CONFIGURATION.sub("*/", path)


def in_any_division(key: str) -> str:
    """Return what all the shards and runs of a test share."""
    return _DIVISION.sub("", key) + "/*"


class Damaged(UsageError):
    """A stored log cannot be read."""


class StoredLog:
    """A stored file, whose parts are read when they are asked for. Each may raise Damaged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _, ended, self.run = path.stem.split("-")
        self.ended_ns = int(ended)

    @cached_property
    def header(self) -> Header:
        with self._lines() as lines:
            document = documents.parse(next(lines), self.path, FORMAT, error=Damaged)["header"]
            return _HEADER.validate_python(document)

    @cached_property
    def sources(self) -> Sources:
        with self._lines(2) as lines:
            return _SOURCES.validate_python(json.loads(next(lines)))

    def has_output(self, path: str) -> bool:
        """Return whether an action made a file. For a first output, the path may be `in_any_...`."""
        wanted = _hash(path)
        at = bisect.bisect_left(self._index, wanted)
        return at < len(self._index) and self._index[at] == wanted

    @cached_property
    def _index(self) -> Sequence[int]:
        with self._lines(1) as lines:
            return array("Q", json.loads(next(lines)))

    def read(self) -> ExecutionLog:
        """Read it all. Two logs have nearly the same texts, so those are interned."""
        log = ExecutionLog()
        with self._lines(3) as lines:
            for kind, items in map(json.loads, lines):
                if kind == "words":
                    log.words += map(intern, items)
                elif kind == "variables":
                    log.variables += map(intern, items)
                elif kind == "links":
                    log.links |= {intern(link): intern(target) for link, target in items}
                elif kind == "files":
                    log.files |= {n: File(intern(path), intern(digest)) for n, (path, digest) in items}
                elif kind == "sets":
                    log.sets |= {number: array("i", members) for number, members in items}
                else:
                    log.actions += (_checked(Action(*fields), log) for fields in items)
            if len(log.actions) != self.header.actions:
                raise ValueError("it is cut short")
        return log

    @contextlib.contextmanager
    def _lines(self, skipped: int = 0) -> Iterator[Iterator[bytes]]:
        try:
            with documents.refusing_damage(self.path, "", error=Damaged), self.path.open("rb") as file:
                unpacked: Any = zstandard.ZstdDecompressor().stream_reader(file)
                stream = io.BufferedReader(unpacked)
                yield itertools.islice(iter(lambda: stream.readline(_LONGEST_LINE), b""), skipped, None)
        except (OSError, StopIteration, zstandard.ZstdError):
            raise Damaged(f"{self.path} is damaged.") from None


def file_name(run: str, ended_ns: int) -> str:
    return f"actions-{ended_ns}-{run}.zst"


def packed(header: Header, sources: Sources, log: ExecutionLog) -> bytes:
    """Return the file's content for a log that has been masked."""
    outputs = {path for action in log.actions for path in action.outputs}
    outputs.update(in_any_configuration(action.key) for action in log.actions)
    outputs.update(in_any_division(action.key) for action in log.actions if action.is_test)
    lines = itertools.chain(
        [{"format": FORMAT, "header": vars(header)}, sorted(map(_hash, outputs))],
        [vars(sources) | {"tree": vars(sources.tree)}],
        _batches("words", log.words),
        _batches("variables", log.variables),
        _batches("links", log.links.items()),
        _batches("files", log.files.items()),
        _batches("sets", log.sets.items()),
        _batches("actions", log.actions),
    )
    encode = json.JSONEncoder(separators=(",", ":"), default=list).encode
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    chunks = [compressor.compress(f"{encode(line)}\n".encode()) for line in lines]
    return b"".join([*chunks, compressor.flush()])


def _batches(kind: str, items: Iterable[object]) -> Iterator[object]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, _ITEMS_A_LINE)):
        yield kind, batch


def _checked(action: Action, log: ExecutionLog) -> Action:
    """Return an action as it was read, in less memory. Raise if a field is not as tfci writes it."""
    last_word = max(max(action.command, default=-1), *action.properties, -1)
    if (
        not action.key
        or last_word >= len(log.words)
        or max(action.variables, default=-1) >= len(log.variables)
    ):
        raise ValueError("it refers to what is not there")
    return action._replace(
        label=intern(action.label),
        mnemonic=intern(action.mnemonic),
        outputs=tuple(map(intern, action.outputs)),
        command=array("I", action.command),
        variables=array("I", action.variables),
        properties=array("I", action.properties),
        inputs=int(action.inputs),
        tools=int(action.tools),
        seconds=float(action.seconds),
    )


def find(history: HistoryStore, cache: CacheFolder | None) -> list[StoredLog]:
    """Return the logs that this machine has, newest first."""
    paths = [*(cache.action_logs.glob("actions-*") if cache else ()), *history.runs.glob("*/actions-*")]
    by_name = {path.name: path for path in paths if ACTION_LOG.fullmatch(path.name) and path.is_file()}
    return sorted(map(StoredLog, by_name.values()), key=lambda log: -log.ended_ns)


def _hash(path: str) -> int:
    return int.from_bytes(hashlib.blake2b(path.encode(errors="replace"), digest_size=7).digest())
