"""tfci bisect"""

import re
from typing import Any

import click
from click.core import ParameterSource

from tfci.bisect import bisection
from tfci.bisect.spec import BisectArguments, SearchOptions
from tfci.cli import formats, options
from tfci.execution import signals
from tfci.profiles.config import Selection
from tfci.report.bisection import BisectReport, document


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None


@click.command("bisect", cls=options.CommandWithRest)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@click.option("--good", metavar="REV", envvar="TF_BISECT_GOOD", help="A commit that works.")
@click.option("--bad", metavar="REV", envvar="TF_BISECT_BAD", help="A commit that fails.")
@click.option("--command", metavar="CMD", help="A shell command: 0 is good, 125 skips, up to 127 is bad.")
@click.option("--symptom", type=click.Choice(["test", "build"]), help="What is broken. Default: test.")
@click.option(
    "--match", metavar="REGEX", type=_pattern, default="", help="Count only failures with this text."
)
@click.option("--flaky", is_flag=True, help="The test may pass on bad commits, or fail on good ones.")
@click.option(
    "--confidence",
    metavar="CHANCE",
    type=click.FloatRange(0.5, 1, max_open=True),
    help=f"Where the flaky search stops. Default: {SearchOptions.confidence}.",
)
@click.option(
    "--max-probes", metavar="N", type=click.IntRange(1), help=f"Default: {SearchOptions.max_probes}."
)
@click.option("--resume", is_flag=True, help="Go on with this checkout's last bisection.")
@options.selection
@options.mode
@options.timeout
@formats.option()
def command(
    flaky: bool,
    confidence: float | None,
    max_probes: int | None,
    resume: bool,
    selection: Selection,
    timeout: float | None,
    output_format: str,
    **arguments: Any,
) -> None:
    """Find the commit that broke a job, Bazel targets or a command.

    \b
      tfci bisect --good v2.20.0 --bad HEAD -- //app:test
      tfci bisect --good v2.20.0 --bad HEAD --flaky --command './check.sh'
    """
    signals.set_deadline(timeout)
    checkout, report = options.current_checkout(), BisectReport(formats.screen_for(output_format))
    given = BisectArguments(**arguments)
    if resume:
        opened = bisection.resume(checkout, given if _was_typed(given) else None, selection, report)
    else:
        opened = bisection.start(checkout, given, selection, report)
    try:
        with opened as search:
            result = search.run(
                search.options.updated(flaky=flaky, confidence=confidence, max_probes=max_probes)
            )
    finally:
        # A search that was cut short has a result too.
        if output_format == "json" and report.result:
            formats.print_json(document(report.result))
    click.get_current_context().exit(0 if result.culprit else 1)


def _was_typed(given: BisectArguments) -> bool:
    """Return whether the command line says what to look for, as opposed to defaults and TF_BISECT_*."""
    context = click.get_current_context()
    names = [name for name in (*vars(given), "profiles", "sets") if name not in ("job", "rest")]
    has_option = any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in names)
    return has_option or bool(given.job or given.rest)
