"""Showing the findings of `doctor` and of wheel checks, and the differences between two wheels."""

import sys
from collections.abc import Iterator, Sequence

from tfci.release.wheels.check import WheelReport
from tfci.release.wheels.diff import WheelDiff
from tfci.report.text import Line, counted
from tfci.util.findings import Chart, Finding, Status, printable
from tfci.util.units import format_size, format_size_change

_PROGRESS_WIDTH = 30
_STYLES = {Status.PASSED: "green", Status.WARNING: "yellow", Status.FAILED: "bold red", Status.SKIPPED: "dim"}


def doctor_lines(finding: Finding) -> Iterator[Line]:
    """Yield one of doctor's findings, and its fix."""
    status = "ok" if finding.status is Status.PASSED else finding.status
    yield [(f"{status:<9}", _STYLES[finding.status]), (f"{finding.check:<8}", "bold"), (finding.message, "")]
    if finding.fix:
        yield [(f"{'':<9}{'fix':<8}", "cyan"), (finding.fix, "")]


def wheel_lines(report: WheelReport) -> Iterator[Line]:
    """Yield a wheel's findings, with their details and charts."""
    yield [(printable(report.path.name), "bold")]
    for finding in report.findings:
        status = (f"  {finding.status:<8} ", _STYLES[finding.status])
        yield [status, (f"{finding.check:<10} ", "bold"), (printable(finding.message), "")]
        for detail in finding.details:
            yield [(f"    {printable(detail)}", "")]
        for chart in finding.charts:
            yield from _chart_lines(chart, indent="    ")
        if finding.charts:
            yield []


def diff_lines(diff: WheelDiff) -> Iterator[Line]:
    """Yield the sizes of two wheels, and where they differ."""
    for side, path, size in (("old", diff.old, diff.old_size), ("new", diff.new, diff.new_size)):
        yield [(f"{side:<8}", "dim"), (f"{format_size(size):>11}  {printable(path.name)}", "")]
    yield [(f"{'growth':<8}{format_size_change(diff.growth):>11}  {diff.percent:+.1f}%", "bold")]
    yield []
    if not diff.changes:
        yield [("No file differs.", "")]
        return
    for kind in ("added", "removed", "changed"):
        sizes = [change.growth for change in diff.changes if change.kind == kind]
        yield [
            (f"{kind:<8}", "dim"),
            (f"{format_size_change(sum(sizes)):>11}  {counted(len(sizes), 'file')}", ""),
        ]
    yield [(f"{'other':<8}", "dim"), (f"{format_size_change(diff.overhead):>11}  zip headers", "")]
    for chart in diff.charts():
        yield from _chart_lines(chart, indent="")


def deep_lines(charts: Sequence[Chart], notes: Sequence[str]) -> Iterator[Line]:
    """Yield what `wheel diff --deep` adds."""
    for chart in charts:
        yield from _chart_lines(chart, indent="")
    if notes:
        yield []
    for note in notes:
        yield [("Note: ", "bold yellow"), (printable(note), "")]


def progress_bar(share: float) -> str:
    filled = round(share * _PROGRESS_WIDTH)
    return f"[{(_block() * filled).ljust(_PROGRESS_WIDTH)}] {share:.0%}"


def _block() -> str:
    return "█" if sys.getfilesystemencoding() == "utf-8" else "#"


def _chart_lines(chart: Chart, indent: str) -> Iterator[Line]:
    yield []
    yield [(indent + printable(chart.title), "bold")]
    for (_, size), (amount, bar, label) in zip(chart.rows, chart.cells(_block()), strict=True):
        colour = "cyan"
        if chart.signed:
            colour = "red" if size > 0 else "green"
        yield [(f"{indent}{amount}  ", ""), (bar, colour), (f"  {label}", "")]
