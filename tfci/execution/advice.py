"""What would make a call of Bazel faster, where its numbers show that."""

from collections.abc import Iterator
from statistics import fmean

from tfci.execution.timed_calls import EXECUTION, FETCHING, TimedCall, shown
from tfci.masking import Masker
from tfci.result import Advice, Chart
from tfci.util.units import format_duration

_LONG = 10  # Seconds. Nothing that is shorter is worth advice.
_LONG_EXECUTION = 60
_MOSTLY = 0.85


def of_call(call: TimedCall, chart: Chart, masker: Masker, *, keeps_cache: bool) -> Iterator[Advice]:
    """Yield the advice on a call. With `keeps_cache`, the project has a `cache.dir` already."""
    found, step, whole = call.trace, call.times.step.name, sum(call.phases.values())
    if found.gc_seconds >= max(_LONG, whole / 10):
        text = (
            f"Bazel's server paused for {format_duration(found.gc_seconds)} to collect garbage. "
            "Give it a larger heap, with `startup --host_jvm_args=-Xmx...` in .bazelrc."
        )
        yield Advice("garbage-collection", text, step)
    if call.phases[FETCHING] >= max(_LONG, whole / 5) and found.slowest_fetch:
        fetch = shown(found.slowest_fetch, masker)
        text = (
            f"No action ran for {format_duration(call.phases[FETCHING])} while Bazel fetched repositories. "
            f"The slowest was {fetch.action} ({format_duration(fetch.seconds)})."
        )
        remedy = "" if keeps_cache else " On a new runner, a restored cache.dir saves the downloads."
        yield Advice("fetching", text + remedy, step)
    if not (call.times.cache.executed and found.critical_path):
        return
    execution, path = call.phases[EXECUTION], found.critical_path_seconds
    if path >= max(_LONG, _MOSTLY * execution):
        longest = shown(max(found.critical_path), masker)
        text = (
            f"The critical path took {format_duration(min(path, execution))} of the "
            f"{format_duration(execution)} of execution, so more cores would not shorten it, unless its "
            "actions use several. Speed up or split the longest: "
            f"{longest.action} ({format_duration(longest.seconds)})."
        )
        yield Advice("critical-path", text, step)
    elif execution >= _LONG_EXECUTION and path <= execution / 3 and _is_saturated(chart):
        text = (
            f"The cores were busy for most of the {format_duration(execution)} of execution, and the "
            f"critical path took only {format_duration(path)}. More cores, or shards, would shorten it."
        )
        yield Advice("cores", text, step)


def _is_saturated(chart: Chart) -> bool:
    """Return whether this machine's cores had actions to run, and were busy, during the execution."""
    columns = zip(chart.phases, chart.running, chart.cpu, strict=True)
    busy = [min(running, cpu or 0, chart.cores) for phase, running, cpu in columns if phase == EXECUTION]
    return not chart.is_remote and bool(busy) and fmean(busy) >= _MOSTLY * chart.cores
