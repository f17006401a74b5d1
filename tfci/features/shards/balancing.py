"""Giving each target a shard: so that the tests take equally long, and then so that little is built twice.

Every shard must come to the same answer, so nothing here depends on the order of its input, and all sums are
of whole milliseconds. A set of the build's units is the bits of an integer.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfci.features.shards.build_graph import BuildGraph

_SLACK_PERCENT = 7  # By which the slowest shard's tests may pass the lower bound, to build less.
_MOST_PASSED_OVER = 32
_STEADY_PERCENT = 20  # By which a split that changes little may be slower with no cache.
_FEWEST_CHUNKS, _CHUNKS_PER_SHARD = 512, 8


class _Chunk(NamedTuple):
    """Targets that are placed together."""

    labels: Sequence[str]
    milliseconds: int  # Of its tests.
    build: int  # The units that it needs.


class _Limits(NamedTuple):
    """The milliseconds that a shard may take, with a cache and with none, and those of a unit."""

    warm: int
    cold: int
    unit: int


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

    def cold_milliseconds(self, unit: int) -> int:
        return self.milliseconds + unit * self.build.bit_count()


def assign(tests: Mapping[str, int], others: Iterable[str], graph: BuildGraph, count: int) -> dict[str, int]:
    """Return the shard, counted from 0, of each test and other target. Each test has its milliseconds."""
    most_chunks = max(_FEWEST_CHUNKS, _CHUNKS_PER_SHARD * count)
    test_groups = _grouped({label: tests[label] for label in graph.in_order(tests)}, most_chunks)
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
    """Join light targets with their neighbours, in the order given. A heavy one stays alone."""
    labels = list(weights)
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
    """Return a split that balances the tests, and whose slowest shard is quick with no cache too.

    Rows are preferred, because the next commit then gives most tests the shard whose cache has them.
    """

    def slowest_warm(shards: Sequence[int]) -> int:
        return max(load.milliseconds for load in _loads(chunks, shards, count))

    def cold_times(shards: Sequence[int]) -> list[int]:
        return sorted((load.cold_milliseconds(unit) for load in _loads(chunks, shards, count)), reverse=True)

    by_time = _longest_first(chunks, count)
    times = [chunk.milliseconds for chunk in chunks]
    lower_bound = max(sum(times) // count, *times, 0)
    capacity = max(slowest_warm(by_time), lower_bound * (100 + _SLACK_PERCENT) // 100)
    by_name = sorted(range(len(chunks)), key=lambda at: chunks[at].labels[0])
    turns = {at: turn % count for turn, at in enumerate(by_name)}
    in_turn = [turns[at] for at in range(len(chunks))]
    # A long test may leave no row with room for it, unless it is placed first.
    long = {at: by_time[at] for at, time in enumerate(times) if 2 * time > capacity}
    cuts = (_shortest_rows(chunks, placed, count, capacity, unit) for placed in ({}, long))
    rows = [shards for shards in cuts if shards is not None]
    others = (shards for shards in (by_time, in_turn) if slowest_warm(shards) <= capacity)
    quickest = min((*rows, *others), key=cold_times)
    allowed = min(cold_times(quickest)[0] * (100 + _STEADY_PERCENT) // 100, cold_times(in_turn)[0])
    return next((shards for shards in reversed(rows) if cold_times(shards)[0] <= allowed), quickest)


def _shortest_rows(
    chunks: Sequence[_Chunk], placed: Mapping[int, int], count: int, capacity: int, unit: int
) -> list[int] | None:
    """Bisect for the least cold time in which the chunks fit into rows. Return None if they never do."""
    [everything] = _loads(chunks, [0] * len(chunks), 1)
    low, high = 0, everything.cold_milliseconds(unit)
    best = _rows(chunks, placed, count, _Limits(capacity, high, unit))
    while best and high - low > 1 + high // 1000:
        middle = (low + high) // 2
        if shards := _rows(chunks, placed, count, _Limits(capacity, middle, unit)):
            best, high = shards, middle
        else:
            low = middle
    # Filled to that limit, the first shards may leave the last with nothing.
    return best and (_rows(chunks, placed, count, _Limits(capacity, high, unit), evenly=True) or best)


def _rows(
    chunks: Sequence[_Chunk], placed: Mapping[int, int], count: int, limits: _Limits, *, evenly: bool = False
) -> list[int] | None:
    """Fill one shard after another with the chunks as they come, beside those that are placed already.

    One whose tests do not fit waits for the next shard. Return None if any is left over. With `evenly`, a
    shard stops at its share of the tests that are left.
    """
    loads, shards = [_Load() for _ in range(count)], dict(placed)
    for at, shard in placed.items():
        loads[shard].add(chunks[at])
    waiting = deque(at for at in range(len(chunks)) if at not in placed)
    left = sum(chunk.milliseconds for chunk in chunks)
    for shard, load in enumerate(loads):
        passed_over: list[int] = []
        while waiting and len(passed_over) < _MOST_PASSED_OVER:
            if evenly and load.milliseconds * (count - shard) >= left:
                break
            chunk = chunks[waiting[0]]
            if load.milliseconds + chunk.milliseconds > limits.warm:
                passed_over.append(waiting.popleft())
                continue
            added = chunk.milliseconds + limits.unit * load.new_units(chunk)
            if load.cold_milliseconds(limits.unit) + added > limits.cold:
                break
            load.add(chunk)
            shards[waiting.popleft()] = shard
        waiting.extendleft(reversed(passed_over))
        left -= load.milliseconds
    return None if waiting else [shards[at] for at in range(len(chunks))]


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
