"""The options that several commands share, and their completions."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfci.cli.formats import Handler
from tfci.errors import ConfigErrors, TfciError, UsageError
from tfci.profiles import overrides
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.profiles.ordering import split_list
from tfci.profiles.settings import SETTINGS
from tfci.report.screen import STDERR, Screen
from tfci.report.terminal import Messages
from tfci.request import MODES, AffectedSince
from tfci.system import machine, signals
from tfci.util.units import parse_duration
from tfci.workspace.checkout import Checkout

if TYPE_CHECKING:
    from tfci.features.rerun.restoring import RerunArguments


class CommandWithRest(click.Command):
    """A command whose function gets the words after the first `--`, untouched, as `rest`."""

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGUMENTS...]"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        separator = args.index("--") if "--" in args else len(args)
        ctx.params["rest"] = tuple(args[separator + 1 :])
        return super().parse_args(ctx, args[:separator])


def current_checkout() -> Checkout:
    return Checkout.find(Path.cwd())


def complete_profiles(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    head, comma, last = typed.rpartition(",")
    names = Catalog(current_checkout()).offered()
    return [head + comma + name for name in names if name.startswith(last) and name not in head.split(",")]


def complete_settings(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    return [key for key in SETTINGS if key.startswith(typed)]


def complete_jobs(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from tfci.jobs.registry import offered_jobs

    with contextlib.suppress(TfciError):
        return [name for name in offered_jobs(Catalog(current_checkout())) if name.startswith(typed)]
    return []


def selection(function: Handler) -> Handler:
    """Add -p and --set. The function gets them, and the environment, as `selection`."""

    @click.option(
        "-p",
        "--profiles",
        metavar="LIST",
        multiple=True,
        shell_complete=complete_profiles,
        help="The profiles to use, separated by commas. Default: $TFCI.",
    )
    @click.option(
        "--set",
        "sets",
        metavar="KEY=VALUE",
        multiple=True,
        shell_complete=complete_settings,
        help="Override a setting; KEY+=VALUE appends to a list.",
    )
    @functools.wraps(function)
    def wrapper(profiles: tuple[str, ...], sets: tuple[str, ...], **others: Any) -> Any:
        return function(selection=make_selection(profiles, sets), **others)

    return wrapper


def make_selection(
    profiles: tuple[str, ...] = (), sets: tuple[str, ...] = (), context: click.Context | None = None
) -> ProfileSelection:
    """Combine a command's -p and --set with those before its name, and with the environment."""
    outer = (context or click.get_current_context()).find_root().params
    lists = (*outer["profiles"], *profiles) or (os.environ.get("TFCI", ""),)
    return ProfileSelection(split_list(",".join(lists)), (*outer["sets"], *sets), machine.environment())


def has_profiles_option() -> bool:
    """Return whether -p was given, before or after the command's name."""
    context = click.get_current_context()
    return bool(context.params["profiles"] or context.find_root().params["profiles"])


def refuse_misspelt(checkout: Checkout, selection: ProfileSelection) -> None:
    """Refuse a -p or --set that names nothing, for a command that overlooks other faults of the settings."""
    problems: list[str] = []
    overrides.from_flags(selection.sets, problems)
    if has_profiles_option():
        catalog = Catalog(checkout)
        for name in selection.profiles:
            catalog.chain(name, "the profile list")
        problems += catalog.problems
    if problems:
        raise ConfigErrors(problems)


def rerun_arguments(
    selection: ProfileSelection, rest: tuple[str, ...], *, yes: bool, dry_run: bool = False
) -> "RerunArguments":
    """Return what the command line adds to an earlier run."""
    from tfci.features.rerun.restoring import RerunArguments

    agrees = (lambda _question: True) if yes else user_agrees
    return RerunArguments(selection, rest, has_profiles_option(), agrees, dry_run)


def user_agrees(question: str) -> bool:
    """Ask on the terminal. Without one, the answer is no."""
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        signals.raise_if_stopped()
        return False


def affected_since(base: str | None, *, affected: bool, is_narrowed: bool) -> AffectedSince | None:
    """Return what --affected and --base ask for."""
    if base is not None and not affected:
        raise UsageError("--base goes with --affected.")
    if affected and is_narrowed:
        raise UsageError(
            "--affected goes with none of --failed, --from, --only and --script.",
            "--failed repeats it by itself.",
        )
    return AffectedSince(base or "") if affected else None


def load_config(selection: ProfileSelection) -> Config:
    """Compose a selection and show its warnings, for the commands that run no job. A run shows its own."""
    config = compose(current_checkout(), selection)
    for warning in config.warnings:
        messages().warn(warning)
    return config


def messages() -> Messages:
    """Return a listener that shows messages on standard error."""
    return Messages(Screen(STDERR))


timeout = click.option(
    "--timeout",
    metavar="TIME",
    type=parse_duration,
    help="Stop after this long (90s, 45m, 2h), with exit code 124.",
)
mode = click.option(
    "--mode",
    type=click.Choice(MODES),
    help="The Bazel command for the job's test steps. Only the job `any` takes run. Default: test.",
)
from_run = click.option(
    "--from",
    "from_run",
    metavar="RUN",
    help="Take up this run: its ID in `tfci history`, its output folder, or the zip of that. "
    "Default: the latest red run.",
)
base = click.option(
    "--base",
    metavar="REV",
    help="Compare with the merge base of this and HEAD. Default: the pull request's base, or the remote's "
    "default branch.",
)
affected = click.option(
    "--affected",
    is_flag=True,
    help="Run only the targets that the change since --base affects.",
)
yes = click.option(
    "--yes",
    "-y",
    is_flag=True,
    help="Do not ask before publishing, or before using the arguments of another machine's run.",
)
axes = click.option(
    "--axis",
    "axes",
    metavar="LIST",
    multiple=True,
    shell_complete=complete_profiles,
    help="Profiles of which each cell of the matrix takes one. Repeat it for more axes.",
)
exclude = click.option(
    "--exclude",
    metavar="LIST",
    multiple=True,
    help="Leave out the combinations that have all of these profiles.",
)
dry_run = click.option("--dry-run", is_flag=True, help="Show what would be done, in place of doing it.")
