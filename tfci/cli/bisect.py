"""tfci bisect"""

import os
import re
from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

from tfci.answer import Answer
from tfci.bisect import bisection
from tfci.bisect.history import resolve_ends
from tfci.bisect.journal import Hunt, Journal, Search
from tfci.bisect.probes import request_of
from tfci.checkout import Checkout
from tfci.cli import launch, options
from tfci.errors import UsageError
from tfci.execution import signals
from tfci.jobs.planning import SHELL_COMMAND, make_plan
from tfci.plan import Request
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.report.bisection import Watcher


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None


@click.command("bisect", cls=options.WithRest)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@click.option(
    "--good", metavar="REV", envvar="TF_BISECT_GOOD", help="A commit that works. Default: $TF_BISECT_GOOD."
)
@click.option(
    "--bad", metavar="REV", envvar="TF_BISECT_BAD", help="A commit that fails. Default: $TF_BISECT_BAD."
)
@click.option(
    "--command", "shell", metavar="CMD", help="A shell command: 0 is good, 125 skips, up to 127 is bad."
)
@click.option("--symptom", type=click.Choice(["test", "build"]), help="What is broken. Default: test.")
@click.option(
    "--match", metavar="REGEX", type=_pattern, default="", help="Count only failures with this text."
)
@click.option("--flaky", is_flag=True, help="The test may pass on bad commits, or fail on good ones.")
@click.option(
    "--confidence",
    metavar="CHANCE",
    type=click.FloatRange(0.5, 1, max_open=True),
    help=f"Where the flaky search stops. Default: {Search.confidence}.",
)
@click.option("--max-probes", metavar="N", type=click.IntRange(1), help=f"Default: {Search.max_probes}.")
@click.option("--resume", is_flag=True, help="Go on with this checkout's last bisection.")
@options.selects
@options.mode
@options.timeout
@options.output_format()
def command(
    flaky: bool,
    confidence: float | None,
    max_probes: int | None,
    resume: bool,
    selection: Selection,
    timeout: float | None,
    form: str,
    **asked: Any,
) -> None:
    """Find the commit that broke a job, Bazel targets or a command.

    \b
      tfci bisect --good v2.20.0 --bad HEAD -- //tensorflow/c:c_api_test
      tfci bisect --good v2.20.0 --bad HEAD --flaky --command './check.sh'
    """
    signals.set_deadline(timeout)
    checkout, watcher = options.here(), Watcher(options.screen_for(form))
    bisection.repository_of(checkout)
    with bisection.alone(checkout):
        if resume:
            journal = bisection.open_journal(checkout)
            hunt = _resumed(checkout, journal, selection, asked)
        else:
            config, hunt = _hunt(checkout, selection, **asked)
            journal = bisection.start(config, hunt, watcher)
        old = journal.search
        search = Search(flaky or old.flaky, confidence or old.confidence, max_probes or old.max_probes)
        # The overrides are in the hunt now, so that a resume in another terminal has them too.
        environ = {name: value for name, value in selection.environ.items() if not name.startswith("TFCI_")}
        try:
            answer = bisection.run(checkout, hunt, journal, search, environ, watcher)
        finally:
            if form == "json" and watcher.answer:
                options.print_json(_document(watcher.answer))
    click.get_current_context().exit(0 if answer.culprit else 1)


def _hunt(
    checkout: Checkout,
    selection: Selection,
    *,
    job: str | None,
    good: str | None,
    bad: str | None,
    shell: str | None,
    symptom: str | None,
    match: str,
    mode: str,
    rest: tuple[str, ...],
) -> tuple[Config, Hunt]:
    if not (good and bad):
        raise UsageError("Name both ends, with --good REV and --bad REV.")
    if shell is not None and (job or rest or symptom or not shell.strip()):
        raise UsageError("--command takes a shell command, and goes with no job, targets or --symptom.")
    selection = replace(selection, may_publish=False)
    if shell:
        request = Request(SHELL_COMMAND, (shell,))
    else:
        job = job or (None if rest else selection.environ.get("TF_BISECT_SCRIPT"))
        request, selection = launch.resolve(checkout, Request(job or "any", rest, mode), selection)
        if request.job == "any" and symptom == "build" and not mode:
            request = replace(request, mode="build")
    if request.job == "any" and not request.arguments:
        raise UsageError("Say what to run: a job, --command CMD, or Bazel targets after --.")
    ends = resolve_ends(checkout.root, good, bad)
    config = compose(checkout, selection)
    names = (
        os.path.abspath(name) if is_path(name) and os.path.exists(name) else name for name in config.profiles
    )
    hunt = Hunt(
        *ends,
        job=request.job,
        script=request.script,
        arguments=request.arguments,
        mode=request.mode,
        symptom="build" if (symptom or request.mode) == "build" else "test",
        match=match,
        profiles=tuple(str(checkout.root / name) if is_path(name) else name for name in names),
        overrides=config.overrides,
    )
    make_plan(config, request_of(hunt))
    return config, hunt


def _resumed(checkout: Checkout, journal: Journal, selection: Selection, asked: dict[str, Any]) -> Hunt:
    context = click.get_current_context()
    typed = any(
        context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        for name in (*asked, "profiles", "sets")
        if name != "job"
    )
    if not (typed or asked["job"] or asked["rest"]):
        if journal.is_masked:
            raise UsageError("The journal left out a secret.", "Give the whole command again, with --resume.")
        return journal.hunt
    config, hunt = _hunt(checkout, selection, **asked)
    masked = config.masker.knowing(hunt.arguments).data(hunt)
    if different := [name for name, value in vars(masked).items() if value != getattr(journal.hunt, name)]:
        raise UsageError(
            f"This is not the bisection in the journal; it differs in: {', '.join(different)}.",
            "Pass --resume alone to go on with that one, or leave it out to start this one.",
        )
    return hunt


def _document(answer: Answer) -> dict[str, Any]:
    standing = answer.standing
    return {
        "schema": 1,
        "verdict": standing.verdict,
        "culprit": answer.culprit.sha if answer.culprit else None,
        "candidates": list(standing.candidates),
        "confidence": standing.confidence,
        "probes": len(answer.probes),
        "message": standing.message,
    }
