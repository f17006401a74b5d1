"""tfci env"""

from dataclasses import replace

import click

from tfci.cli import formats, options
from tfci.errors import UsageError
from tfci.profiles.config import ProfileSelection
from tfci.profiles.ordering import split_list
from tfci.report import settings as report
from tfci.report.screen import Screen
from tfci.system import search_path


@click.command("env")
@click.argument("key", required=False, shell_complete=options.complete_settings)
@options.selection
@click.option("--explain", is_flag=True, help="Show who set each value, by file and line.")
@click.option(
    "--diff",
    "other",
    metavar="LIST",
    shell_complete=options.complete_profiles,
    help="Show what this list would change.",
)
@formats.option("shell", "dotenv")
def command(
    key: str | None, selection: ProfileSelection, explain: bool, other: str | None, output_format: str
) -> None:
    """Show the settings that a profile list gives. With --explain, KEY picks one setting or variable.

    Text leaves out what is empty, and masks secrets. The other formats are exact.
    """
    if explain and (output_format != "text" or other is not None):
        raise UsageError("--explain goes with neither --format nor --diff.")
    if key and not explain:
        raise UsageError(f"A setting's key goes with --explain: tfci env --explain {key}")
    config = options.load_config(selection)
    variables, masker = config.settings.variables(), config.new_masker()
    if key:
        lines = report.setting_lines(config, key)
    elif explain:
        lines = report.explanation_lines(config)
    elif other is None:
        lines = report.assignment_lines(config)
    else:
        other_config = options.load_config(replace(selection, profiles=split_list(other)))
        masker.add(other_config.secrets)
        variables = report.changed_variables(variables, other_config.settings.variables())
        lines = report.difference_lines(config, other_config)

    if output_format == "text":
        Screen().lines([(masker.text(text), style) for text, style in line] for line in lines)
    elif output_format == "json":
        formats.print_json({name: value for name, value in variables.items() if name.startswith("TFCI_")})
    else:
        variables = search_path.resolved(variables, config.environ.get("PATH", ""))
        text = report.as_shell(variables) if output_format == "shell" else report.as_dotenv(variables)
        click.echo(text.encode(errors="surrogateescape"), nl=False)
