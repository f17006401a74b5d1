"""tfci run"""

import re

import click

from tfci.cli import formats, launch, options
from tfci.errors import UsageError
from tfci.execution import runner, signals
from tfci.execution.preflight import check_runnable
from tfci.jobs import requests, rerun
from tfci.jobs.planning import make_plan
from tfci.jobs.registry import job_menu
from tfci.output_folder import result_json
from tfci.plan import Plan
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Selection
from tfci.report import plans
from tfci.report.screen import Screen
from tfci.request import ANY, Mode, RunOptions


def _folder_name(text: str) -> str:
    if not re.fullmatch(r"(\w[\w.+!-]*)?", text):
        raise ValueError(f"'{text}' is not a version")
    return text


@click.command("run", cls=options.CommandWithRest)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@click.argument("targets", nargs=-1)
@options.selection
@options.mode
@click.option(
    "--only", metavar="TARGET", multiple=True, help="Narrow the job to this target. Never publishes."
)
@click.option("--failed", is_flag=True, help="Run only the last run's failures, with its profiles.")
@click.option("--script", metavar="FILE", help="In place of a job, run this with the settings exported.")
@click.option(
    "--version", metavar="VERSION", type=_folder_name, default="", help="For `upload`: the release's folder."
)
@options.timeout
@options.yes
@options.dry_run
@formats.option()
def command(
    job: str | None,
    targets: tuple[str, ...],
    selection: Selection,
    mode: Mode | None,
    only: tuple[str, ...],
    failed: bool,
    script: str | None,
    version: str,
    timeout: float | None,
    yes: bool,
    dry_run: bool,
    output_format: str,
    rest: tuple[str, ...],
) -> None:
    """Run a job. Arguments after -- go to its Bazel commands.

    \b
      tfci run test -p disk_cache -- --keep_going
      tfci run any //app:test
    """
    signals.set_deadline(timeout)
    checkout, messages = options.current_checkout(), options.messages()
    if targets and job != ANY.name:
        raise UsageError(
            f"Only the job `any` takes targets, and '{job}' was given '{targets[0]}'.",
            "To narrow a job, pass --only TARGET. Its other arguments follow --.",
        )
    rest = (*targets, *rest)
    given = requests.JobArguments(rest, mode, only, version)
    if failed:
        if script or only:
            raise UsageError("--failed goes with neither --script nor --only.")
        failures = rerun.last_failures(
            checkout,
            selection,
            messages,
            job=job,
            more_arguments=rest,
            keep_profiles=options.has_profiles_option(),
        )
        if failures is None:
            messages.info("The last run passed, so there is nothing to run again.")
            return
        request, selection = failures
    elif script and not job:
        request = given.request(requests.script_named(checkout, script))
    elif job and not script:
        request, selection = requests.resolve(checkout, job, given, selection)
    else:
        raise UsageError("Name one job, or pass --script FILE.", job_menu(Catalog(checkout)))

    config = compose(checkout, selection)
    screen = formats.screen_for(output_format)
    plan = make_plan(config, request, RunOptions(terminal=None if dry_run else screen.terminal()))
    if dry_run:
        _show_plan(plan, output_format)
        return
    check_runnable(config, plan)
    launch.confirm_publishing([plan], yes=yes)
    result = runner.run(config, plan, launch.listeners(config, plan, screen))
    if output_format == "json":
        Screen().output(result_json(result, config.output).encode())
    click.get_current_context().exit(result.exit_code or 0)


def _show_plan(plan: Plan, output_format: str) -> None:
    for warning in plan.warnings:
        options.messages().warn(plan.masker.text(warning))
    steps = plan.masker.data(plan.steps)
    if output_format == "json":
        formats.print_json(plans.document(steps))
    else:
        Screen().lines(plans.lines(steps))
