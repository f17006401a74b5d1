"""tfci wheel: check and compare any wheels, with no checkout or container."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfci.cli import formats
from tfci.errors import CheckFailed, UsageError
from tfci.release.wheels.archive import open_wheel
from tfci.release.wheels.check import CHECKS, Growth, Rules, WheelReport, check_wheel
from tfci.release.wheels.diff import ProgressCallback, WheelDiff, compare
from tfci.report.findings import deep_lines, diff_lines, progress_bar, wheel_lines
from tfci.report.screen import STDERR, Screen
from tfci.util.findings import Row, printable
from tfci.util.units import parse_size

if TYPE_CHECKING:
    from tfci.release.wheels.deep_diff import DeepDiff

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
@click.option(
    "-p",
    "--profiles",
    metavar="LIST",
    multiple=True,
    help="The profiles to use, separated by commas. Default: $TFCI.",
)
@click.option(
    "--set",
    "sets",
    metavar="KEY=VALUE",
    multiple=True,
    help="Override a setting; KEY+=VALUE appends to a list.",
)
@formats.option()
def check(
    wheels: tuple[Path, ...],
    size_limit: int | None,
    only: tuple[str, ...],
    baseline: Path | None,
    max_growth: Growth | None,
    profiles: tuple[str, ...],
    sets: tuple[str, ...],
    output_format: str,
) -> None:
    """Check size, integrity, metadata and platform.

    Without --size-limit, the profiles give the limit. Exits with 1 if a check fails,
    and with 2 if a file cannot be read as a wheel.
    """
    rules = Rules(
        size_limit=size_limit, limit_origin="--size-limit", baseline=baseline, max_growth=max_growth
    )
    if only:
        rules = replace(rules, checks=[name.strip() for name in ",".join(only).split(",")], must_run=True)
    if size_limit is None or "platform" in rules.checks:
        rules = _with_settings(rules, profiles, sets)

    if output_format == "json":
        reports = [_check(wheel, rules) for wheel in wheels]
        formats.print_json(_check_document(reports), one_line=True)
    else:
        reports = [_check_and_print(wheel, rules) for wheel in wheels]
    if failed := [report for report in reports if not report.ok]:
        raise CheckFailed("\n".join(map(_failure, failed)))


@command.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option("--deep", is_flag=True, help="Also open the ELF libraries that changed, and the large folders.")
@formats.option()
def diff(old: Path, new: Path, deep: bool, output_format: str) -> None:
    """Show what was added, removed and changed, by compressed size."""
    inside = None
    with open_wheel(old) as before, open_wheel(new) as after:
        result = compare(before, after)
        if deep:
            from tfci.release.wheels.deep_diff import look_inside

            with _status("Reading the libraries") as progress:
                inside = look_inside(before, after, result, progress)
    if output_format == "json":
        formats.print_json(_diff_document(result, inside), one_line=True)
        return
    Screen().lines(diff_lines(result))
    if inside:
        Screen().lines(deep_lines(inside.charts(), inside.notes()))


def _with_settings(rules: Rules, profiles: tuple[str, ...], sets: tuple[str, ...]) -> Rules:
    """Add the profile list's excludes and limit. With none, TensorFlow's older table serves."""
    from tfci.cli import options
    from tfci.profiles.compose import tensorflow_settings

    try:
        config = options.load_config(options.make_selection(profiles, sets))
    except UsageError as error:
        if rules.size_limit is None or profiles or sets:
            raise
        options.messages().warn(f"No wheel.audit_excludes apply. {error.message}")
        return rules
    wheel = config.settings.wheel
    rules = replace(rules, excludes=wheel.audit_excludes)
    if rules.size_limit is not None:
        return rules
    origin = config.size_limit_origin() or "tfci's limits for TensorFlow; --size-limit sets another"
    table = wheel.limit_table or tensorflow_settings(config.checkout).wheel.limit_table
    return replace(rules, size_limit=wheel.size_limit, limits_by_name=table, limit_origin=origin)


@contextmanager
def _status(text: str) -> Iterator[ProgressCallback]:
    """Show a text on the terminal during the block, with a bar once there is progress."""
    screen, shown = Screen(STDERR), text

    def progress(share: float) -> None:
        nonlocal shown
        shown = f"{progress_bar(share)}  {text}"

    screen.status(lambda: shown)
    try:
        yield progress
    finally:
        screen.status(None)


def _check(wheel: Path, rules: Rules) -> WheelReport:
    with _status(f"Checking {printable(wheel.name)}") as progress:  # auditwheel takes minutes on a large one.
        return check_wheel(wheel, rules, progress)


def _check_and_print(wheel: Path, rules: Rules) -> WheelReport:
    report = _check(wheel, rules)
    Screen().lines(wheel_lines(report))
    return report


def _failure(report: WheelReport) -> str:
    return f"{printable(report.path.name)} failed: {', '.join(finding.check for finding in report.failures)}."


def _check_document(reports: Sequence[WheelReport]) -> dict[str, object]:
    """Return the document of `wheel check`."""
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


def _diff_document(result: WheelDiff, inside: "DeepDiff | None") -> dict[str, object]:
    """Return the document of `wheel diff`, with what --deep found inside if it was given."""
    return {
        "schema": 1,
        "old": {"path": str(result.old), "size": result.old_size},
        "new": {"path": str(result.new), "size": result.new_size},
        "growth": result.growth,
        "members": [
            {"change": c.kind, "name": c.name, "old_name": c.old_name, "growth": c.growth}
            for c in result.changes
        ],
        **(_deep_fields(inside) if inside else {}),
    }


def _deep_fields(inside: "DeepDiff") -> dict[str, object]:
    def entries(rows: Sequence[Row]) -> list[dict[str, object]]:
        return [{"name": name, "growth": growth} for name, growth in rows]

    libraries = [
        {
            "name": library.change.name,
            "growth": library.growth,
            "sections": entries(library.sections),
            "namespaces": entries(library.namespaces),
            "symbols": entries(library.symbols),
            "note": library.note,
        }
        for library in inside.libraries
    ]
    return {"libraries": libraries, "folders": entries(inside.folders)}
