"""tfci run"""

import contextlib
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from tfci.cli import formats, launch, options, refusals
from tfci.errors import Interrupted, UsageError
from tfci.execution import locks, runner
from tfci.execution.results import idle_result
from tfci.execution.runner import check_runnable
from tfci.jobs import requests
from tfci.jobs.planning import make_plan
from tfci.jobs.registry import job_menu
from tfci.plan import Plan
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.report import plans
from tfci.report.screen import Screen
from tfci.request import ANY, Mode, Request, RunOptions, Shard
from tfci.result import Result
from tfci.runs.output_folder import result_json, with_triage
from tfci.system import signals

if TYPE_CHECKING:
    from tfci.features.rerun.restoring import RerunArguments, Restored


def _folder_name(text: str) -> str:
    if not re.fullmatch(r"(\w[\w.+!-]*)?", text):
        raise ValueError(f"'{text}' is not a version")
    return text


def _shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found:
        raise ValueError(f"'{text}' is not a shard's number and their count, such as 2/4")
    return Shard(int(found[1]), int(found[2]))


@click.command("run", cls=refusals.LaunchingCommand)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@click.argument("targets", nargs=-1)
@options.selection
@options.mode
@click.option(
    "--only",
    metavar="TARGET",
    multiple=True,
    help="Run only this target of the job. Can be repeated.",
)
@click.option(
    "--failed",
    is_flag=True,
    help="Run again what failed in the latest red run, with its settings.",
)
@options.from_run
@options.affected
@click.option(
    "--triage",
    is_flag=True,
    help="If tests fail, find out whose fault that is, and exit with 0 if none is the change's.",
)
@options.base
@click.option(
    "--shard",
    metavar="I/N",
    type=_shard,
    help="Run only part I of N, counted from 1, for `tfci merge` to join.",
)
@click.option(
    "--script", metavar="FILE", help="Run this script in place of a job, with the settings exported."
)
@click.option(
    "--version",
    metavar="VERSION",
    type=_folder_name,
    default="",
    help="For `upload`: the staged version to publish.",
)
@click.option(
    "--preview", is_flag=True, help="For `upload`: list what would be published, and publish nothing."
)
@options.timeout
@options.yes
@options.dry_run
@formats.option()
def command(
    job: str | None,
    targets: tuple[str, ...],
    selection: ProfileSelection,
    mode: Mode | None,
    only: tuple[str, ...],
    failed: bool,
    from_run: str | None,
    affected: bool,
    triage: bool,
    base: str | None,
    shard: Shard | None,
    script: str | None,
    version: str,
    preview: bool,
    timeout: float | None,
    yes: bool,
    dry_run: bool,
    output_format: str,
    rest: tuple[str, ...],
) -> None:
    """Run a job. Arguments after -- go to its Bazel builds and tests, or to the steps that ask for them.

    \b
      tfci run test -p disk_cache -- --keep_going
      tfci run any //app:test
      tfci run test --affected --triage --base main
      tfci run test --shard 2/4
      tfci run --failed --from artifact.zip
    """
    signals.set_deadline(timeout)
    checkout = options.current_checkout()
    if targets and job != ANY.name:
        raise UsageError(
            f"Only the job `any` takes targets, and '{job}' was given '{targets[0]}'.",
            "To narrow a job, pass --only TARGET. Its other arguments follow --.",
        )
    rest = (*targets, *rest)
    given = requests.JobArguments(rest, mode, only, version, preview, shard)
    is_narrowed = bool(failed or from_run or only or script)
    if triage and is_narrowed:
        raise UsageError(
            "--triage goes with none of --failed, --from, --only and --script.",
            "Only a run of all the tests can be cleared. For an earlier run, use `tfci triage`.",
        )
    if shard and (is_narrowed or preview):
        raise UsageError("--shard goes with none of --failed, --from, --only, --script and --preview.")
    if base is not None and not (affected or triage):
        raise UsageError("--base goes with --affected or --triage.")
    since = options.affected_since(base if affected else None, affected=affected, is_narrowed=is_narrowed)
    if failed or from_run:
        option = "--failed" if failed else "--from"
        if script or only:
            raise UsageError(f"{option} goes with neither --script nor --only.")
        if preview:
            raise UsageError(f"{option} does not go with --preview.")
        if not dry_run:
            locks.wait_until_idle(checkout, options.messages())
        again = options.rerun_arguments(selection, rest, yes=yes, dry_run=dry_run)
        restored = _earlier_run(job, from_run, again, failed=failed)
        if restored is None:
            _show_nothing_to_run(job, output_format, dry_run=dry_run)
            return
        request, selection = restored.request, restored.selection
    elif script and not job:
        request = given.request(requests.script_named(checkout, script))
    elif job and not script:
        request, selection = requests.resolve(checkout, job, given, selection)
        request = replace(request, affected=since)
    else:
        raise UsageError("Name one job, or pass --script FILE.", job_menu(Catalog(checkout)))

    refusals.aiming_at(selection)
    screen = formats.screen_for(output_format)
    if dry_run:
        config = compose(checkout, selection)
        _show_plan(make_plan(config, launch.with_selection(config, request)), output_format)
        return
    config, result = _run(request, selection, screen, yes=yes, has_triage=triage)
    code, document = result.exit_code or 0, None
    if triage:
        code, document = _triage(config, selection, request, result, base, screen)
    if config.settings.history.remote and not result.shard and launch.is_whole_run_of_branch(config, result):
        _add_rankings(config, result, screen)
    if output_format == "json":
        text = result_json(result, config.output)
        Screen().json(with_triage(text.encode(), document).decode() if document else text)
    click.get_current_context().exit(code)


