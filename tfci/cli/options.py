"""The options that several commands share."""

import contextlib
import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tfci.checkout import Checkout
from tfci.errors import TfciError
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.profiles.ordering import split_list
from tfci.profiles.settings import SETTINGS
from tfci.report.screen import STDERR, STDOUT, Screen
from tfci.report.terminal import Notes
from tfci.units import parse_duration

Handler = Callable[..., Any]
MODES = ("test", "build", "run")


class WithRest(click.Command):
    """Its function gets the words after the first `--`, untouched, as `rest`."""

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- ARGUMENTS...]"]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.params["rest"] = tuple(args[at + 1 :])
        return super().parse_args(ctx, args[:at])


def here() -> Checkout:
    return Checkout.find(Path.cwd())


def complete_profiles(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    head, comma, last = typed.rpartition(",")
    names = Catalog(here()).offered()
    return [head + comma + name for name in names if name.startswith(last) and name not in head.split(",")]


def complete_jobs(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from tfci.jobs.planning import jobs_of

    with contextlib.suppress(TfciError):
        return [name for name in jobs_of(Catalog(here())) if name.startswith(typed)]
    return []


def selects(function: Handler) -> Handler:
    """Adds -p and --set. The function gets them, and the environment, as `selection`."""

    @click.option(
        "-p",
        "--profiles",
        metavar="LIST",
        multiple=True,
        shell_complete=complete_profiles,
        help="The profiles, with commas between. Default: $TFCI.",
    )
    @click.option(
        "--set",
        "sets",
        metavar="KEY=VALUE",
        multiple=True,
        shell_complete=lambda _ctx, _param, typed: [key for key in SETTINGS if key.startswith(typed)],
        help="Override a setting; KEY+=VALUE appends to a list.",
    )
    @functools.wraps(function)
    def wrapper(profiles: tuple[str, ...], sets: tuple[str, ...], **others: Any) -> Any:
        return function(selection=selection_of(profiles, sets), **others)

    return wrapper


def selection_of(profiles: tuple[str, ...] = (), sets: tuple[str, ...] = ()) -> Selection:
    outer = click.get_current_context().find_root().params
    lists = (*outer["profiles"], *profiles) or (os.environ.get("TFCI", ""),)
    return Selection(split_list(",".join(lists)), (*outer["sets"], *sets), dict(os.environ))


def configured(selection: Selection) -> Config:
    """For the commands that run no job. A run tells its own warnings."""
    config = compose(here(), selection)
    for warning in config.warnings:
        notes().warn(warning)
    return config


def notes() -> Notes:
    return Notes(Screen(STDERR))


def output_format(*others: str) -> Callable[[Handler], Handler]:
    choices = click.Choice(["text", "json", *others])
    return click.option("--format", "form", type=choices, default="text", help="How to print the result.")


def screen_for(form: str) -> Screen:
    """Standard output is kept for the document, if there is one."""
    return Screen(STDOUT if form == "text" else STDERR)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=1))


timeout = click.option(
    "--timeout",
    metavar="TIME",
    type=parse_duration,
    help="Stop after this long (90s, 45m, 2h), with exit code 124.",
)
mode = click.option(
    "--mode",
    type=click.Choice(MODES),
    callback=lambda _ctx, _param, value: value or "",
    help="Bazel's verb, for `any` and --only. Default: $TF_ANY_MODE, else test.",
)
yes = click.option("--yes", "-y", is_flag=True, help="Publish without asking.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would be done, and do nothing.")
