"""Telling the user why a command stopped."""

import os
import sys

import click

from tfci import masking
from tfci.errors import Interrupted, TfciError, machine_fault
from tfci.report import github
from tfci.report.screen import STDERR, Screen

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
        Screen(STDERR).lines([[(f"tfci was {stop}.", "yellow")]])
        return stop.exit_code
    if isinstance(error, OSError):
        error = machine_fault(error)
    if not isinstance(error, TfciError):
        raise error
    flags = (f"--{word}" if "=" in word and word[0] != "-" else word for word in sys.argv)
    masker = masking.Masker([*masking.in_variables(os.environ), *masking.in_arguments(flags)])
    if github.is_active():
        github.Workflow(Screen(STDERR)).command("error", masker.text(str(error)))
    else:
        Screen(STDERR).lines([[("Error: ", "bold red"), (masker.text(str(error)), "")]])
    return error.exit_code
