"""Working out where a run's time went, from its steps and from the traces of its Bazel calls."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from tfci.bazel import trace
from tfci.bazel.trace import Span, Trace
from tfci.execution import traces
from tfci.execution.context import BazelTimes, RunContext
from tfci.masking import Masker
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.result import ActionTime, Advice, Chart, Phase, Result, StepResult, Timing
from tfci.system import cores
from tfci.util.units import format_duration

SELECTION, SPLIT, TRIAGE, OTHER = "selection", "shard split", "triage", "other"
LAUNCH, FETCHING, ANALYSIS, EXECUTION = "launch", "fetching", "loading and analysis", "execution"
_PROGRAM, _REST = "the program", "rest of the step"
_LONG = 10  # Seconds. Nothing that is shorter is worth advice.
_SHORTEST_REST = 0.5
_SHORTEST_SPLIT = 0.01  # Below that, the step was not split.
_MOST_CHARTS = 4
_MOST_COLUMNS = 120
_MOST_TESTS = 10
_LONGEST_TEXT = 200
_LARGEST_IN_A_HURRY = 4 << 20  # That is read and masked in about a second.


@dataclass
class _Call:
    """A call of Bazel whose trace has been read."""

    times: BazelTimes
    trace: Trace
    has_details: bool
    slices: list[dict[str, float]] = field(default_factory=list)  # The seconds of each phase in each.
    phases: dict[str, float] = field(default_factory=dict)
    kept_trace: str = ""


class Timekeeper:
    """Gives a run that is ending its timing. Nothing that a trace holds or lacks can change the outcome."""

    def __init__(self, config: Config, plan: Plan, context: RunContext) -> None:
        self._config, self._plan, self._context = config, plan, context
        self._masker = context.events.masker
        self._calls: list[_Call] = []

    def read_traces(self) -> None:
        """Read and keep the traces. That is left until now, when every secret is known and all is staged."""
        result = self._context.result
        # A CI host kills a job a few seconds after it has cancelled it. `--timeout` has the code 124.
        is_hurried = result.verdict == "interrupted" and result.exit_code != 124
        room = _LARGEST_IN_A_HURRY if is_hurried else math.inf
        for times in self._context.bazel_times:
            try:
                room -= times.trace.stat().st_size if times.trace else 0
            except OSError:  # A later step has cleaned up.
                continue
            if room >= 0 and (call := _read(times)):
                self._calls.append(call)
                if call.has_details and times.trace:
                    call.kept_trace = traces.keep(times.trace, self._context.output_files, self._masker)

    def complete(self) -> None:
        """Put the timing and its charts into the result, which has its `seconds` by now."""
        if self._plan.options.is_probe:
            return
        result, calls, affected = self._context.result, self._calls, self._plan.request.affected
        phases = [Phase(SELECTION, affected.seconds)] if affected else []
        for step in result.steps:
            phases += self._phases_of(step)
        path = [(call, span) for call in calls for span in call.trace.critical_path]
        longest = set(heapq.nlargest(trace.MOST_PATH_STEPS, range(len(path)), lambda at: path[at][1].seconds))
        slowest = heapq.nlargest(
            trace.MOST_ACTIONS, (span for call in calls for span in call.trace.slowest_actions)
        )
        tests = (test for times in self._context.bazel_times for test in times.near_timeout)
        result.timing = Timing(
            _with_other(phases, result.seconds),
            [self._action(span) for at, (_, span) in enumerate(path) if at in longest],
            round(sum(call.trace.critical_path_seconds for call in calls), 3),
            [self._action(span) for span in slowest],
            heapq.nlargest(_MOST_TESTS, tests, lambda test: test.seconds / test.timeout),
            traces=[call.kept_trace for call in calls if call.kept_trace],
        )
        detailed = [call for call in calls if call.has_details]
        drawn = {id(call) for call in heapq.nlargest(_MOST_CHARTS, detailed, lambda call: call.trace.seconds)}
        for call in (call for call in detailed if id(call) in drawn):
            chart = self._chart(call)
            result.charts.append(chart)
            result.timing.advice += self._advice(call, chart)

    def _phases_of(self, step: StepResult) -> Iterator[Phase]:
        split = min(step.split_seconds, step.seconds) if step.split_seconds >= _SHORTEST_SPLIT else 0
        rest = step.seconds - split
        if split:
            yield Phase(SPLIT, split, step.name)
        call = next((call for call in self._calls if call.times.step is step), None)
        if call is None:
            yield Phase(step.name, rest)
            return
        total = sum(call.phases.values())
        scale = rest / total if total > rest else 1  # Bazel has another clock.
        yield from (Phase(name, seconds * scale, step.name) for name, seconds in call.phases.items())
        if rest - total >= _SHORTEST_REST:
            yield Phase(_REST if step.code_is_bazels else _PROGRAM, rest - total, step.name)

    def _action(self, span: Span) -> ActionTime:
        return ActionTime(span.label, _short(span.name, self._masker), round(span.seconds, 3))

    def _chart(self, call: _Call) -> Chart:
        found = call.trace
        size = math.ceil(len(call.slices) / _MOST_COLUMNS)
        starts = range(0, len(call.slices), size)
        running, cpu = found.running.means(), found.cpu.means()
        known_from, known_until = found.cpu_known or (0, 0)
        chart = Chart(
            call.times.step.name, found.launch, found.seconds, size * found.width, self._cores(call)
        )
        for start in starts:
            end = min(start + size, len(call.slices))
            is_known = known_from <= start * found.width and end * found.width <= known_until
            chart.running.append(round(fmean(running[start:end]), 2))
            chart.cpu.append(round(fmean(cpu[start:end]), 2) if is_known else None)
            seconds = sum(map(Counter, call.slices[start:end]), Counter[str]())
            chart.phases.append(max(seconds, key=seconds.__getitem__, default=EXECUTION))
        chart.path = [(span.end - span.seconds, self._action(span)) for span in found.critical_path]
        chart.is_remote = call.times.cache.remote_runs > 0
        return chart

    def _cores(self, call: _Call) -> int:
        if call.times.step.where == "container":
            return cores.in_container(self._config.settings.docker.args)
        return cores.on_host()

    def _advice(self, call: _Call, chart: Chart) -> Iterator[Advice]:
        found, step = call.trace, call.times.step.name
        whole, execution, path = (
            sum(call.phases.values()),
            call.phases[EXECUTION],
            found.critical_path_seconds,
        )
        if found.gc_seconds >= max(_LONG, whole / 10):
            yield Advice(
                "garbage-collection",
                f"Bazel's server paused for {format_duration(found.gc_seconds)} to collect garbage. "
                "Give it a larger heap, with `startup --host_jvm_args=-Xmx...` in .bazelrc.",
                step,
            )
        if call.phases[FETCHING] >= max(_LONG, whole / 5) and (fetch := found.slowest_fetch):
            remedy = (
                "" if self._config.cache else " On a new runner, a restored cache.dir saves the downloads."
            )
            yield Advice(
                "fetching",
                f"No action ran for {format_duration(call.phases[FETCHING])} while Bazel was fetching. "
                f"The slowest was {_short(fetch.name, self._masker)}, at {format_duration(fetch.seconds)}."
                + remedy,
                step,
            )
        if not (call.times.cache.executed and found.critical_path):
            return
        if path >= max(_LONG, 0.85 * execution):
            worst = self._action(max(found.critical_path))
            yield Advice(
                "critical-path",
                f"The critical path took {format_duration(min(path, execution))} of the "
                f"{format_duration(execution)} of execution, so more cores would not shorten it, unless "
                "its actions use several. Speed up or split the longest: "
                f"{worst.action} ({format_duration(worst.seconds)}).",
                step,
            )
        elif execution >= 6 * _LONG and path <= execution / 3 and _is_saturated(chart):
            yield Advice(
                "cores",
                f"The cores were busy throughout the {format_duration(execution)} of execution, and the "
                f"critical path took only {format_duration(path)}. More cores, or shards, would shorten it.",
                step,
            )


def of_steps(result: Result) -> Timing:
    """Return the phases of a run that has no timing. The steps of a matrix or a merge are of no one run."""
    steps = [step for step in result.steps if step.seconds]
    if not steps or (result.record and result.record.parts):
        return Timing()
    phases = [Phase(SELECTION, steps[0].start)] if result.affected else []
    phases += (Phase(step.name, step.seconds) for step in steps)
    return Timing(_with_other(phases, result.seconds))


def with_triage(timing: Timing, seconds: float) -> list[Phase]:
    """Return a run's phases with its triage, in place of any earlier one."""
    # The run's own phases end with OTHER, and one of its steps may be named like the triage.
    has_one = [phase.name for phase in timing.phases[-2:]] == [OTHER, TRIAGE]
    return [*timing.phases[: -1 if has_one else None], Phase(TRIAGE, round(seconds, 3))]


