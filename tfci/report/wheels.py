"""Wheel checks and diffs on a terminal."""

from contextlib import AbstractContextManager, nullcontext

from rich.console import Console
from rich.text import Text

from tfci.release.wheels import Status, WheelDiff, WheelReport
from tfci.release.wheels.charts import Chart, format_change, printable
from tfci.units import format_size

_STYLES = {Status.PASSED: "green", Status.WARNING: "yellow", Status.FAILED: "bold red", Status.SKIPPED: "dim"}


def checking(name: str) -> AbstractContextManager[object]:
    """A spinner, since auditwheel takes minutes on a large wheel."""
    console = Console(stderr=True)
    return console.status(Text(f"Checking {printable(name)}")) if console.is_terminal else nullcontext()


def print_report(report: WheelReport) -> None:
    console = Console()
    _line(console, (report.path.name, "bold"))
    for finding in report.findings:
        status = (f"  {finding.status:<8} ", _STYLES[finding.status])
        _line(console, status, (f"{finding.check:<10} ", "bold"), (finding.message, ""))
        for detail in finding.details:
            _line(console, (f"    {detail}", ""))
        for chart in finding.charts:
            _chart(console, chart, indent="    ")
        if finding.charts:
            console.line()


def print_diff(diff: WheelDiff) -> None:
    console = Console()
    for side, path, size in (("old", diff.old, diff.old_size), ("new", diff.new, diff.new_size)):
        _line(console, (f"{side:<8}", "dim"), (f"{format_size(size):>11}  {path.name}", ""))
    _line(console, (f"{'growth':<8}{format_change(diff.growth):>11}  {diff.percent:+.1f}%", "bold"))
    console.line()
    if not diff.changes:
        _line(console, ("No file differs.", ""))
        return
    for kind in ("added", "removed", "changed"):
        sizes = [change.growth for change in diff.changes if change.kind == kind]
        count = f"{len(sizes):,} file{'' if len(sizes) == 1 else 's'}"
        _line(console, (f"{kind:<8}", "dim"), (f"{format_change(sum(sizes)):>11}  {count}", ""))
    _line(console, (f"{'other':<8}", "dim"), (f"{format_change(diff.overhead):>11}  zip headers", ""))
    for chart in diff.charts():
        _chart(console, chart, indent="")


def _chart(console: Console, chart: Chart, indent: str) -> None:
    console.line()
    _line(console, (indent + chart.title, "bold"))
    cells = chart.cells("#" if console.options.ascii_only else "█")
    for (_, size), (amount, bar, label) in zip(chart.rows, cells, strict=True):
        color = "cyan" if not chart.signed else "red" if size > 0 else "green"
        _line(console, (f"{indent}{amount}  ", ""), (bar, color), (f"  {label}", ""))


def _line(console: Console, *parts: tuple[str, str]) -> None:
    """Print (text, style) parts. As Text, nothing from a wheel is read as markup."""
    line = Text()
    for text, style in parts:
        line.append(
            printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style
        )
    console.print(line, soft_wrap=True)
