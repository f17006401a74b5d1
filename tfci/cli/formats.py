"""The --format option, and printing in each format. It loads no settings, so `wheel` starts fast."""

import json
from collections.abc import Callable
from typing import Any

import click

from tfci.report.screen import STDERR, STDOUT, Screen

Handler = Callable[..., Any]


def option(*others: str) -> Callable[[Handler], Handler]:
    """Add --format, with `text`, `json` and any others. The function gets it as `output_format`."""
    choices = click.Choice(["text", "json", *others])
    return click.option(
        "--format", "output_format", type=choices, default="text", help="How to print the result."
    )


def screen_for(output_format: str) -> Screen:
    """Return the screen for progress and summaries. A document, if there is one, gets standard output."""
    return Screen(STDOUT if output_format == "text" else STDERR)


def print_json(document: Any, *, one_line: bool = False) -> None:
    click.echo(Screen().host.escape_json(json.dumps(document, indent=None if one_line else 1)))
