"""tfci version"""

import difflib
from collections.abc import Iterator
from pathlib import Path

import click

from tfci.cli import options
from tfci.errors import UsageError
from tfci.execution import signals, turns
from tfci.profiles.compose import tensorflow_settings
from tfci.profiles.config import Config, Selection
from tfci.profiles.records import VersionField
from tfci.release import versions
from tfci.release.restores import Edit, Restores
from tfci.report.screen import Screen
from tfci.report.text import Line


@click.group("version")
def command() -> None:
    """Show, bump and restore the project's version."""


@command.command()
@options.selects
@options.output_format()
def show(selection: Selection, form: str) -> None:
    """Show the version, as the TF_VER_* variables."""
    config = options.configured(selection)
    variables = versions.variables(config.checkout.root, _fields(config))
    if form == "json":
        options.print_json(variables)
    else:
        click.echo("\n".join(f"{name}={value}" for name, value in variables.items()))


@command.command()
@options.selects
@click.option("--nightly", is_flag=True, help="Make it a nightly of the same numbers.")
@click.option(
    "--date", metavar="YYYYMMDD", type=versions.parse_date, help="The nightly's date. Default: today in UTC."
)
@click.option(
    "--to", metavar="VERSION", type=versions.Version.parse, help="Make it this, such as 2.21.0-rc1."
)
@options.dry_run
def bump(
    selection: Selection, nightly: bool, date: str | None, to: versions.Version | None, dry_run: bool
) -> None:
    """Change the version in all of its files, or in none."""
    if nightly == bool(to) or (date and not nightly):
        raise UsageError("Pass either --nightly [--date YYYYMMDD], or --to VERSION.")
    config = options.configured(selection)
    checkout, fields, notes = config.checkout, _fields(config), options.notes()

    def edits() -> list[Edit]:
        if to:
            return versions.bump(checkout.root, fields, to)
        return versions.nightly(checkout.root, fields, date or versions.today())

    if dry_run:
        Screen().lines([line for edit in edits() for line in _diff(edit, checkout.root)])
        return
    with turns.turn(checkout, notes), signals.shielded():
        turns.finish_restores(checkout, notes)
        pending = Restores.pending(checkout)
        try:
            pending.edit(edits())
            pending.hand_over(Restores.kept(checkout))
        finally:
            pending.undo(notes)
    click.echo(f"The version is {versions.read(checkout.root, fields)}.")


@command.command()
def restore() -> None:
    """Finish undoing what a killed job changed. If there is none, undo your bumps since the last commit."""
    checkout, notes = options.here(), options.notes()
    with turns.turn(checkout, notes), signals.shielded():
        if not turns.finish_restores(checkout, notes):
            names = Restores.kept(checkout).undo(notes)
            click.echo(f"Restored {', '.join(names)}." if names else "There is nothing to restore.")


def _fields(config: Config) -> tuple[VersionField, ...]:
    """TensorFlow's layouts are looked for even where nothing else says that this is TensorFlow."""
    return config.settings.version.fields or tensorflow_settings(config.checkout).version.fields


def _diff(edit: Edit, root: Path) -> Iterator[Line]:
    name = edit.path.relative_to(root).as_posix() if edit.path.is_relative_to(root) else str(edit.path)
    old, new = ((data or b"").decode(errors="replace").splitlines() for data in (edit.before, edit.after))
    for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="", n=1):
        yield [(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[0], ""))]
