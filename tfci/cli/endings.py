"""Telling the user why a command stopped."""

import os
import sys

import click

from tfci import masking
from tfci.errors import Interrupted, TfciError, machine_fault
from tfci.report.screen import Screen

_BROKEN_PIPE = 141


def exit_code_for(error: BaseException) -> int:
    """Anything not known here is a bug, and is raised again."""
    if isinstance(error, click.ClickException):
        error.show()
        return error.exit_code
    if isinstance(error, BrokenPipeError):
        # Or Python would complain once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    if isinstance(error, KeyboardInterrupt | click.Abort):
        stop = error if isinstance(error, Interrupted) else Interrupted()
        Screen(2).lines([[(f"tfci was {stop}.", "yellow")]])
        return stop.exit_code
    if isinstance(error, OSError):
        error = machine_fault(error)
    if not isinstance(error, TfciError):
        raise error
    flags = (f"--{word}" if "=" in word and word[0] != "-" else word for word in sys.argv)
    masker = masking.Masker([*masking.in_variables(os.environ), *masking.in_arguments(flags)])
    Screen(2).lines([[("Error: ", "bold red"), (masker.text(str(error)), "")]])
    return error.exit_code