def _triage(
    config: Config,
    selection: ProfileSelection,
    request: Request,
    result: Result,
    base: str | None,
    screen: Screen,
) -> tuple[int, dict[str, Any]]:
    """Triage a run that has just ended. Return the exit code, and the triage's document."""
    from tfci.features.triage import gate
    from tfci.features.triage.report import GateReport, document
    from tfci.features.triage.triage import Job

    with GateReport(screen, config) as report:
        found, code = gate.decide(result, Job(config, selection, request), base, report)
        # The answer stands, whatever comes now.
        with contextlib.suppress(Interrupted), signals.shielded():
            report.decided(found, code)
            if result.verdict == "failed":
                launch.keep_cache(config, result, screen)
    return code, document(found)


def _add_rankings(config: Config, result: Result, screen: Screen) -> None:
    from tfci.report import rankings
    from tfci.report.job_log import JobLog
    from tfci.report.recording import Recorder

    messages = JobLog(screen)
    with contextlib.suppress(Interrupted):  # The run has its verdict.
        signals.raise_if_stopped()
        rankings.add_to_page(Recorder(config, messages.warn), result.id, messages)


def _run(
    request: Request, selection: ProfileSelection, screen: Screen, *, yes: bool, has_triage: bool
) -> tuple[Config, Result]:
    """Plan the run and follow the plan. If a commit is made during the wait for the lock, plan it again."""
    while True:
        config = compose(options.current_checkout(), selection)
        with contextlib.suppress(runner.CommitMoved):
            selected = launch.with_selection(config, request)
            plan = make_plan(config, selected, RunOptions(terminal=screen.terminal()))
            check_runnable(config, plan)
            launch.check_output_folder(config)
            launch.confirm_publishing([plan], yes=yes)
            listeners = launch.listeners(config, plan, screen, yes=yes, has_triage=has_triage)
            return config, runner.run(config, plan, listeners, narrowing=_narrowing(config, plan))


def _narrowing(config: Config, plan: Plan) -> runner.Narrowing | None:
    if plan.request.subset.shard is None:
        return None
    from tfci.features.shards.narrowing import ShardNarrowing

    return ShardNarrowing(config, plan)


def _earlier_run(
    job: str | None, name: str | None, given: "RerunArguments", *, failed: bool
) -> "Restored | None":
    """Return what `--failed` or `--from` runs, or None if that is nothing."""
    from tfci.features.rerun.failed import failed_request, repeated_request
    from tfci.features.rerun.lookup import PastRuns

    messages = options.messages()
    past = PastRuns(options.current_checkout(), given.selection, messages)
    if name and not failed:
        return repeated_request(past, job, name, given, messages)
    return failed_request(past, job, name, given, messages)


def _show_nothing_to_run(job: str | None, output_format: str, *, dry_run: bool) -> None:
    message = "No failure is open, so there is nothing to run again."
    options.messages().info(message)
    if output_format == "json" and dry_run:
        formats.print_json(plans.document([]))
    elif output_format == "json":
        Screen().json(result_json(idle_result(job or "", message), options.current_checkout().root))


def _show_plan(plan: Plan, output_format: str) -> None:
    for warning in plan.warnings:
        options.messages().warn(plan.masker.text(warning))
    if shard := plan.request.subset.shard:
        options.messages().info(f"Shard {shard} takes its part of each step's targets when it gets there.")
    steps = plan.masker.data(plan.steps)
    if output_format == "json":
        formats.print_json(plans.document(steps))
    else:
        Screen().lines(plans.lines(steps))