def _with_other(phases: Sequence[Phase], whole: float) -> list[Phase]:
    """Leave out the phases that took no time, and add what is left of the whole."""
    rounded = (Phase(phase.name, round(phase.seconds, 3), phase.step) for phase in phases)
    kept = [phase for phase in rounded if phase.seconds > 0]
    return [*kept, Phase(OTHER, round(max(0.0, whole - sum(phase.seconds for phase in kept)), 3))]


def _read(times: BazelTimes) -> _Call | None:
    if times.trace is None:
        return None
    seconds = min(times.seconds or math.inf, times.step.seconds)
    has_details = times.cache.executed > 0 or seconds >= _LONG
    has_hits = times.cache.disk_hits + times.cache.remote_hits > 0 or not times.cache.executed
    found = trace.read(times.trace, seconds, with_actions=has_details, has_hits=has_hits)
    if found is None or found.seconds <= 0:
        return None
    slices = list(_slices(found, found.analysis_end(times.analysis_seconds)))
    phases = {name: sum(one[name] for one in slices) for name in (FETCHING, ANALYSIS, EXECUTION)}
    return _Call(times, found, has_details, slices, {LAUNCH: found.launch, **phases})


def _slices(found: Trace, analysis_end: float) -> Iterator[dict[str, float]]:
    """Share out each slice of time. Where the three overlap, execution comes first, and then fetching."""
    for index, (running, fetches) in enumerate(
        zip(found.running.means(), found.fetches.means(), strict=True)
    ):
        start = index * found.width
        width = min(found.width, found.seconds - start)
        if width <= 0:
            return
        executing = width * min(running, 1)
        fetching = min(width - executing, width * fetches)
        analysing = min(width - executing - fetching, max(0.0, analysis_end - start))
        yield {FETCHING: fetching, ANALYSIS: analysing, EXECUTION: width - fetching - analysing}


def _is_saturated(chart: Chart) -> bool:
    """Return whether this machine's cores had actions to run, and were busy, during the execution."""
    columns = zip(chart.phases, chart.running, chart.cpu, strict=True)
    busy = [min(running, cpu or 0, chart.cores) for phase, running, cpu in columns if phase == EXECUTION]
    return not chart.is_remote and bool(busy) and fmean(busy) >= 0.85 * chart.cores


def _short(text: str, masker: Masker) -> str:
    text = masker.text(text)  # A cut would disguise a secret.
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
