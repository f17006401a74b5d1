"""tfci profiles"""

from collections.abc import Iterator
from dataclasses import replace

import click

from tfci.checkout import Checkout
from tfci.cli import options
from tfci.errors import Mistakes
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Selection
from tfci.profiles.layers import KINDS
from tfci.profiles.ordering import entries_of, split_list
from tfci.profiles.schema import json_schema
from tfci.report.screen import Screen
from tfci.report.text import Line, counted, short_path


@click.group("profiles")
def command() -> None:
    """List, show and check profiles."""


@command.command("list")
@options.output_format()
def list_profiles(form: str) -> None:
    """List the profiles that this checkout can use."""
    catalog = Catalog(options.here())
    entries = [entries_of(chain)[-1] for name in catalog.offered() if (chain := catalog.chain(name, name))]
    entries.sort(key=lambda entry: KINDS.index(entry.kind))
    for problem in dict.fromkeys(catalog.problems):
        options.notes().warn(problem)
    if form == "json":
        rows = [{"name": e.name, "kind": e.kind, "description": e.chain[-1].description} for e in entries]
        options.print_json({"schema": 1, "profiles": rows})
        return
    width = max((len(entry.name) for entry in entries), default=0) + 2
    Screen().lines(
        [
            [(f"{e.name:<{width}}", "bold"), (f"{e.kind:<10}", "dim"), (e.chain[-1].description, "")]
            for e in entries
        ]
    )


@command.command()
@click.argument("name", shell_complete=options.complete_profiles)
def show(name: str) -> None:
    """Show a profile's file, after those that it extends."""
    catalog = Catalog(options.here())
    chain = catalog.chain(name, "tfci profiles show")
    if catalog.problems:
        raise Mistakes(catalog.problems)
    lines: list[Line] = []
    for profile in chain:
        lines.append([(f"# {short_path(str(profile.origin))}", "cyan")])
        if profile.origin.keys:  # It is a table of tfci.toml.
            text = "\n".join(f"{a.key} {'+' * a.append}= {a.value!r}" for a in profile.assignments)
        else:
            text = catalog.checkout.text(profile.origin.source) or ""
        lines += [[(text.rstrip(), "")], []]
    Screen().lines(lines[:-1])


@command.command()
@click.argument("names", nargs=-1, shell_complete=options.complete_profiles)
@options.selects
def check(names: tuple[str, ...], selection: Selection) -> None:
    """Check these profiles together, or else the selected list and each of the project's own."""
    checkout = options.here()
    if names:
        selections = [replace(selection, profiles=split_list(",".join(names)))]
    else:
        selections = [selection, *_each_own(checkout, selection)]
    problems: list[str] = []
    warnings: list[str] = []
    for one in selections:
        try:
            warnings += compose(checkout, one).warnings
        except Mistakes as mistakes:
            problems += mistakes.problems
    for warning in dict.fromkeys(warnings):
        options.notes().warn(warning)
    if problems:
        raise Mistakes(problems)
    click.echo(f"No mistakes in {counted(len(selections), 'profile list')}.")


@command.command()
def schema() -> None:
    """Print the JSON Schema of profiles and tfci.toml, for an editor."""
    options.print_json(json_schema())


def _each_own(checkout: Checkout, selection: Selection) -> Iterator[Selection]:
    catalog = Catalog(checkout)
    for name in filter(catalog.is_own, catalog.names()):
        # One that needs a config can be judged only beside a platform.
        if not any(profile.needs_config for profile in catalog.chain(name, name)):
            yield replace(selection, profiles=(name,))
