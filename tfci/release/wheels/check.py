"""Checking one wheel: the rules, the report, and the checks of size. Each other check has a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.errors import UsageError, did_you_mean
from tfci.release.wheels.archive import Archive, Malformed, open_wheel
from tfci.release.wheels.diff import ProgressCallback, WheelDiff, by_folder, compare
from tfci.util.findings import Chart, Finding, Status, printable
from tfci.util.units import format_size, format_size_change, parse_size

CHECKS = ("size", "integrity", "metadata", "platform")
_WARN_FROM_PERCENT = 95


@dataclass(frozen=True)
class Growth:
    """How much larger than its baseline a wheel may be: a percentage, or bytes."""

    amount: Decimal
    percent: bool

    @classmethod
    def parse(cls, text: str) -> "Growth":
        if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%", text.strip()):
            return cls(Decimal(match[1]), percent=True)
        try:
            return cls(Decimal(parse_size(text)), percent=False)
        except ValueError:
            raise ValueError(f"'{text}' is neither a percentage nor a size; write 2% or 5M") from None

    def allowed(self, baseline: int) -> int:
        """Return the bytes by which a wheel of the baseline's size may grow."""
        return int(self.amount * baseline / 100 if self.percent else self.amount)

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else format_size(int(self.amount))


@dataclass(frozen=True)
class Rules:
    """Which checks run on a wheel, and their limits."""

    checks: Sequence[str] = CHECKS
    size_limit: int | None = None
    # Globs on the file name, for when there is no size_limit. The first match wins.
    limits_by_name: Sequence[tuple[str, int]] = ()
    # Where the limit was set, for the message of a wheel that is over it.
    limit_origin: str = ""
    # A policy that a Linux wheel must meet besides its own tags.
    platform: str | None = None
    # Libraries for auditwheel to ignore.
    excludes: Sequence[str] = ()
    # PyPI's rules, the Python tag and the growth are judged whenever these are set, whatever `checks` holds.
    for_pypi: bool = False
    python: str | None = None
    baseline: Path | None = None
    max_growth: Growth | None = None
    # Makes it an error, not a skip, when this machine cannot run a check that applies.
    must_run: bool = False

    def __post_init__(self) -> None:
        for name in self.checks:
            if name not in CHECKS:
                raise UsageError(
                    f"There is no wheel check '{name}'.{did_you_mean(name, CHECKS)}",
                    f"The checks are {', '.join(CHECKS)}.",
                )
        if self.max_growth and not self.baseline:
            raise UsageError("A limit on growth needs a wheel to compare with.", "Add --baseline OLD.whl.")

    def limit_for(self, name: str) -> int | None:
        """Return the size limit for a wheel's file name, if one applies."""
        if self.size_limit is not None:
            return self.size_limit
        return next((limit for glob, limit in self.limits_by_name if fnmatchcase(name, glob)), None)


@dataclass(frozen=True)
class WheelReport:
    """One wheel's size, the limit that applied to it, and what each check found."""

    path: Path
    size: int
    limit: int | None
    findings: Sequence[Finding]

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status is Status.FAILED]

    @property
    def ok(self) -> bool:
        return not self.failures

    def lines(self) -> list[str]:
        """Return the report as plain text, for a job's log."""
        lines = [self.path.name]
        for finding in self.findings:
            lines.append(f"  {finding.status:<8} {finding.check:<10} {finding.message}")
            lines += [f"    {detail}" for detail in finding.details]
            for chart in finding.charts:
                lines.append(f"    {chart.title}")
                lines += ["    " + "  ".join(cells) for cells in chart.cells()]
        return [printable(line) for line in lines]


def check_wheel(path: Path, rules: Rules, progress: ProgressCallback = lambda _: None) -> WheelReport:
    """Run the checks that the rules ask for. A file that is no readable zip raises UsageError."""
    limit = rules.limit_for(path.name)
    with open_wheel(path) as archive:
        findings = [_check_size(archive, limit, rules.limit_origin)] if "size" in rules.checks else []
        if rules.baseline:
            with open_wheel(rules.baseline) as baseline:
                findings.append(_check_growth(baseline, archive, rules, progress))
        names = [name for name in CHECKS if name in rules.checks and name != "size"]
        if rules.python:
            names.append("python")
        if rules.for_pypi:
            names.append("pypi")
        for name in names:
            try:
                findings.append(_check_contents(name, archive, rules))
            except Malformed as problem:
                findings.append(Finding.of_problems(name, [str(problem)]))
        return WheelReport(path, archive.size, limit, findings)


def _check_size(archive: Archive, limit: int | None, origin: str) -> Finding:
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
        Status.WARNING if percent >= _WARN_FROM_PERCENT else Status.PASSED,
        f"{size} is {percent}% of the limit of {format_size(limit)}; {left} left",
    )


def _check_growth(baseline: Archive, archive: Archive, rules: Rules, progress: ProgressCallback) -> Finding:
    """Judge the growth. Only a failure is worth the time that it takes to open the libraries."""
    diff = compare(baseline, archive)
    finding = _judge_growth(diff, rules.max_growth)
    if finding.status is not Status.FAILED:
        return finding
    from tfci.release.wheels.deep_diff import look_inside

    deep = look_inside(baseline, archive, diff, progress)
    return replace(finding, details=deep.notes(), charts=[*finding.charts, *deep.charts()])


def _judge_growth(diff: WheelDiff, allowed: Growth | None) -> Finding:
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


def _check_contents(name: str, archive: Archive, rules: Rules) -> Finding:
    # Imported here so that a check of size alone does not pay for them.
    from tfci.release.wheels import integrity, metadata, policy

    match name:
        case "integrity":
            return integrity.check_integrity(archive)
        case "metadata":
            return metadata.check_metadata(archive)
        case "platform":
            return policy.check_platform(archive, rules.platform, rules.excludes, must_run=rules.must_run)
        case "pypi":
            from tfci.release.wheels.pypi import check_pypi

            return check_pypi(archive)
        case _:
            return metadata.check_python(archive, rules.python or "")
