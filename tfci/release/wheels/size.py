"""The checks of a wheel's size: against a limit, and against a baseline."""

from tfci.release.wheels.archive import Archive
from tfci.release.wheels.diff import WheelDiff
from tfci.release.wheels.folders import by_folder
from tfci.release.wheels.rules import Growth
from tfci.util.findings import Chart, Finding, Status
from tfci.util.units import format_size, format_size_change

WARN_FROM_PERCENT = 95


def check_size(archive: Archive, limit: int | None, origin: str) -> Finding:
    size = _exactly(archive.size)
    if limit is None:
        return Finding("size", Status.SKIPPED, f"{size}, not judged: no size limit applies to this wheel")
    if archive.size > limit:
        files = [(member.filename, member.compress_size) for member in archive.files]
        charts = [
            Chart.of_largest("Compressed size by folder", by_folder(files)),
            Chart.of_largest("Largest files", files),
        ]
        message = f"{size} is {_exactly(archive.size - limit)} over the limit of {format_size(limit)}"
        if origin:
            message += f", which comes from {origin}"
        return Finding("size", Status.FAILED, message, charts=charts)
    percent, left = archive.size * 100 // limit, format_size(limit - archive.size)
    return Finding(
        "size",
        Status.WARNING if percent >= WARN_FROM_PERCENT else Status.PASSED,
        f"{size} is {percent}% of the limit of {format_size(limit)}; {left} left",
    )


def check_growth(diff: WheelDiff, allowed: Growth | None) -> Finding:
    change = f"{format_size_change(diff.growth)} ({diff.percent:+.1f}%) since {diff.old.name}"
    if allowed is None:
        return Finding("growth", Status.SKIPPED, f"{change}, not judged: no limit on growth is set")
    excess = diff.growth - allowed.allowed(diff.old_size)
    if excess > 0:
        message = f"{change} is {_exactly(excess)} more than the {allowed} allowed"
        return Finding("growth", Status.FAILED, message, charts=diff.charts())
    return Finding("growth", Status.PASSED, f"{change} is within the {allowed} allowed")


def _exactly(size: int) -> str:
    return format_size(size) if size < 1024 else f"{format_size(size)} ({size:,} bytes)"
