"""tfci wheel: check and compare any wheels, with no checkout or container."""

import json
from dataclasses import replace
from pathlib import Path

import click

from tfci.errors import CheckFailed
from tfci.release.wheels import ALL, Growth, Rules, WheelDiff, WheelReport, check_wheel, diff_wheels
from tfci.release.wheels.charts import printable
from tfci.units import parse_size

_PATH = click.Path(path_type=Path)
_format_option = click.option(
    "--format", "output", type=click.Choice(["text", "json"]), default="text", help="How to print the result."
)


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
    help=f"Run only these of {', '.join(ALL)}. Repeat, or use commas.",
)
@click.option("--baseline", metavar="OLD", type=_PATH, help="An earlier wheel to measure growth from.")
@click.option(
    "--max-growth",
    metavar="AMOUNT",
    type=Growth.parse,
    help="The most growth since OLD that passes: 2% or 5M.",
)
@_format_option
def check(
    wheels: tuple[Path, ...],
    size_limit: int | None,
    only: tuple[str, ...],
    baseline: Path | None,
    max_growth: Growth | None,
    output: str,
) -> None:
    """Check size, integrity, metadata and platform.

    With no --size-limit, the profiles in $TFCI give it. Exits with 1 if a check fails,
    and with 2 if a file is no readable wheel.
    """
    rules = _configured_rules() if size_limit is None else Rules(size_limit=size_limit)
    rules = replace(rules, baseline=baseline, max_growth=max_growth)
    if only:
        rules = replace(rules, checks=[name.strip() for name in ",".join(only).split(",")], must_run=True)

    if output == "json":
        reports = [check_wheel(wheel, rules) for wheel in wheels]
        click.echo(json.dumps(_check_document(reports)))
    else:
        reports = [_check_and_print(wheel, rules) for wheel in wheels]
    if failed := [report for report in reports if not report.ok]:
        raise CheckFailed("\n".join(map(_failure, failed)))


@command.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@_format_option
def diff(old: Path, new: Path, output: str) -> None:
    """Show what was added, removed and changed, by compressed size."""
    result = diff_wheels(old, new)
    if output == "json":
        click.echo(json.dumps(_diff_document(result)))
    else:
        from tfci.report.wheels import print_diff

        print_diff(result)


def _configured_rules() -> Rules:
    """The profile list's limit. With none, TensorFlow's older table serves, in any folder."""
    from tfci.cli import options
    from tfci.profiles.compose import tensorflow_settings

    config = options.configured(options.selection_of())
    wheel = config.settings.wheel
    table = wheel.limits_by_name or tensorflow_settings(config.checkout).wheel.limits_by_name
    by_name = [(entry.name, entry.limit or 0) for entry in table]
    return Rules(size_limit=wheel.size_limit, limits_by_name=by_name, excludes=wheel.audit_excludes)


def _check_and_print(wheel: Path, rules: Rules) -> WheelReport:
    from tfci.report.wheels import checking, print_report

    with checking(wheel.name):
        report = check_wheel(wheel, rules)
    print_report(report)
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
