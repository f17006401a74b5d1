"""Where a run's time went: the lines for the terminal, and the shapes of the page's timeline."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tfci.execution.timed_calls import ANALYSIS, EXECUTION, FETCHING, LAUNCH
from tfci.execution.timing import of_steps
from tfci.report.text import Line, table
from tfci.result import ActionTime, Chart, NearTimeout, Phase, Result, Timing
from tfci.util.units import format_duration

_SHORTEST_SHOWN = 0.05  # Anything shorter would read 0.0s.
_MOST_PATH_LINES = 10
_MOST_OTHER_LINES = 5
_TONES = {LAUNCH: "launch", FETCHING: "fetching", ANALYSIS: "analysis", EXECUTION: "execution"}


class Bar(NamedTuple):
    """A stretch of a timeline, in percent of its width."""

    start: float
    width: float
    tone: str
    title: str


class Row(NamedTuple):
    """A phase, with its place in the whole run in percent."""

    name: str
    seconds: float
    start: float
    width: float
    tone: str


def of_result(result: Result) -> Timing:
    """Return a run's timing. For a run of an earlier release, that is the phases which its steps give."""
    return result.timing or of_steps(result)


def lines(timing: Timing) -> list[Line]:
    """Return the timing as `tfci explain` prints it."""
    phases: list[Line] = [
        [_time(row.seconds), (f"{row.width:3.0f}%", "dim"), (row.name, "")] for row in rows(timing.phases)
    ]
    path = visible(timing.critical_path)
    longest = sorted(path, key=lambda step: -step.seconds)[:_MOST_PATH_LINES]
    shown = [step for step in path if any(step is one for one in longest)]
    part = f", of which the longest {len(shown)} steps are" if len(shown) < len(path) else ""
    tests: list[Line] = [
        [_time(test.seconds), (f"of {format_duration(test.timeout)}", "dim"), (describe_test(test), "")]
        for test in timing.near_timeout[:_MOST_OTHER_LINES]
    ]
    sections = {
        "Where the time went": phases,
        f"Critical path, {format_duration(timing.critical_path_seconds)}{part}": _action_lines(shown),
        "Slowest actions": _action_lines(timing.slowest_actions[:_MOST_OTHER_LINES]),
        "Tests close to their timeout": tests,
        "Advice": [[(describe_advice(timing, one.text, one.step), "")] for one in timing.advice],
    }
    found: list[Line] = []
    for heading, section in sections.items():
        if section:
            found += [[], [(heading, "bold")], *([("  ", ""), *line] for line in table(section))]
    return found[1:]


def _time(seconds: float) -> tuple[str, str]:
    return f"{format_duration(seconds):>7}", ""


def _action_lines(actions: Sequence[ActionTime]) -> list[Line]:
    return [[_time(one.seconds), (one.action, ""), (label_beside(one), "dim")] for one in actions]


def visible(actions: Sequence[ActionTime]) -> list[ActionTime]:
    """Return the actions that are long enough to show."""
    return [action for action in actions if action.seconds >= _SHORTEST_SHOWN]


def label_beside(action: ActionTime) -> str:
    """Return an action's label, unless its description has that."""
    return "" if action.label in action.action.split() else action.label


def describe_test(test: NearTimeout) -> str:
    shard = f", shard {test.shard}" if test.shard else ""
    return f"{test.label}{shard}{', which timed out once' if test.timed_out else ''}"


def describe_advice(timing: Timing, text: str, step: str) -> str:
    return f"In '{step}': {text}" if _has_several_calls(timing.phases) else text


def _has_several_calls(phases: Sequence[Phase]) -> bool:
    return len({phase.step for phase in phases if phase.step}) > 1


def rows(phases: Sequence[Phase]) -> list[Row]:
    """Return the phases that are long enough to show."""
    whole, start, found = sum(phase.seconds for phase in phases), 0.0, []
    names_steps = _has_several_calls(phases)
    for phase in phases:
        if phase.seconds >= _SHORTEST_SHOWN:
            name = f"{phase.step}: {phase.name}" if phase.step and names_steps else phase.name
            tone = _TONES.get(phase.name, "outside") if phase.step else "outside"
            left, width = (round(100 * seconds / whole, 2) for seconds in (start, phase.seconds))
            found.append(Row(name, phase.seconds, left, width, tone))
        start += phase.seconds
    return found


class Drawing:
    """The shapes of one chart, in a box of 100 by 100."""

    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        self.seconds = chart.launch + chart.seconds
        self.most_running = max(chart.cores, round(max(chart.running, default=0)))

    def phases(self) -> Iterator[Bar]:
        yield self._bar(-self.chart.launch, 0, _TONES[LAUNCH], LAUNCH)
        column = 0
        for name, columns in groupby(self.chart.phases):
            start, column = column, column + len(list(columns))
            yield self._bar(start * self.chart.column, column * self.chart.column, _TONES[name], name)

    def path(self) -> Iterator[Bar]:
        for start, step in self.chart.path:
            title = f"{step.action}: {format_duration(step.seconds)}"
            yield self._bar(start, start + step.seconds, "critical", title)

    def running(self) -> str:
        return self._area(self.chart.running, self.most_running)

    def room(self) -> str:
        """The area of one action for each core, during the execution. It shows where a core had none."""
        cores = 0 if self.chart.is_remote else self.chart.cores
        return self._area([cores * (phase == EXECUTION) for phase in self.chart.phases], self.most_running)

    def busy(self) -> str:
        return self._area(self.chart.cpu, self.chart.cores)

    def measured(self) -> str:
        """The area for which the load is known. What the busy cores leave of it was idle."""
        return self._area([None if cpu is None else 1 for cpu in self.chart.cpu], 1)

    def idle_share(self) -> float | None:
        known = [min(cpu / self.chart.cores, 1) for cpu in self.chart.cpu if cpu is not None]
        return 1 - sum(known) / len(known) if known else None

    def _x(self, seconds: float) -> float:
        return round(min(100, max(0, 100 * (self.chart.launch + seconds) / self.seconds)), 2)

    def _bar(self, start: float, end: float, tone: str, title: str) -> Bar:
        return Bar(self._x(start), round(self._x(end) - self._x(start), 2), tone, title)

    def _area(self, values: Sequence[float | None], top: float) -> str:
        """Return an SVG path around some columns."""
        parts, column = [f"M{self._x(0):g} 100"], 0
        for y, columns in groupby(round(100 - 100 * min((value or 0) / top, 1)) for value in values):
            column += len(list(columns))
            parts.append(f"V{y}H{self._x(column * self.chart.column):g}")
        return "".join(parts) + "V100Z"
