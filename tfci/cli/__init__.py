"""The command line: parse, wire up the listeners, call, and print. A command's module loads when it runs."""

import gc
import os
import sys
from importlib import import_module

import click

# Each command's module and function. The one-line help is here, so that `tfci --help` imports no command.
COMMANDS = {
    "run": ("run:command", "Run a job."),
    "matrix": ("matrix:command", "Run a job for each combination of profiles."),
    "merge": ("merge:command", "Make one run from shards, or from a matrix's cells."),
    "affected": ("affected:command", "List the targets of a job that a change affects."),
    "triage": ("triage:command", "Tell whether each failure is new, already failing or flaky."),
    "explain": ("explain:command", "Say why a run rebuilt, and where its time went."),
    "history": ("history:command", "List the kept runs, or show one test over time."),
    "bisect": ("bisect:command", "Find the commit that broke a test or changed a number."),
    "bazel": ("attach:bazel", "Run any Bazel command with the profiles' flags."),
    "exec": ("attach:execute", "Run a command in the jobs' container."),
    "shell": ("attach:shell", "Open a shell in the jobs' container."),
    "env": ("env:command", "Show the settings that a profile list gives."),
    "profiles": ("profiles:command", "List, show and check profiles."),
    "version": ("version:command", "Show, bump and restore the project's version."),
    "wheel": ("wheel:command", "Check wheels, or see why one grew."),
    "init": ("init:command", "Write a tfci.toml for this Bazel workspace."),
    "doctor": ("doctor:command", "Check that this machine can run the jobs."),
    "container": ("clean:container", "List and remove tfci's containers."),
    "clean": ("clean:command", "Remove what tfci keeps on disk."),
}


class _LazyGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # A mistake before the command's name refuses a run too.
            name = next((word for word in words if word in ("run", "matrix", "merge")), None)
            if name and "-C" not in words:
                from tfci.cli.refusals import RefusableCommand

                command = self.get_command(ctx, name)
                assert isinstance(command, RefusableCommand)
                command.record_refusal(words[words.index(name) + 1 :], None, error)
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])


def _change_folder(_ctx: click.Context, _param: click.Parameter, folder: str | None) -> None:
    if folder:
        os.chdir(folder)


@click.group("tfci", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-C",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    callback=_change_folder,
    expose_value=False,
    help="Run as if tfci had been started in this folder.",
)
@click.option("-p", "--profiles", metavar="LIST", multiple=True, help="The same as -p after the command.")
@click.option(
    "--set", "sets", metavar="KEY=VALUE", multiple=True, help="The same as --set after the command."
)
@click.option("--verbose", is_flag=True, help="Log tfci's own git, engine and Bazel calls, with their times.")
@click.version_option(package_name="tfci", message="tfci %(version)s")
def group(profiles: tuple[str, ...], sets: tuple[str, ...], verbose: bool) -> None:
    """Containerized Bazel builds, releases and bisection, from validated profiles."""
    from tfci.report import debug_log
    from tfci.system import signals, stdio

    reset()
    signals.install()
    stdio.prepare_terminal()
    debug_log.start(verbose=verbose)


def reset() -> None:
    """Forget what an earlier command in this process has left, so that the next begins afresh."""
    from tfci.report import debug_log
    from tfci.report.screen import Screen
    from tfci.system import signals

    signals.reset()
    debug_log.reset()
    Screen.reset()


def main() -> None:
    """Run the command line. Click's own main would turn every interruption into exit code 1."""
    if os.environ.get("_TFCI_COMPLETE"):
        import_module(f"{__name__}.completion")
        group.main(prog_name="tfci")
    # Start-up makes many objects and no garbage, and tearing them all down at the end serves nobody.
    gc.set_threshold(200_000)
    try:
        with group.make_context("tfci", sys.argv[1:]) as ctx:
            group.invoke(ctx)
        sys.stdout.flush()
    except click.exceptions.Exit as stop:
        sys.exit(stop.exit_code)
    except (Exception, KeyboardInterrupt) as error:
        from tfci.cli.error_handler import report_error

        sys.exit(report_error(error))
    finally:
        gc.freeze()
