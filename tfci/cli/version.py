"""tfci version"""

import difflib
from collections.abc import Iterator
from pathlib import Path

import click

from tfci.cli import formats, options
from tfci.errors import UsageError
from tfci.features.maintenance import version_bumps
from tfci.profiles.config import ProfileSelection
from tfci.release import versions
from tfci.report.screen import Screen
from tfci.report.text import Line
from tfci.util.units import parse_date, today
from tfci.workspace.undo import Edit


@click.group("version")
def command() -> None:
    """Show, bump and restore the project's version."""


@command.command()
@options.selection
@formats.option()
def show(selection: ProfileSelection, output_format: str) -> None:
    """Show the version, as the variables that a job's scripts get."""
    config = options.load_config(selection)
    variables = versions.variables(config.checkout.root, version_bumps.version_fields(config))
    if output_format == "json":
        formats.print_json(variables)
    else:
        click.echo("\n".join(f"{name}={value}" for name, value in variables.items()))


@command.command()
@options.selection
@click.option("--nightly", is_flag=True, help="Make the version a nightly, and keep its numbers.")
@click.option(
    "--date",
    metavar="YYYYMMDD",
    type=parse_date,
    help="The nightly's date. Default: version.date, or today in UTC.",
)
@click.option(
    "--to", metavar="VERSION", type=versions.ProjectVersion.parse, help="The new version, such as 2.21.0-rc1."
)
@options.dry_run
def bump(
    selection: ProfileSelection,
    nightly: bool,
    date: str | None,
    to: versions.ProjectVersion | None,
    dry_run: bool,
) -> None:
    """Change the version in all of its files, or in none."""
    if nightly == bool(to) or (date and not nightly):
        raise UsageError("Pass either --nightly [--date YYYYMMDD], or --to VERSION.")
    config = options.load_config(selection)
    checkout, fields = config.checkout, version_bumps.version_fields(config)

    def edits() -> list[Edit]:
        if to:
            return versions.bump(checkout.root, fields, to)
        return versions.nightly(checkout.root, fields, date or config.settings.version.date or today())

    if dry_run:
        Screen(verbatim=True).lines([line for edit in edits() for line in _diff(edit, checkout.root)])
        return
    version_bumps.apply(checkout, edits, options.messages())
    Screen().say(f"The version is {versions.read(checkout.root, fields)}.")


@command.command()
def restore() -> None:
    """Finish undoing what a killed job changed. If there is none, undo your bumps since the last commit."""
    names = version_bumps.restore(options.current_checkout(), options.messages())
    if names is not None:
        Screen().say(f"Restored {', '.join(names)}." if names else "There is nothing to restore.")


def _diff(edit: Edit, root: Path) -> Iterator[Line]:
    name = edit.path.relative_to(root).as_posix() if edit.path.is_relative_to(root) else str(edit.path)
    old, new = ((data or b"").decode(errors="replace").splitlines() for data in (edit.before, edit.after))
    for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="", n=1):
        yield [(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[0], ""))]
