"""One call of Bazel with its trace: its phases, and what the page draws of it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tfci.bazel import trace
from tfci.bazel.trace import Span, Trace
from tfci.execution.context import BazelTimes
from tfci.masking import Masker
from tfci.result import ActionTime, Chart

LAUNCH, FETCHING, ANALYSIS, EXECUTION = "launch", "fetching", "loading and analysis", "execution"
_LONG_FOR_CACHED = 10  # Seconds.
_MOST_COLUMNS = 120
_LONGEST_TEXT = 200


@dataclass
class TimedCall:
    """A call of Bazel whose trace has been read."""

    times: BazelTimes
    trace: Trace
    has_details: bool  # A quick call that executed nothing has only its phases.
    slices: list[dict[str, float]]  # The seconds of each phase in each.
    phases: dict[str, float]

    def chart(self, cores: int, masker: Masker) -> Chart:
        found = self.trace
        size = math.ceil(len(self.slices) / _MOST_COLUMNS)
        running, cpu = found.running.means(), found.cpu.means()
        known_from, known_until = found.cpu_known or (0, 0)
        chart = Chart(self.times.step.name, found.launch, found.seconds, size * found.width, cores)
        for start in range(0, len(self.slices), size):
            end = min(start + size, len(self.slices))
            is_known = known_from <= start * found.width and end * found.width <= known_until
            chart.running.append(round(sum(running[start:end]) / (end - start), 2))
            chart.cpu.append(round(sum(cpu[start:end]) / (end - start), 2) if is_known else None)
            seconds = sum(map(Counter, self.slices[start:end]), Counter[str]())
            chart.phases.append(max(seconds, key=seconds.__getitem__, default=EXECUTION))
        chart.path = [(span.end - span.seconds, shown(span, masker)) for span in found.critical_path]
        chart.is_remote = self.times.cache.remote_runs > 0
        return chart


def read(times: BazelTimes) -> TimedCall | None:
    """Read a call's trace, if it has a usable one."""
    if times.trace is None:
        return None
    seconds = min(times.seconds or math.inf, times.step.seconds)
    has_details = times.cache.executed > 0 or seconds >= _LONG_FOR_CACHED
    # A call that was stopped may have counted nothing.
    has_hits = times.cache.disk_hits + times.cache.remote_hits > 0 or not times.cache.executed
    # Bazel does not count an action that failed, or that it stopped, as executed.
    with_actions = has_details or times.step.status != "passed"
    found = trace.read(times.trace, seconds, with_actions=with_actions, has_hits=has_hits)
    if found is None or found.seconds <= 0:
        return None
    has_details = has_details or bool(found.slowest_actions)
    slices = list(_slices(found, found.analysis_end(times.analysis_seconds)))
    phases = {name: sum(one[name] for one in slices) for name in (FETCHING, ANALYSIS, EXECUTION)}
    return TimedCall(times, found, has_details, slices, {LAUNCH: found.launch, **phases})


def shown(span: Span, masker: Masker) -> ActionTime:
    """Return an action or a fetch as a result has it."""
    text = masker.text(span.name)  # A cut would disguise a secret.
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
    return ActionTime(span.label, text, round(span.seconds, 3))


def _slices(found: Trace, analysis_end: float) -> Iterator[dict[str, float]]:
    """Share out each slice of time. Where the three overlap, execution comes first, and then fetching."""
    loads = zip(found.running.means(), found.fetches.means(), strict=True)
    for index, (running, fetches) in enumerate(loads):
        start = index * found.width
        width = min(found.width, found.seconds - start)
        if width <= 0:
            return
        executing = width * min(running, 1)
        fetching = min(width - executing, width * fetches)
        analysing = min(width - executing - fetching, max(0.0, analysis_end - start))
        yield {FETCHING: fetching, ANALYSIS: analysing, EXECUTION: width - fetching - analysing}
