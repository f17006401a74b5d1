"""tfci wheel: check and compare any wheels, with no checkout or container."""

from dataclasses import replace
from pathlib import Path

import click

from tfci.cli import formats
from tfci.errors import CheckFailed
from tfci.findings import printable
from tfci.release.wheels.check import check_wheel
from tfci.release.wheels.diff import WheelDiff, diff_wheels
from tfci.release.wheels.report import WheelReport
from tfci.release.wheels.rules import CHECKS, Growth, Rules
from tfci.report.findings import diff_lines, wheel_lines
from tfci.report.screen import STDERR, Screen
from tfci.units import parse_size

_PATH = click.Path(path_type=Path)


@click.group("wheel")
def command() -> None:
    """Check wheels, or see why one grew."""


@command.command()
@click.argument("wheels", metavar="WHEEL...", nargs=-1, required=True, type=_PATH)
@click.option(
    "--size-limit",
    metavar="SIZE",
    type=parse_size,
    help="The largest size that passes: 260M, 260MB or bytes.",
)
@click.option(
    "--only",
    metavar="CHECK",
    multiple=True,
    help=f"Run only these of {', '.join(CHECKS)}. Repeat, or use commas.",
)
@click.option("--baseline", metavar="OLD", type=_PATH, help="An earlier wheel to measure growth from.")
@click.option(
    "--max-growth",
    metavar="AMOUNT",
    type=Growth.parse,
    help="The most growth since OLD that passes: 2% or 5M.",
)
@formats.option()
def check(
    wheels: tuple[Path, ...],
    size_limit: int | None,
    only: tuple[str, ...],
    baseline: Path | None,
    max_growth: Growth | None,
    output_format: str,
) -> None:
    """Check size, integrity, metadata and platform.

    With no --size-limit, the profiles in $TFCI give it. Exits with 1 if a check fails,
    and with 2 if a file is no readable wheel.
    """
    rules = _configured_rules() if size_limit is None else Rules(size_limit=size_limit)
    rules = replace(rules, baseline=baseline, max_growth=max_growth)
    if only:
        rules = replace(rules, checks=[name.strip() for name in ",".join(only).split(",")], must_run=True)

    if output_format == "json":
        reports = [check_wheel(wheel, rules) for wheel in wheels]
        formats.print_json(_check_document(reports), one_line=True)
    else:
        reports = [_check_and_print(wheel, rules) for wheel in wheels]
    if failed := [report for report in reports if not report.ok]:
        raise CheckFailed("\n".join(map(_failure, failed)))


@command.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@formats.option()
def diff(old: Path, new: Path, output_format: str) -> None:
    """Show what was added, removed and changed, by compressed size."""
    result = diff_wheels(old, new)
    if output_format == "json":
        formats.print_json(_diff_document(result), one_line=True)
    else:
        Screen().lines(diff_lines(result))


def _configured_rules() -> Rules:
    """Return the profile list's limits. With none, TensorFlow's older table serves, in any folder."""
    from tfci.cli import options
    from tfci.profiles.compose import tensorflow_settings

    config = options.load_config(options.make_selection())
    wheel = config.settings.wheel
    table = wheel.limit_table or tensorflow_settings(config.checkout).wheel.limit_table
    return Rules(size_limit=wheel.size_limit, limits_by_name=table, excludes=wheel.audit_excludes)


def _check_and_print(wheel: Path, rules: Rules) -> WheelReport:
    progress = Screen(STDERR)
    progress.status(lambda: f"Checking {printable(wheel.name)}")  # auditwheel takes minutes on a large one.
    try:
        report = check_wheel(wheel, rules)
    finally:
        progress.status(None)
    Screen().lines(wheel_lines(report))
    return report


def _failure(report: WheelReport) -> str:
    return f"{printable(report.path.name)} failed: {', '.join(finding.check for finding in report.failures)}."


def _check_document(reports: list[WheelReport]) -> dict[str, object]:
    wheels = [
        {
            "path": str(report.path),
            "ok": report.ok,
            "size": report.size,
            "limit": report.limit,
            "checks": [
                {"name": f.check, "status": f.status, "message": "\n".join([f.message, *f.details])}
                for f in report.findings
            ],
        }
        for report in reports
    ]
    return {"schema": 1, "ok": all(report.ok for report in reports), "wheels": wheels}


def _diff_document(result: WheelDiff) -> dict[str, object]:
    return {
        "schema": 1,
        "old": {"path": str(result.old), "size": result.old_size},
        "new": {"path": str(result.new), "size": result.new_size},
        "growth": result.growth,
        "members": [
            {"change": c.kind, "name": c.name, "old_name": c.old_name, "growth": c.growth}
            for c in result.changes
        ],
    }
