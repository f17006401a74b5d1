"""tfci exec, tfci bazel and tfci shell"""

import click

from tfci.cli import options
from tfci.execution import programs
from tfci.jobs.requests import bazel_request, program_request
from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.system import signals


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("argv", metavar="-- COMMAND...", nargs=-1, required=True)
@options.selection
@options.timeout
def execute(argv: tuple[str, ...], selection: ProfileSelection, timeout: float | None) -> None:
    """Run a command in the jobs' container, or on the host if they have none.

    Its input, output and exit code pass straight through.
    """
    signals.set_deadline(timeout)
    config = compose(options.current_checkout(), selection)
    plan = programs.plan_program(config, program_request(*argv))
    click.get_current_context().exit(programs.attach(config, plan, options.messages(), keep_lock=True))


@click.command("bazel", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("words", metavar="ARGS...", nargs=-1, type=click.UNPROCESSED)
@options.selection
def bazel(words: tuple[str, ...], selection: ProfileSelection) -> None:
    """Run any Bazel command in the jobs' container, with the profiles' startup and build flags.

    It shares the jobs' server and analysis cache. Give tfci's own options before Bazel's command.

    \b
      tfci bazel cquery 'deps(//app:main)'
      tfci bazel -p asan run //app:main -- --port=80
    """
    config = compose(options.current_checkout(), selection)
    plan = programs.plan_program(config, bazel_request(config, words), programs.with_disk_cache(config))
    click.get_current_context().exit(programs.attach(config, plan, options.messages(), keep_lock=True))


@click.command("shell")
@options.selection
def shell(selection: ProfileSelection) -> None:
    """Open a shell in the jobs' container, or on the host if they have none.

    The settings are exported, and `bazel` gets the profiles' flags.
    """
    config = compose(options.current_checkout(), selection)
    click.get_current_context().exit(programs.open_shell(config, options.messages()))
