"""Telling the user why a command stopped."""

import io
import os
import sys

import click

from tfci.errors import CannotRun, Interrupted, TfciError
from tfci.report import debug_log
from tfci.report.ci import Annotation
from tfci.report.screen import STDERR, Screen
from tfci.util import log

_BROKEN_PIPE = 141


def report_error(error: BaseException) -> int:
    """Show the error that ended a command, and return the exit code for it."""
    if isinstance(error, click.ClickException):
        error.show(shown := io.StringIO())
        Screen(STDERR).say(shown.getvalue().removesuffix("\n"))
        return error.exit_code
    if isinstance(error, BrokenPipeError):
        # Or Python would complain once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    if isinstance(error, KeyboardInterrupt | click.Abort):
        stop = error if isinstance(error, Interrupted) else Interrupted()
        Screen(STDERR).say(f"tfci was {stop}.", "yellow")
        return stop.exit_code

    debug_log.learn_process_secrets()
    if isinstance(error, OSError):
        error = CannotRun.from_os_error(error)
    if not isinstance(error, TfciError):
        error = _log_crash(error)
    screen, text = Screen(STDERR), log.masker.text(str(error))
    if markers := screen.host.annotate([Annotation("error", text)]):
        screen.markers(markers)
    else:
        screen.lines([[("Error: ", "bold red"), (text, "")]])
    return error.exit_code


def _log_crash(error: BaseException) -> CannotRun:
    """Write the crash log of an unexpected exception, and return the error that says where it is."""
    report = debug_log.crash_report(error)
    try:
        hint = f"Please report it with {debug_log.write_crash_log(report)}"
    except OSError as failure:
        hint = f"Its log could not be written ({failure.strerror}), so here it is:\n{report}"
    return CannotRun(f"tfci met a bug of its own: {type(error).__name__}: {error}", hint)
