"""Reading the JSON trace of a Bazel command, in memory that does not grow with it.

Bazel writes one event on each line, so only the few lines that matter are parsed.
"""

import gzip
import heapq
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from tfci.bazel.names import as_written

MOST_ACTIONS = 10
MOST_PATH_STEPS = 30
_CHUNK = 1 << 20
_LONGEST_LINE = 16 << 20
_MOST_SLICES = 2000
_SHORTEST_SLICE = 0.01
_SHORTEST_PATH_STEP = 0.005
_SHORTEST_SLOW_ACTION = 0.1
_LONGEST_MERGED = 0.25  # In a long trace, Bazel merges the events that are shorter.
_LONGEST_TIME = 1e7  # Seconds.
_MOST_PATH_CANDIDATES = 10_000
# The name of each counter, with the key of its value and the seconds for which a sample stands.
_COUNTERS = {"action count": ("action", 0.2), "CPU usage (total)": ("system cpu", 1.0)}
_WAITS = ("action resource lock", "Remote execution queuing time")
# What only an executed action has: on this machine, in a worker, remotely, and in a sandbox.
_EXECUTIONS = (
    "Local execution process wall time",
    "local execution worker working",
    "Remote execution process wall time",
    "remote action execution",
)
_SANDBOXED = "subprocess.run"
_OUTLINE = re.compile(
    rb'\{"(?:cat":"(?:build phase marker|critical path component|gc notification|Fetching repository)'
    rb'|name":"(?:action count|CPU usage \(total\)))",.*\}'
)
_ACTIONS = re.compile(
    rb'\{"cat":"(?:action processing|%s|general information","name":"%s)",.*\}'
    % ("|".join((*_WAITS, *_EXECUTIONS)).encode(), _SANDBOXED.encode())
)
# What reading a file that is cut short, or is no trace, can raise.
DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
_CUT_SHORT = "Cut short"
_ADDED_END = (
    b',\n    {"cat":"build phase marker","name":"%s","ph":"i","ts":0,"pid":1,"tid":0}\n  ]\n}'
    % _CUT_SHORT.encode()
)
_Event = dict[str, Any]


class Span(NamedTuple):
    """Something that took time. It starts some seconds after the launch has ended."""

    seconds: float  # For an action, without its wait for a free core or worker.
    end: float
    name: str
    label: str = ""


class Load:
    """How much of something was going on in each of a fixed number of slices of time."""

    def __init__(self, width: float, count: int) -> None:
        self._width, self._count = width, count
        self._changes = [0.0] * (count + 2)

    def add(self, start: float, seconds: float, amount: float = 1) -> None:
        for time, change in ((start, amount), (start + seconds, -amount)):
            index, part = divmod(min(max(time / self._width, 0), self._count), 1)
            self._changes[int(index)] += change * (1 - part)
            self._changes[int(index) + 1] += change * part

    def means(self) -> list[float]:
        return [max(0.0, level) for level in accumulate(self._changes[: self._count])]


@dataclass
class Trace:
    """What a trace says of its command."""

    width: float  # Of a slice, in seconds.
    running: Load  # Actions.
    cpu: Load  # The busy cores of the whole machine.
    fetches: Load
    launch: float = 0.0
    markers: dict[str, float] = field(default_factory=dict)  # When each of Bazel's phases began.
    cpu_known: tuple[float, float] | None = None  # From when until when Bazel has measured it.
    gc_seconds: float = 0.0
    slowest_fetch: Span | None = None
    critical_path: list[Span] = field(default_factory=list)  # Its longest steps, in order.
    critical_path_seconds: float = 0.0
    slowest_actions: list[Span] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The time from the end of the launch to the end of the build."""
        return self.markers.get("Complete build", max(self.markers.values()))

    def analysis_end(self, analysis_seconds: float | None) -> float:
        """Return when only execution was left. From Bazel 7, only the build events have that length."""
        if "Prepare for build" in self.markers:
            return self.markers["Prepare for build"]
        start = self.markers.get("Load, analyze dependencies and build artifacts")
        return self.seconds if start is None or analysis_seconds is None else start + analysis_seconds


def is_of(path: Path, invocation: str) -> bool:
    """Return whether a file is the trace of the command with this ID, and not of an earlier one."""
    try:
        if not (invocation and path.is_file()):
            return False
        with _open(path) as file:
            return f'"build_id":"{invocation}"'.encode() in file.readline(_CHUNK)
    except DAMAGE:
        return False


def read(path: Path, seconds: float, *, with_actions: bool = True, has_hits: bool = True) -> Trace | None:
    """Read the trace of a command that took about so long. Return None if it lacks a part of the build.

    If the command `has_hits` in a disk or remote cache, an action needs a sign of execution to count as slow.
    """
    width = max(_SHORTEST_SLICE, seconds / _MOST_SLICES)
    count = math.ceil((seconds + 1) / width)
    trace = Trace(width, Load(width, count), Load(width, count), Load(width, count))
    try:
        path_steps = _read_outline(trace, _events(path, _OUTLINE))
        if "Complete build" not in trace.markers and (_CUT_SHORT in trace.markers or not trace.markers):
            return None
        if _CUT_SHORT in trace.markers:
            # Bazel does that when it is stopped. It has every action, but not all that follows them.
            trace.running, trace.cpu_known, path_steps = Load(width, count), None, []
        if with_actions or _CUT_SHORT in trace.markers:
            # The critical path comes last, and only its actions' own events have their labels and waits.
            _read_actions(trace, _events(path, _ACTIONS), path_steps, has_hits=has_hits)
    except DAMAGE:
        return None
    return trace if trace.seconds <= count * width else None


def chunks(path: Path) -> Iterator[bytes]:
    """Yield a trace's text in pieces of whole events. If it lacks its end, it gets one that says so."""
    rest = b""
    with _open(path) as file:
        while chunk := file.read(_CHUNK):
            events, comma, last = (rest + chunk).rpartition(b",\n")
            rest = comma + last
            if len(rest) > _LONGEST_LINE:
                raise ValueError("a line is too long")
            yield events
    yield rest if re.search(rb"\n *\]\s*\}\s*\Z", rest[-100:]) else _ADDED_END


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_packed else path.open("rb")


