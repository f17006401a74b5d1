"""Working out where a run's time went, from its steps and from the traces of its Bazel calls."""

import heapq
import math
from collections.abc import Iterator, Sequence

from tfci.bazel import trace
from tfci.execution import advice, timed_calls, traces
from tfci.execution.context import RunContext
from tfci.execution.timed_calls import TimedCall, shown
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.result import Phase, Result, StepResult, Timing
from tfci.system import cores

SELECTION, SPLIT, TRIAGE, OTHER = "selection", "shard split", "triage", "other"
_PROGRAM, _REST = "the program", "rest of the step"
_SHORTEST_REST = 0.5
_SHORTEST_SPLIT = 0.01  # Below that, the step was not split.
_MOST_CHARTS = 4
_MOST_TESTS = 10
_LARGEST_IN_A_HURRY = 2 << 20  # That is read and masked in about a second.
_TIMED_OUT = 124


class Timekeeper:
    """Gives a run that is ending its timing. Nothing that a trace holds or lacks can change the outcome."""

    def __init__(self, config: Config, plan: Plan, context: RunContext) -> None:
        self._config, self._plan, self._context = config, plan, context
        self._calls: list[TimedCall] = []
        self._traces: list[str] = []

    def read_traces(self) -> None:
        """Read and keep the traces. That is left until now, when every secret is known and all is staged."""
        context = self._context
        # A CI host kills a job a few seconds after it has cancelled it.
        is_hurried = context.result.verdict == "interrupted" and context.result.exit_code != _TIMED_OUT
        room = _LARGEST_IN_A_HURRY if is_hurried else math.inf
        for times in context.bazel_times:
            if times.trace is None:
                continue
            try:
                room -= times.trace.stat().st_size
            except OSError:  # A later step has cleaned up.
                continue
            if room >= 0 and (call := timed_calls.read(times)):
                self._calls.append(call)
                if call.has_details and (
                    name := traces.keep(times.trace, context.output_files, self._plan.masker)
                ):
                    self._traces.append(name)

    def complete(self) -> None:
        """Put the timing and its charts into the result, which has its `seconds` by now."""
        if self._plan.options.is_probe:
            return
        result, calls, masker = self._context.result, self._calls, self._plan.masker
        affected = self._plan.request.affected
        phases = [Phase(SELECTION, affected.seconds)] if affected else []
        for step in result.steps:
            phases += self._phases_of(step)
        # The calls ran one after another, so their paths join up.
        path = [span for call in calls for span in call.trace.critical_path]
        actions = (span for call in calls for span in call.trace.slowest_actions)
        tests = (test for times in self._context.bazel_times for test in times.near_timeout)
        result.timing = timing = Timing(
            _with_other(phases, result.seconds),
            [
                shown(path[at], masker)
                for at in _longest([span.seconds for span in path], trace.MOST_PATH_STEPS)
            ],
            round(sum(call.trace.critical_path_seconds for call in calls), 3),
            [shown(span, masker) for span in heapq.nlargest(trace.MOST_ACTIONS, actions)],
            heapq.nlargest(_MOST_TESTS, tests, lambda test: test.seconds / test.timeout),
            traces=self._traces,
        )
        detailed = [call for call in calls if call.has_details]
        for at in _longest([call.trace.seconds for call in detailed], _MOST_CHARTS):
            call = detailed[at]
            chart = call.chart(self._cores(call.times.step), masker)
            result.charts.append(chart)
            timing.advice += advice.of_call(call, chart, masker, keeps_cache=self._config.cache is not None)

    def _phases_of(self, step: StepResult) -> Iterator[Phase]:
        rest = step.seconds
        if step.split_seconds >= _SHORTEST_SPLIT:
            yield Phase(SPLIT, step.split_seconds, step.name)
            rest = max(0.0, rest - step.split_seconds)
        call = next((call for call in self._calls if call.times.step is step), None)
        if call is None:
            yield Phase(step.name, rest)
            return
        total = sum(call.phases.values())
        scale = rest / total if total > rest else 1  # Bazel has another clock.
        yield from (Phase(name, seconds * scale, step.name) for name, seconds in call.phases.items())
        if rest - total >= _SHORTEST_REST:
            yield Phase(_REST if step.code_is_bazels else _PROGRAM, rest - total, step.name)

    def _cores(self, step: StepResult) -> int:
        if step.where == "container":
            return cores.in_container(self._config.settings.docker.args)
        return cores.on_host()


def of_steps(result: Result) -> Timing:
    """Return the phases of a run that has no timing. The steps of a matrix or a merge are of no one run."""
    steps = [step for step in result.steps if step.seconds]
    if not steps or (result.record and result.record.parts):
        return Timing()
    phases = [Phase(SELECTION, steps[0].start)] if result.affected else []
    phases += (Phase(step.name, step.seconds) for step in steps)
    timing = Timing(_with_other(phases, result.seconds))
    return timing if timing.is_plausible else Timing()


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


def _longest(seconds: Sequence[float], most: int) -> list[int]:
    """Return the places of the longest few, in order."""
    return sorted(heapq.nlargest(most, range(len(seconds)), seconds.__getitem__))
