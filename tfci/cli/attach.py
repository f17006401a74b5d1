"""tfci exec and tfci shell"""

import click

from tfci.cli import options
from tfci.execution import programs, signals
from tfci.jobs.requests import program_request, shell_request
from tfci.profiles.compose import compose
from tfci.profiles.config import Selection


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
@options.selection
@options.timeout
def execute(argv: tuple[str, ...], selection: Selection, timeout: float | None) -> None:
    """Run a command where jobs run. Its input, output and exit code pass straight through."""
    signals.set_deadline(timeout)
    config = compose(options.current_checkout(), selection)
    plan = programs.plan_program(config, program_request(*argv))
    click.get_current_context().exit(programs.attach(config, plan, options.messages(), keep_lock=True))


@click.command("shell")
@options.selection
def shell(selection: Selection) -> None:
    """Open a shell where jobs run, with the settings exported."""
    config = compose(options.current_checkout(), selection)
    plan = programs.plan_program(config, shell_request(config))
    click.get_current_context().exit(programs.attach(config, plan, options.messages(), keep_lock=False))