def _events(path: Path, wanted: re.Pattern[bytes]) -> Iterator[_Event]:
    for chunk in chunks(path):
        yield from json.loads(b"[%s]" % b",".join(wanted.findall(chunk)))


def _number(value: float, unit: float = 1) -> float:
    if not abs(value) < _LONGEST_TIME * unit:
        raise ValueError("it has an impossible number")
    return value / unit


def _times(event: _Event) -> tuple[float, float]:
    """Return an event's start and its length, in seconds."""
    return _number(event["ts"], 1e6), max(0.0, _number(event.get("dur", 0), 1e6))


def _keep_longest(heap: list[Span], span: Span, most: int) -> None:
    (heapq.heappush if len(heap) < most else heapq.heappushpop)(heap, span)


def _read_outline(trace: Trace, events: Iterable[_Event]) -> list[Span]:
    """Read all but the actions. Return the steps of the critical path, as Bazel has timed them."""
    path: list[Span] = []
    for event in events:
        kind, name, (start, seconds) = event.get("cat"), as_written(event["name"]), _times(event)
        if kind is None:
            key, seconds = _COUNTERS[name]
            value = _number(float(event["args"].get(key, 0)))
            if name == "action count":
                trace.running.add(start, seconds, value)
            elif value:
                trace.cpu.add(start, seconds, value)
                trace.cpu_known = (trace.cpu_known[0] if trace.cpu_known else start, start + seconds)
        elif kind == "gc notification":
            trace.gc_seconds += seconds
        elif kind == "Fetching repository":
            trace.fetches.add(start, seconds)
            if trace.slowest_fetch is None or seconds > trace.slowest_fetch.seconds:
                trace.slowest_fetch = Span(seconds, start + seconds, name)
        elif kind == "critical path component":
            if name.startswith("action '"):
                name = name.removeprefix("action '").removesuffix("'")
            _keep_longest(path, Span(seconds, start + seconds, name), _MOST_PATH_CANDIDATES)
        elif name == "Launch Blaze":
            trace.launch = seconds
        else:
            trace.markers[name] = start
    return path


def _read_actions(trace: Trace, events: Iterable[_Event], path: list[Span], *, has_hits: bool) -> None:
    steps_named: dict[str, list[Span]] = {}
    for step in path:
        steps_named.setdefault(step.name, []).append(step)
    # Two configurations can have actions of one name, so a step gets the one that ended nearest to it.
    nearest: dict[Span, tuple[float, Span]] = {}
    slowest: list[Span] = []
    for action, executed in _actions(trace, events):
        if (executed if has_hits else action.seconds) >= _SHORTEST_SLOW_ACTION:
            _keep_longest(slowest, action, MOST_ACTIONS)
        for step in steps_named.get(action.name, ()):
            distance = abs(step.end - action.end)
            if distance < step.seconds and (step not in nearest or distance < nearest[step][0]):
                nearest[step] = distance, action
    trace.slowest_actions = sorted(slowest, reverse=True)
    # A step's own time can have a wait of which there is no event: a C++ compile's, for one of the --jobs.
    steps = [
        nearest[step][1] if step in nearest else step._replace(seconds=min(step.seconds, _LONGEST_MERGED))
        for step in path
    ]
    # Bazel has picked the chain by times that include the waits, so a single action can be longer.
    if steps and slowest and max(slowest).seconds > sum(step.seconds for step in steps):
        steps = [max(slowest)]
    longest = heapq.nlargest(MOST_PATH_STEPS, (step for step in steps if step.seconds >= _SHORTEST_PATH_STEP))
    trace.critical_path = sorted(longest, key=lambda step: step.end)
    trace.critical_path_seconds = sum(step.seconds for step in steps)


def _actions(trace: Trace, events: Iterable[_Event]) -> Iterator[tuple[Span, float]]:
    """Yield each action, with how long its longest command ran.

    Its event follows those of its parts, on the same thread. An action that waits does not count as running.
    """
    parts: dict[int, tuple[float, float, float]] = {}  # When the last one ended, the wait, and that time.
    for event in events:
        kind, thread, (start, seconds) = event["cat"], event["tid"], _times(event)
        last_end, waited, executed = parts.pop(thread, (0.0, 0.0, 0.0))
        if kind in _WAITS:
            trace.running.add(start, seconds, -1)
            parts[thread] = start + seconds, waited + seconds, executed
        elif kind != "action processing":
            parts[thread] = start + seconds, waited, max(executed, seconds)
        else:
            if last_end < start:  # They were of a short action, which Bazel has left out of a long trace.
                waited = executed = 0.0
            if _CUT_SHORT in trace.markers:
                trace.running.add(start, seconds)
            details = event.get("args", {})
            label = as_written(details.get("target", ""))
            if details.get("mnemonic") == "BazelWorkspaceStatusAction":  # Bazel 9 gives it a platform's.
                label = ""
            label = label.lstrip("@") if label.startswith(("@//", "@@//")) else label
            yield (
                Span(max(0.0, seconds - waited), start + seconds, as_written(event["name"]), label),
                executed,
            )
