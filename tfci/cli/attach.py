"""tfci exec and tfci shell"""

import os

import click

from tfci.cli import options
from tfci.execution import attached, signals
from tfci.profiles.compose import compose
from tfci.profiles.config import Selection

_BEST_SHELL = "if command -v bash >/dev/null; then exec bash; else exec sh; fi"


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
@options.selects
@options.timeout
def execute(argv: tuple[str, ...], selection: Selection, timeout: float | None) -> None:
    """Run a command where jobs run. Its input, output and exit code pass straight through."""
    signals.set_deadline(timeout)
    code = attached.run(compose(options.here(), selection), argv, options.notes(), keeps_turn=True)
    click.get_current_context().exit(code)


@click.command("shell")
@options.selects
def shell(selection: Selection) -> None:
    """Open a shell where jobs run, with the settings exported."""
    config = compose(options.here(), selection)
    argv = ["sh", "-c", _BEST_SHELL] if config.settings.docker.enable else [os.environ.get("SHELL", "sh")]
    click.get_current_context().exit(attached.run(config, argv, options.notes(), keeps_turn=False))
