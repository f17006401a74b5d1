"""tfci env"""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

import click

from tfci.cli import options
from tfci.errors import UsageError
from tfci.masking import Masker
from tfci.profiles.config import Config, Selection
from tfci.profiles.ordering import split_list
from tfci.profiles.settings import KEY_OF_VARIABLE, setting
from tfci.profiles.values import GAP
from tfci.report.screen import Screen
from tfci.report.text import Line, short_path


@click.command("env")
@options.selects
@click.option("--explain", is_flag=True, help="Show who set each value, by file and line.")
@click.option(
    "--diff",
    "other",
    metavar="LIST",
    shell_complete=options.complete_profiles,
    help="Show what this list would change.",
)
@options.output_format("shell", "dotenv")
def command(selection: Selection, explain: bool, other: str | None, form: str) -> None:
    """Show the settings that a profile list gives.

    Text leaves out what is empty, and masks secrets. The other formats are exact.
    """
    if explain and (form != "text" or other is not None):
        raise UsageError("--explain goes with neither --format nor --diff.")
    config = options.configured(selection)
    variables, masker = config.settings.variables(), config.masker
    lines = list(_explained(config)) if explain else [_assignment(n, v) for n, v in variables.items() if v]
    if other is not None:
        theirs = options.configured(replace(selection, profiles=split_list(other)))
        before, after = variables, theirs.settings.variables()
        names = sorted(name for name in before | after if before.get(name, "") != after.get(name, ""))
        variables = {name: after.get(name, "") for name in names}
        lines, masker = list(_differences(before, variables)), Masker([*config.secrets(), *theirs.secrets()])

    if form == "text":
        Screen().lines([[(masker.text(text), style) for text, style in line] for line in lines])
    elif form == "json":
        options.print_json({name: value for name, value in variables.items() if name.startswith("TFCI_")})
    else:
        spell = _for_shell if form == "shell" else _for_dotenv
        click.echo(
            "".join(spell(*pair) for pair in variables.items()).encode(errors="surrogateescape"), nl=False
        )


def _assignment(name: str, value: str) -> Line:
    return [(name, "bold"), ("=", "dim"), (value, "")]


def _explained(config: Config) -> Iterator[Line]:
    for name, value in config.settings.variables().items():
        key = KEY_OF_VARIABLE.get(name, f"export.{name}")
        changes = config.history.get(key, ())
        if not (value or changes):
            continue
        yield [*_assignment(name, value), (f"  ({key})", "dim")]
        for change in changes:
            spelt = GAP.sub(r"<\1 is not set>", setting(key).form.spell(change.value))
            verb = "added" if change.append else "set"
            yield [
                (f"    {short_path(str(change.origin))}", "cyan"),
                (f" {verb} ", "dim"),
                (spelt or '""', ""),
            ]
        if not changes:
            yield [("    tfci's default", "dim")]


def _differences(before: Mapping[str, str], changed: Mapping[str, str]) -> Iterator[Line]:
    for name, value in changed.items():
        yield [(f"- {name}={before.get(name, '')}", "red")]
        yield [(f"+ {name}={value}", "green")]


def _for_shell(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}\n"


def _for_dotenv(name: str, value: str) -> str:
    """Quoted so that a shell which sources the file runs nothing, and a dotenv reader gets the value."""
    if "'" not in value and "\\" not in value:
        return f"{name}='{value}'\n"
    escaped = "".join(f"\\{letter}" if letter in '\\"$`' else letter for letter in value)
    return f'{name}="{escaped}"\n'
