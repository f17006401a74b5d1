"""tfci profiles"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import click

from tfci.cli import formats, options
from tfci.errors import ConfigErrors
from tfci.events import Notifier
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.profiles.file_specs import KINDS, json_schema
from tfci.profiles.layers import Profile
from tfci.profiles.ordering import entries_of, split_list
from tfci.report.screen import Screen
from tfci.report.text import Line, counted, short_path
from tfci.workspace.checkout import Checkout


@click.group("profiles")
def command() -> None:
    """List, show and check profiles."""


@command.command("list")
@formats.option()
def list_profiles(output_format: str) -> None:
    """List the profiles that this checkout can use."""
    catalog = Catalog(options.current_checkout())
    entries = [entries_of(chain)[-1] for name in catalog.offered() if (chain := catalog.chain(name, name))]
    entries.sort(key=lambda entry: KINDS.index(entry.kind))
    for problem in dict.fromkeys(catalog.problems):
        options.messages().warn(problem)
    rows = [{"name": e.name, "kind": e.kind, "description": e.chain[-1].spec.description} for e in entries]
    if output_format == "json":
        formats.print_json({"schema": 1, "profiles": rows})
        return
    width = max((len(row["name"]) for row in rows), default=0) + 2
    Screen().lines(
        [(f"{row['name']:<{width}}", "bold"), (f"{row['kind']:<10}", "dim"), (row["description"], "")]
        for row in rows
    )


@command.command()
@click.argument("name", shell_complete=options.complete_profiles)
def show(name: str) -> None:
    """Show a profile's file, after those that it extends."""
    catalog = Catalog(options.current_checkout())
    chain = catalog.chain(name, "tfci profiles show")
    if catalog.problems:
        raise ConfigErrors(catalog.problems)
    lines: list[Line] = []
    for profile in chain:
        lines += [
            [(f"# {short_path(str(profile.origin))}", "cyan")],
            [(_source(catalog, profile).rstrip(), "")],
            [],
        ]
    Screen().lines(lines[:-1])


@command.command()
@click.argument("names", nargs=-1, shell_complete=options.complete_profiles)
@options.selection
def check(names: tuple[str, ...], selection: ProfileSelection) -> None:
    """Check these profiles together, or else the selected list and each of the project's own."""
    checkout = options.current_checkout()
    if names:
        selections = [replace(selection, profiles=split_list(",".join(names)))]
    else:
        selections = [selection, *_own_profiles(checkout, selection)]
    _check_all(checkout, selections, options.messages())
    Screen().say(f"No mistakes in {counted(len(selections), 'profile list')}.")


@command.command()
def schema() -> None:
    """Print the JSON Schema of profiles and tfci.toml, for an editor."""
    formats.print_json(json_schema())


def _source(catalog: Catalog, profile: Profile) -> str:
    """Return a profile's file, or only its assignments if it is a table of tfci.toml."""
    if not profile.origin.keys:
        return catalog.checkout.text(profile.origin.source) or ""
    return "\n".join(f"{one.key} {'+=' if one.append else '='} {one.value!r}" for one in profile.assignments)


def _own_profiles(checkout: Checkout, selection: ProfileSelection) -> Iterator[ProfileSelection]:
    """Yield a selection for each profile that is not built in."""
    catalog = Catalog(checkout)
    for name in filter(catalog.is_own, catalog.names()):
        # One that needs a config can be judged only beside a platform.
        if not any(profile.spec.needs_config for profile in catalog.chain(name, name)):
            yield replace(selection, profiles=(name,))


def _check_all(checkout: Checkout, selections: Iterable[ProfileSelection], notifier: Notifier) -> None:
    """Compose each selection, report each warning once, and raise the problems of all together."""
    problems: list[str] = []
    warnings: list[str] = []
    for selection in selections:
        try:
            warnings += compose(checkout, selection).warnings
        except ConfigErrors as errors:
            problems += errors.problems
    for warning in dict.fromkeys(warnings):
        notifier.warn(warning)
    if problems:
        raise ConfigErrors(problems)
