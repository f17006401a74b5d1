"""Finding an input that differs between two builds of an action.

Actions share their sets of inputs, so each set is looked at once, and none is flattened.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from tfci.bazel.execution_log import Action, ExecutionLog, File, is_generated

How = Literal["changed", "added", "removed"]
_STAMP = re.compile(r"bazel-out/(\w+-status\.txt|.*/build[-_]info[-/][^/]*|.*/(non_)?volatile_file\.\w+)")
_VOLATILE = re.compile(r"(/|info-)volatile[^/]*$")
# Where several inputs differ, the lowest of these stands for them. An edit is likelier a root cause than
# an output, and what Bazel writes itself, such as a list of files, mostly follows from the rest.
_SOURCE, _OUTPUT, _STAMPED, _WRITTEN, _IN_CACHE, _VOLATILE_STAMP = 0, 10, 20, 30, 100, 1000
# Bazel's server ignores a header that a compile did not include, but logs it all the same.
_MAYBE_UNUSED, _OLD_EDIT = 3, 13
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".cuh", ".def")
_BY_HOW = {"changed": 0, "added": 1, "removed": 2}


class Change(NamedTuple):
    """An input that differs. The least of several is the best explanation."""

    rank: int
    path: str
    how: How

    @property
    def is_volatile(self) -> bool:
        """Whether it changes only the key for a disk or remote cache. Bazel's own check ignores it."""
        return self.rank >= _VOLATILE_STAMP


def is_stamp(path: str) -> bool:
    return bool(_STAMP.fullmatch(path))


class InputGraph:
    """The sets of one log."""

    def __init__(self, log: ExecutionLog) -> None:
        self.log = log
        self.digests = {file.path: file.digest for file in log.files.values()}
        self.outputs = {path for action in log.actions for path in action.outputs}

    def source_of(self, path: str) -> str:
        """Return the file that a link leads to, or the path itself."""
        for _ in range(10):
            path = self.log.links.get(path, path)
        return path

    @cached_property
    def tools(self) -> set[str]:
        return self._paths_in(action.tools for action in self.log.actions)

    @cached_property
    def in_cache(self) -> set[str]:
        """The files of the cache hits. Whoever filled the cache had these as they are now."""
        hits = [action for action in self.log.actions if not action.executed_spawns]
        return self._paths_in(action.inputs for action in hits).union(*(action.outputs for action in hits))

    def _paths_in(self, sets: Iterable[int]) -> set[str]:
        files = self.log.files
        members = (member for number in self._below(sets) for member in self.log.sets[number])
        return {files[member].path for member in members if member in files}

    @cached_property
    def _bottom_up(self) -> list[int]:
        return list(self._below(self.log.sets))

    def _below(self, tops: Iterable[int]) -> Iterator[int]:
        """Yield some sets and all that they hold, each once and after its members."""
        sets, seen = self.log.sets, set[int]()
        pending = [(number, False) for number in tops if number in sets]
        while pending:
            number, is_ready = pending.pop()
            if is_ready:
                yield number
            elif number not in seen:
                seen.add(number)
                pending.append((number, True))
                pending += [(one, False) for one in sets[number] if one in sets and one not in seen]

    def least_changes(self, change_of: Callable[[File], Change | None]) -> dict[int, Change]:
        """Return the least change in each set that has any."""
        least = {number: change for number, file in self.log.files.items() if (change := change_of(file))}
        for number in self._bottom_up if least else ():
            if found := [least[member] for member in self.log.sets[number] if member in least]:
                least[number] = min(found)
        return least

    @cached_property
    def shapes(self) -> dict[int, int]:
        """A hash of the paths in each set, which leaves out their contents."""
        shapes = {number: hash(file.path) for number, file in self.log.files.items()}
        for number in self._bottom_up:
            shapes[number] = hash(frozenset(map(shapes.get, self.log.sets[number])))
        return shapes

    def own_paths(self, number: int) -> frozenset[str]:
        files = self.log.files
        return frozenset(files[member].path for member in self.log.sets.get(number, ()) if member in files)

    def inner_sets(self, number: int, without: Collection[int | None] = ()) -> list[int]:
        """Return a set's own subsets, apart from those with some shapes."""
        sets = self.log.sets
        return [one for one in sets.get(number, ()) if one in sets and self.shapes[one] not in without]

    def some_path(self, number: int) -> str:
        return next((min(paths) for one in self._below([number]) if (paths := self.own_paths(one))), "")


