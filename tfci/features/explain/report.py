"""What `tfci explain` prints."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tfci.report import causes, summary, timing
from tfci.report.text import Line, counted
from tfci.result import Rebuild, Result
from tfci.util.units import format_names

_CAUSES_SHOWN = 15


def document(run: str, result: Result, rebuild: Rebuild) -> dict[str, Any]:
    """Return the JSON of an explanation."""
    return {"schema": 1, "run": run, **asdict(rebuild), **asdict(timing.of_result(result))}


def lines(run: str, result: Result, rebuild: Rebuild) -> Iterator[Line]:
    """Yield the causes, and then where the time went."""
    yield [(f"Run {run}: ", "bold"), (summary.headline(result), "")]
    yield []
    yield from _causes(rebuild)
    yield []
    yield from timing.lines(timing.of_result(result))


def _causes(rebuild: Rebuild) -> Iterator[Line]:
    if not rebuild.causes:
        yield [("It executed no action.", "")]
        return
    total = counted(sum(cause.actions for cause in rebuild.causes), "action")
    runs = "run" if len(rebuild.against) == 1 else "runs"
    against = f", against {runs} {format_names(rebuild.against)}" if rebuild.against else ""
    yield [(f"Why it executed {total}", "bold"), (against, "")]
    for cause in rebuild.causes[:_CAUSES_SHOWN]:
        yield [("  ", ""), (causes.title(cause), "bold"), (f": {causes.cost(cause)}", "")]
        if cause.detail:
            yield [("    ", ""), (cause.detail, "")]
        if cause.origin:
            yield [("    from  ", "dim"), (cause.origin, "")]
        if cause.targets:
            yield [("    in    ", "dim"), (", ".join(cause.targets), "")]
    if rest := rebuild.causes[_CAUSES_SHOWN:]:
        actions = counted(sum(cause.actions for cause in rest), "action")
        yield [(f"  {counted(len(rest), 'more cause')}, with {actions}. --format json lists them.", "dim")]
