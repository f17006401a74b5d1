"""How much each of a step's targets has to build, and which of them share that work.

Work is counted in units. A set of units, or of groups of targets, is the bits of an integer. No answer
depends on the order of the graph's nodes, which differs by machine.
"""

import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from tfci.bazel.names import label_key
from tfci.bazel.target_graph import TargetGraph

# No history has the times of a build, so a rule and a compiled file each count as one unit of this length.
_UNIT_MILLISECONDS = 2000
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".m", ".mm", ".java", ".kt", ".scala", ".go", ".rs")
_MOST_UNITS = 2048  # Of a larger build, an even sample stands for the rest.
_NO_CHAIN = 0


class BuildGraph:
    """What some targets need to be built. `files` are the graph's nodes that are no rule or output."""

    def __init__(self, graph: TargetGraph, files: Iterable[int]) -> None:
        sources = set(files)
        compiled = Counter(
            user
            for node in sources
            if graph.labels[node].endswith(_COMPILED)
            for user in graph.dependents[node]
        )
        rules = {node: at for at, node in enumerate(graph.dependents_first(without=sources))}
        # From here on, a node is its place in that order.
        self._labels = [graph.labels[node] for node in rules]
        self._dependents = [[rules[user] for user in graph.dependents[node]] for node in rules]
        self._units = [1 + compiled.get(node, 0) for node in rules]

    def in_order(self, labels: Collection[str]) -> list[str]:
        """Sort targets by their heaviest chain of dependencies, so that neighbours share most of theirs."""
        followers = self._followers(most_users=len(labels) * 3 // 4)
        places: dict[str, int] = {}
        waiting = [_NO_CHAIN]
        while waiting:
            for label, chain in sorted(followers.pop(waiting.pop(), ())):
                places.setdefault(label, len(places))
                waiting.append(chain)
        return sorted(labels, key=lambda label: (places.get(label_key(label), -1), label))

    def _followers(self, most_users: int) -> dict[int, list[tuple[str, int]]]:
        """Return by chain the targets whose heaviest it is, each with the chain that ends in itself.

        What has more than `most_users`, as a test framework does, tells no targets apart, and is in no chain.
        A chain is known by a hash of its labels.
        """
        heaviest = [(0, _NO_CHAIN)] * len(self._labels)  # Its weight, and the chain.
        followers: dict[int, list[tuple[str, int]]] = {}
        for node in reversed(range(len(self._labels))):
            label, (weight, chain) = self._labels[node], heaviest[node]
            own = (weight + self._units[node], zlib.crc32(os.fsencode(label), chain))
            followers.setdefault(chain, []).append((label, own[1]))
            users = self._dependents[node]
            for dependent in users if len(users) <= most_users else ():
                heaviest[dependent] = max(heaviest[dependent], own)
        return followers

    def _users(self, groups: Sequence[Sequence[str]]) -> list[int]:
        """Return for each node the set of those groups of targets that need it."""
        own = {label_key(label): 1 << at for at, group in enumerate(groups) for label in group}
        users = [own.get(label, 0) for label in self._labels]
        for node, dependents in enumerate(self._dependents):
            found = users[node]
            for dependent in dependents:
                found |= users[dependent]
            users[node] = found
        return users

    def first_users(self, groups: Sequence[Sequence[str]], labels: Iterable[str]) -> dict[str, int]:
        """Return for each of some targets the position of the first group that needs it, if any does."""
        by_key: dict[str, int] = {}
        for key, users in zip(self._labels, self._users(groups), strict=True):
            by_key[key] = by_key.get(key, 0) | users
        needed = ((label, by_key.get(label_key(label), 0)) for label in labels)
        return {label: (users & -users).bit_length() - 1 for label, users in needed if users}

    def units(self, groups: Sequence[Sequence[str]]) -> tuple[list[int], int]:
        """Return the set of units that each group needs, and the milliseconds of one unit."""
        needed = zip(self._users(groups), self._units, strict=True)
        nodes = sorted(users for users, units in needed if users for _ in range(units))
        stride = max(1, -(-len(nodes) // _MOST_UNITS))
        # A row for each unit becomes a row for each group.
        rows = [f"{users:0{len(groups)}b}" for users in (0, *nodes[::stride])]
        columns = [int("".join(column), 2) for column in zip(*rows, strict=True)]
        return columns[::-1][: len(groups)], stride * _UNIT_MILLISECONDS
