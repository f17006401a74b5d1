"""Giving each target a shard: so that the tests take equally long, and then so that little is built twice.

Every shard must come to the same answer, so nothing here depends on the order of its input, and all sums are
of whole milliseconds. Sets of chunks, and of units of the build, are the bits of an integer.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfci.bazel.names import label_key
from tfci.bazel.target_graph import TargetGraph

# No history has the times of a build, so a rule and a compiled file each count as this.
UNIT_MILLISECONDS = 2000
_COMPILED = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".cu",
    ".m",
    ".mm",
    ".java",
    ".kt",
    ".scala",
    ".go",
    ".rs",
    ".swift",
)
_SLACK_PERCENT = 5  # By which the slowest shard's tests may pass the mean, to build less.
_FEWEST_CHUNKS, _CHUNKS_PER_SHARD = 512, 8
_MOST_UNITS = 2048  # Of a larger build, an even sample stands for the rest.


class _Chunk(NamedTuple):
    """Targets that are placed together."""

    labels: Sequence[str]
    milliseconds: int  # Of its tests.
    build: int  # The units that it needs.


@dataclass
class _Load:
    """The work of one shard."""

    milliseconds: int = 0
    build: int = 0

    def add(self, chunk: _Chunk) -> None:
        self.milliseconds += chunk.milliseconds
        self.build |= chunk.build

    def new_units(self, chunk: _Chunk) -> int:
        return (chunk.build & ~self.build).bit_count()

    def new_less_shared_units(self, chunk: _Chunk) -> int:
        return chunk.build.bit_count() - 2 * (chunk.build & self.build).bit_count()

    def cold_milliseconds(self, unit: int) -> int:
        return self.milliseconds + unit * self.build.bit_count()


class BuildGraph:
    """What some targets need to be built. `files` are the graph's nodes that are no rule or output."""

    def __init__(self, graph: TargetGraph, files: Iterable[int]) -> None:
        self._labels, self._dependents = graph.labels, graph.dependents
        self._order = graph.dependents_first()
        self._free = {node for node in files if not graph.labels[node].endswith(_COMPILED)}

    def users(self, groups: Sequence[Sequence[str]]) -> list[int]:
        """Return for each node the set of those groups of targets that need it."""
        own = {label_key(label): 1 << at for at, group in enumerate(groups) for label in group}
        users = [own.get(label, 0) for label in self._labels]
        for node in self._order:
            found = users[node]
            for dependent in self._dependents[node]:
                found |= users[dependent]
            users[node] = found
        return users

    def first_users(self, groups: Sequence[Sequence[str]], labels: Iterable[str]) -> dict[str, int]:
        """Return for each of some targets the position of the first group that needs it, if any does."""
        by_key: dict[str, int] = {}
        for key, users in zip(self._labels, self.users(groups), strict=True):
            by_key[key] = by_key.get(key, 0) | users
        needed = ((label, by_key.get(label_key(label), 0)) for label in labels)
        return {label: (users & -users).bit_length() - 1 for label, users in needed if users}

    def units(self, groups: Sequence[Sequence[str]]) -> tuple[list[int], int]:
        """Return the set of units that each group needs, and the milliseconds of one unit."""
        counts = Counter(users for node, users in enumerate(self.users(groups)) if node not in self._free)
        nodes = [users for users in sorted(counts) if users for _ in range(counts[users])]
        stride = max(1, -(-len(nodes) // _MOST_UNITS))
        # A row for each unit becomes a row for each group.
        rows = [f"{users:0{len(groups)}b}" for users in (0, *nodes[::stride])]
        columns = [int("".join(column), 2) for column in zip(*rows, strict=True)]
        return columns[::-1][: len(groups)], stride * UNIT_MILLISECONDS


def assign(tests: Mapping[str, int], others: Iterable[str], graph: BuildGraph, count: int) -> dict[str, int]:
    """Return the shard, counted from 0, of each test and other target. Each test has its milliseconds."""
    most_chunks = max(_FEWEST_CHUNKS, _CHUNKS_PER_SHARD * count)
    test_groups = _grouped(tests, most_chunks)
    others = sorted(others)
    built_anyway = graph.first_users(test_groups, others) if others else {}
    other_groups = _grouped({label: 1 for label in others if label not in built_anyway}, most_chunks)
    groups = [*test_groups, *other_groups]
    builds, unit = graph.units(groups)
    chunks = [
        _Chunk(group, sum(tests.get(label, 0) for label in group), build)
        for group, build in zip(groups, builds, strict=True)
    ]
    test_chunks, other_chunks = chunks[: len(test_groups)], chunks[len(test_groups) :]

    shards = _best_split(test_chunks, count, unit)
    shards += _place_builds(other_chunks, _loads(test_chunks, shards, count), unit)
    assigned = {label: shard for chunk, shard in zip(chunks, shards, strict=True) for label in chunk.labels}
    return assigned | {label: shards[user] for label, user in built_anyway.items()}


def _grouped(weights: Mapping[str, int], most: int) -> list[list[str]]:
    """Join light targets with their neighbours, which are mostly of one package. A heavy one stays alone."""
    labels = sorted(weights)
    if len(labels) <= most:
        return [[label] for label in labels]
    limit = sum(weights.values()) // most
    groups: list[list[str]] = []
    group: list[str] = []
    total = 0
    for label in labels:
        if weights[label] >= limit:
            groups.append([label])
            continue
        group.append(label)
        total += weights[label]
        if total >= limit:
            groups.append(group)
            group, total = [], 0
    return [*groups, group] if group else groups


def _best_split(chunks: Sequence[_Chunk], count: int, unit: int) -> list[int]:
    """Return the split whose slowest shard is quickest with no cache, of those that balance the tests."""

    def slowest_warm(shards: Sequence[int]) -> int:
        return max(load.milliseconds for load in _loads(chunks, shards, count))

    def cold_times(shards: Sequence[int]) -> list[int]:
        return sorted((load.cold_milliseconds(unit) for load in _loads(chunks, shards, count)), reverse=True)

    by_time = _longest_first(chunks, count)
    mean = sum(chunk.milliseconds for chunk in chunks) // count
    capacity = max(slowest_warm(by_time), mean * (100 + _SLACK_PERCENT) // 100)
    in_turn = [at % count for at in range(len(chunks))]
    grown = (
        _grow(chunks, count, capacity, score) for score in (_Load.new_units, _Load.new_less_shared_units)
    )
    splits = [by_time, *(_within(chunks, wanted, count, capacity) for wanted in (in_turn, *grown))]
    return min((shards for shards in splits if slowest_warm(shards) <= capacity), key=cold_times)


def _loads(chunks: Sequence[_Chunk], shards: Sequence[int], count: int) -> list[_Load]:
    loads = [_Load() for _ in range(count)]
    for chunk, shard in zip(chunks, shards, strict=True):
        loads[shard].add(chunk)
    return loads


def _by_time(chunks: Sequence[_Chunk]) -> list[int]:
    """Return the positions of some chunks, the longest first."""
    return sorted(range(len(chunks)), key=lambda at: -chunks[at].milliseconds)


def _longest_first(chunks: Sequence[_Chunk], count: int) -> list[int]:
    """Give each chunk, the longest first, to the shard that has least so far."""
    loads, shards = [0] * count, [0] * len(chunks)
    for at in _by_time(chunks):
        shards[at] = loads.index(min(loads))
        loads[shards[at]] += chunks[at].milliseconds
    return shards


def _grow(
    chunks: Sequence[_Chunk], count: int, capacity: int, score: Callable[[_Load, _Chunk], int]
) -> list[int]:
    """Fill one shard after another: with the longest chunk left, and then with those of the lowest score."""
    shards, waiting = [count - 1] * len(chunks), _by_time(chunks)
    for shard in range(count - 1):
        load, left = _Load(), sum(chunks[at].milliseconds for at in waiting)
        fitting = waiting[:1]
        while fitting and load.milliseconds * (count - shard) < left:
            best = min(fitting, key=lambda at: score(load, chunks[at]))
            waiting.remove(best)
            shards[best] = shard
            load.add(chunks[best])
            fitting = [at for at in waiting if load.milliseconds + chunks[at].milliseconds <= capacity]
    return shards


def _within(chunks: Sequence[_Chunk], wanted: Sequence[int], count: int, capacity: int) -> list[int]:
    """Move what overfills a shard to one with room that has most of its build, or else to the lightest."""
    loads, shards, moved = [_Load() for _ in range(count)], list(wanted), []
    for at in _by_time(chunks):
        if loads[wanted[at]].milliseconds + chunks[at].milliseconds <= capacity:
            loads[wanted[at]].add(chunks[at])
        else:
            moved.append(at)
    for at in moved:
        chunk = chunks[at]
        ranks = [
            (max(capacity, load.milliseconds + chunk.milliseconds), load.new_units(chunk)) for load in loads
        ]
        shards[at] = ranks.index(min(ranks))
        loads[shards[at]].add(chunk)
    return shards


def _place_builds(chunks: Sequence[_Chunk], loads: Sequence[_Load], unit: int) -> list[int]:
    """Put what no test needs where it delays the slowest shard least, and then where it adds least."""
    shards = [0] * len(chunks)
    for at in sorted(range(len(chunks)), key=lambda at: -chunks[at].build.bit_count()):
        times = [load.cold_milliseconds(unit) for load in loads]
        added = [unit * load.new_units(chunks[at]) for load in loads]
        slowest = max(times)
        ranks = [(max(slowest, time + more), more, time) for time, more in zip(times, added, strict=True)]
        shards[at] = ranks.index(min(ranks))
        loads[shards[at]].add(chunks[at])
    return shards
