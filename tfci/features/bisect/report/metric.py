"""What the report of a bisection shows of a metric: its values in words, as a chart, and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfci.features.bisect.result import BisectResult
from tfci.features.bisect.search.model import Estimate, Measurements, MetricStep
from tfci.features.bisect.spec import SECONDS, WHEEL_SIZE
from tfci.util.units import format_size

_CHART_WIDTH = 24
_SIGNIFICANT_DIGITS = 4
# A rest of less than this share of the whole change is not worth a sentence.
_NOTABLE_REST = 0.05


def format_number(metric: str, value: float, *, is_exact: bool = False) -> str:
    """Format one value of a metric, with its unit."""
    if metric == WHEEL_SIZE:
        return f"{round(value):,} B"
    return f"{value:,.{12 if is_exact else _digits(value)}g}{_unit(metric)}"


def format_estimate(metric: str, estimate: Estimate, *, signed: bool = False) -> str:
    """Format a value with its 95% interval, to as many decimals as that warrants."""
    sign = "+" if signed and estimate.value > 0 else ""
    if not estimate.error:
        return sign + format_number(metric, estimate.value, is_exact=True)
    decimals = max(0, 1 - math.floor(math.log10(estimate.margin)))
    return f"{sign}{estimate.value:,.{decimals}f} +/- {estimate.margin:,.{decimals}f}{_unit(metric)}"


def _unit(metric: str) -> str:
    return {SECONDS: " s", WHEEL_SIZE: " B"}.get(metric, "")


def _digits(value: float) -> int:
    return min(max(_SIGNIFICANT_DIGITS, len(f"{abs(value):.0f}")), 15)


def _describe_change(metric: str, change: Estimate, before: float) -> str:
    also = [f"{change.value / abs(before):+.1%}"] if before else []
    if metric == WHEEL_SIZE and abs(change.value) >= 1024:
        also.insert(0, format_size(abs(round(change.value))))
    text = format_estimate(metric, change, signed=True)
    return f"{text} ({', '.join(also)})" if also else text


def step_rows(result: BisectResult, step: MetricStep) -> list[tuple[str, str]]:
    """Return the values on the two sides of a step, and how much of the whole change it explains."""
    found = result.state.measurements
    assert found
    share = f"{found.share_of(step):.0%} of the whole change"
    if found.whole and 0 < abs(found.whole.minus(step.change).value) <= found.whole.minus(step.change).margin:
        share += ", which is all of it within the noise"
    return [
        ("Before", format_estimate(result.metric, step.before)),
        ("After", format_estimate(result.metric, step.after)),
        ("Change", _describe_change(result.metric, step.change, step.before.value)),
        ("Explains", share),
    ]


def sentences(result: BisectResult) -> Iterator[str]:
    """Say how the ends compare, and what the steps leave unexplained."""
    found, metric, state = result.state.measurements, result.metric, result.state
    if not (found and found.whole) or state.next_commit:
        return
    old, new = found.by_commit[state.line[0]], found.by_commit[state.line[-1]]
    ends = f"{format_estimate(metric, old)} at the good end and {format_estimate(metric, new)} at the bad end"
    if found.resolution is not None:
        relation = "could not be told apart" if state.verdict == "undecided" else "do not differ"
        yield f"The ends {relation}: it is {ends}."
        yield _describe_resolution(metric, found.resolution, old.value)
        return
    yield f"It is {ends}: {_describe_change(metric, found.whole, old.value)}."
    if state.verdict == "no-culprit":
        course = "slow growth" if found.whole.value > 0 else "a slow decline"
        yield f"That is {course} with no jump: no one {result.noun} stands out."
    elif found.steps and (rest := _rest(found)):
        others = f"other {result.noun}s"
        if rest < 0:
            yield f"{others.capitalize()} took some of the jumps' change back."
        elif found.is_gradual:
            yield f"The remaining {rest:.0%} is spread over {others}, of which none stands out."
        else:
            yield f"Noise hides where the remaining {rest:.0%} is. There may be another jump."


def _describe_resolution(metric: str, resolution: float, value: float) -> str:
    if not resolution:
        return "The number did not vary, so any change in it would have shown."
    relative = f" ({resolution / abs(value):.1%})" if value else ""
    return f"The noise leaves room for a change of up to {format_number(metric, resolution)}{relative}."


def _rest(found: Measurements) -> float:
    """Return the share of the whole change that is in no step, or 0 if that may be noise or is small."""
    assert found.whole
    rest = found.whole
    for step in found.steps:
        rest = rest.minus(step.change)
    share = rest.value / found.whole.value if found.whole.value else 0.0
    return share if abs(rest.value) > rest.margin and abs(share) >= _NOTABLE_REST else 0.0


@dataclass(frozen=True)
class Scale:
    """The span of a chart's axis, which holds every value with its interval."""

    low: float
    high: float

    @classmethod
    def of(cls, found: Measurements) -> "Scale":
        values = found.by_commit.values()
        low = min((one.value - one.margin for one in values), default=0.0)
        return cls(low, max((one.value + one.margin for one in values), default=0.0))

    def place(self, value: float) -> float:
        """Return where a value is on the axis, from 0 to 1."""
        return (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5

    def track(self, estimate: Estimate) -> str:
        """Return one row of the terminal's chart: a dot at the value, on a line as long as its interval."""
        low, middle, high = (
            round(self.place(estimate.value + side * estimate.margin) * (_CHART_WIDTH - 1))
            for side in (-1, 0, 1)
        )
        return f"{'·' * low}{'─' * (middle - low)}●{'─' * (high - middle)}".ljust(_CHART_WIDTH, "·")


def document(result: BisectResult) -> dict[str, Any] | None:
    """Return the `metric` of the JSON."""
    found, line = result.state.measurements, result.state.line
    if found is None:
        return None
    return {
        "name": result.metric,
        "good": _interval(found.by_commit.get(line[0])),
        "bad": _interval(found.by_commit.get(line[-1])),
        "gradual": found.is_gradual and not found.steps,
        "resolution": found.resolution if result.state.verdict == "no-culprit" else None,
    }


def step_document(result: BisectResult, step: MetricStep | None) -> dict[str, Any]:
    """Return what a culprit's JSON has of its step."""
    found = result.state.measurements
    if not (found and step):
        return {}
    return {"before": _interval(step.before), "after": _interval(step.after), "share": found.share_of(step)}


def _interval(estimate: Estimate | None) -> dict[str, float] | None:
    if estimate is None:
        return None
    value, margin = estimate.value, estimate.margin
    return {"value": value, "low": value - margin, "high": value + margin}
