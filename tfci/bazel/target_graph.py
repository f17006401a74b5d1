"""Reading the graph of configured targets that `cquery --output=graph` prints."""

import itertools
import os
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tfci.bazel.names import label_key

QUERY_FLAGS = ("--output=graph", "--nograph:factored", "--graph:node_limit=-1")
_NO_CONFIGURATION = b" (null)"


@dataclass
class TargetGraph:
    """A node for each target in each of its configurations. A node is its position in these lists."""

    labels: list[str] = field(default_factory=list)
    dependents: list[list[int]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> tuple[Self, list[int]]:
        """Return the graph, and the nodes that have no configuration: source files and package groups."""
        nodes: dict[bytes, int] = defaultdict(itertools.count().__next__)
        dependents: dict[int, list[int]] = defaultdict(list)
        with path.open("rb") as lines:
            for line in lines:
                if line.startswith(b'  "'):
                    target, is_edge, dependency = line.rstrip()[3:-1].partition(b'" -> "')
                    node = nodes[target]
                    if is_edge:
                        dependents[nodes[dependency]].append(node)
        labels = [label_key(os.fsdecode(name.rpartition(b" (")[0])) for name in nodes]
        unconfigured = [node for name, node in nodes.items() if name.endswith(_NO_CONFIGURATION)]
        return cls(labels, [dependents[node] for node in range(len(nodes))]), unconfigured

    def dependents_first(self, *, without: Container[int]) -> list[int]:
        """Return the nodes in an order in which each comes after all that depend on it.

        Those `without` are left out, and so is all that they depend on.
        """
        nodes = [node for node in range(len(self.labels)) if node not in without]
        dependencies: dict[int, list[int]] = defaultdict(list)
        for node in nodes:
            for dependent in self.dependents[node]:
                dependencies[dependent].append(node)
        waiting_for = [len(dependents) for dependents in self.dependents]
        order = [node for node in nodes if not waiting_for[node]]
        for node in order:  # It grows as it is read.
            for dependency in dependencies.get(node, ()):
                waiting_for[dependency] -= 1
                if not waiting_for[dependency]:
                    order.append(dependency)
        return order

    def reach(self, starts: Iterable[int]) -> dict[int, int | None]:
        """Return each node that depends on a start, with the next node on a shortest path back to one."""
        previous: dict[int, int | None] = dict.fromkeys(starts)
        waiting = deque(previous)
        while waiting:
            node = waiting.popleft()
            for dependent in self.dependents[node]:
                if dependent not in previous:
                    previous[dependent] = node
                    waiting.append(dependent)
        return previous


def path_back(previous: dict[int, int | None], node: int | None) -> Iterator[int]:
    """Yield the nodes from one that was reached to the start that it was reached from."""
    while node is not None:
        yield node
        node = previous[node]
