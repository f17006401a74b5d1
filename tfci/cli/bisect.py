"""tfci bisect"""

import math
import re
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from tfci.cli import formats, launch, options
from tfci.errors import UsageError, did_you_mean
from tfci.features.bisect import resolving, session
from tfci.features.bisect.report import answer, plan
from tfci.features.bisect.report.progress import BisectReport
from tfci.features.bisect.resolving import BisectArguments
from tfci.features.bisect.spec import SECONDS, WHEEL_SIZE, Into, SearchOptions
from tfci.profiles.config import ProfileSelection
from tfci.report.screen import Screen
from tfci.system import signals
from tfci.util.units import parse_duration
from tfci.workspace.dependency_clone import check_is_clone


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None


def _metric(text: str) -> str:
    if text and text not in (WHEEL_SIZE, SECONDS) and not re.compile(_pattern(text)).groups:
        advice = did_you_mean(text, (WHEEL_SIZE, SECONDS))
        raise ValueError(
            f"write {WHEEL_SIZE}, {SECONDS}, or a pattern with a (group) for the number.{advice}"
        )
    return text


def _into(text: str) -> Into:
    name, has_clone, clone = text.partition("=")
    name = name.lstrip("@").rstrip("/")
    if not name or (has_clone and not clone):
        raise ValueError("write NAME or NAME=CLONE")
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", clone):
        raise UsageError("--into takes no URL with a login in it.", "Give that to git's credential helper.")
    folder = Path(clone).expanduser()
    is_url = re.match(r"[^/]{2,}:", clone) and not folder.exists()
    if clone and not is_url:
        check_is_clone(folder)
        clone = str(folder.resolve())
    return Into(name, clone)


def _not_nan(_ctx: click.Context, _param: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.BadParameter("nan is not in the range 0.5<=x<1.")
    return value


@click.command("bisect", cls=options.CommandWithRest)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@click.option(
    "--good",
    metavar="REV",
    envvar="TF_BISECT_GOOD",
    help="A commit that works. Default: the last pass in the history, or else one found by stepping back.",
)
@click.option("--bad", metavar="REV", envvar="TF_BISECT_BAD", help="A commit that fails. Default: HEAD.")
@click.option(
    "--failed", is_flag=True, help="Find the culprit of each test that failed in the latest red run."
)
@options.from_run
@click.option("--fixed", is_flag=True, help="Find the commit that fixed it. --bad is then the older end.")
@click.option(
    "--with",
    "overlay",
    metavar="PATH",
    multiple=True,
    help="Copy this file or folder into every commit that is tried.",
)
@click.option(
    "--command",
    metavar="CMD",
    help="Test with this shell command: exit code 0 is good, 125 skips, and any other up to 127 is bad.",
)
@click.option(
    "--symptom",
    type=click.Choice(["test", "build"]),
    help="Whether a test or the build is broken. Default: test.",
)
@click.option(
    "--match",
    metavar="REGEX",
    type=_pattern,
    default="",
    help="Count only the failures whose output matches.",
)
@click.option(
    "--metric",
    metavar="METRIC",
    type=_metric,
    default="",
    help="Find where a number changed: wheel-size, seconds, or a REGEX whose group captures it.",
)
@click.option("--package", metavar="NAME", help="Search this package's versions on the index, not commits.")
@click.option(
    "--into",
    metavar="NAME[=CLONE]",
    type=_into,
    multiple=True,
    help="If the culprit bumps this dependency, search its commits too. CLONE is a folder or a URL.",
)
@click.option(
    "--flaky/--no-flaky",
    default=None,
    help="Assume that the test is flaky, or that it is not. By default, tfci repeats it to find out.",
)
@click.option(
    "--confidence",
    metavar="CHANCE",
    type=click.FloatRange(0.5, 1, max_open=True),
    callback=_not_nan,
    help="How sure the answer for a flaky test or a noisy number must be. "
    f"Default: {SearchOptions.confidence}.",
)
@click.option(
    "--max-probes",
    metavar="N",
    type=click.IntRange(1),
    help=f"Give up after trying commits this many times. Default: {SearchOptions.max_probes}.",
)
@click.option(
    "--probe-timeout",
    metavar="TIME",
    type=parse_duration,
    help="Skip a commit whose build and run take longer. If --bad does too, count it as bad.",
)
@click.option("--resume", is_flag=True, help="Continue this checkout's last bisection.")
@options.selection
@options.mode
@options.timeout
@options.yes
@options.dry_run
@formats.option()
def command(
    failed: bool,
    flaky: bool | None,
    confidence: float | None,
    max_probes: int | None,
    probe_timeout: float | None,
    into: tuple[Into, ...],
    resume: bool,
    yes: bool,
    dry_run: bool,
    selection: ProfileSelection,
    timeout: float | None,
    output_format: str,
    **arguments: Any,
) -> None:
    """Find the commit that broke a job, Bazel targets or a command, or changed a number.

    \b
      tfci bisect --failed
      tfci bisect --good v2.20.0 -- //app:test
      tfci bisect --resume --into xla
      tfci bisect --with check.sh --command ./check.sh
      tfci bisect --good v2.20.0 --metric wheel-size
      tfci bisect --package tf-nightly --command 'python repro.py'
    """
    signals.set_deadline(timeout)
    checkout, report = options.current_checkout(), BisectReport(formats.screen_for(output_format))
    rerun = options.rerun_arguments(selection, arguments["rest"], yes=yes, dry_run=dry_run)
    given = BisectArguments(**arguments, failed=rerun if failed else None)
    if into and given.package is not None:
        raise UsageError("--into does not go with --package.")
    if dry_run:
        if resume:
            raise UsageError("--dry-run does not go with --resume.")
        resolved = resolving.resolve(checkout, given, selection, options.messages())
        if output_format == "json":
            formats.print_json(plan.document(resolved))
        else:
            Screen().lines(plan.lines(resolved, into))
        return
    if resume:
        opened = session.resume(checkout, given if _was_typed(given) else None, selection, report)
    else:
        opened = session.start(checkout, given, selection, report)
    try:
        with opened as search:
            result = search.run(
                search.options.updated(
                    flaky=flaky,
                    confidence=confidence,
                    max_probes=max_probes,
                    probe_timeout=probe_timeout,
                    into=into,
                )
            )
            launch.keep_cache(search.config, None, Screen())
    finally:
        report.close()
        # A search that was cut short has a result too.
        if output_format == "json" and report.result:
            formats.print_json(answer.document(report.result))
    if result.metric and result.state.problem == "end-skipped":
        raise UsageError("An end gives no number.", "Fix that, and go on with `tfci bisect --resume`.")
    click.get_current_context().exit(0 if result.verdict == "culprit" else 1)


def _was_typed(given: BisectArguments) -> bool:
    """Return whether the command line says what to look for, as opposed to defaults and TF_BISECT_*."""
    if given.job or given.rest:
        return True
    names = {*vars(given), "profiles", "sets"} - {"job", "rest"}
    return ParameterSource.COMMANDLINE in map(click.get_current_context().get_parameter_source, names)