class InputComparison:
    """The inputs of a build's actions, against those of an earlier build.

    If other builds came between, `latest_edits` has the files that changed after the last of them.
    """

    def __init__(self, new: InputGraph, old: InputGraph, latest_edits: Collection[str]) -> None:
        self._new, self._old, self._latest_edits = new, old, latest_edits
        self._gained = new.least_changes(self._since_old)
        self._lost = old.least_changes(self._lost_since)
        self._moved: dict[tuple[int, int], Change | None] = {}

    def change(self, new: Action, old: Action) -> Change | None:
        """Return the input that best explains why an action is not as it was, if one differs."""
        found = [one for one in (self._gained.get(new.inputs), self._lost.get(old.inputs)) if one]
        if all(one.rank >= _WRITTEN for one in found) and (
            moved := self._moved_input(new.inputs, old.inputs)
        ):
            found.append(moved)
        return min(found, default=None)

    def _since_old(self, file: File) -> Change | None:
        before = self._old.digests.get(file.path)
        if before == file.digest:
            return None
        return self._change(file.path, "added" if before is None else "changed")

    def _lost_since(self, file: File) -> Change | None:
        return None if file.path in self._new.digests else self._change(file.path, "removed")

    def _change(self, path: str, how: How) -> Change:
        source = self._new.source_of(path)
        if is_stamp(source):
            rank = _VOLATILE_STAMP if how == "changed" and _VOLATILE.search(source) else _STAMPED
        elif not is_generated(source):
            rank = _SOURCE + _MAYBE_UNUSED * source.endswith(_HEADERS)
            if self._latest_edits and source not in self._latest_edits:
                rank += _OLD_EDIT
        elif source in self._new.outputs or source in self._old.outputs:
            rank = _OUTPUT
        else:
            rank = _WRITTEN
        if how == "changed" and path in self._new.in_cache:
            rank += _IN_CACHE
        return Change(rank + _BY_HOW[how], source, how)

    def _moved_input(self, new: int, old: int) -> Change | None:
        """Return an input that only one of two sets has, although both builds know the file."""
        walked: dict[tuple[int, int], None] = {}
        found: Change | tuple[int, int] | None = (new, old)
        while found and not isinstance(found, Change):
            if found in self._moved or found in walked:
                found = self._moved.get(found)
            else:
                walked[found] = None
                found = self._step(*found)
        self._moved |= dict.fromkeys(walked, found or None)
        return found or None

    def _step(self, new: int, old: int) -> Change | tuple[int, int] | None:
        """Return a difference between two sets, or the two subsets in which one lies."""
        ours, theirs = self._new, self._old
        if ours.shapes.get(new) == theirs.shapes.get(old):
            return None
        now, before = ours.own_paths(new), theirs.own_paths(old)
        if now != before:
            return self._change(min(now - before or before - now), "added" if now - before else "removed")
        gained = ours.inner_sets(new, {theirs.shapes[one] for one in theirs.inner_sets(old)})
        lost = theirs.inner_sets(old, {ours.shapes[one] for one in ours.inner_sets(new)})
        if len(gained) == len(lost):
            return (gained[0], lost[0]) if gained else None
        # Among the subsets that differ, the one that came or went has files of its own that the others lack.
        more, graph, fewer, other = (
            (gained, ours, lost, theirs) if len(gained) > len(lost) else (lost, theirs, gained, ours)
        )
        known = set(map(other.own_paths, fewer))
        odd = next((one for one in more if graph.own_paths(one) not in known), more[-1])
        path = min(graph.own_paths(odd), default="") or graph.some_path(odd)
        return self._change(path, "added" if more is gained else "removed") if path else None
