"""tfci run"""

import re
from dataclasses import replace

import click

from tfci.bazel import arguments
from tfci.checkout import Checkout
from tfci.cli import launch, options
from tfci.errors import UsageError
from tfci.execution import runner, signals
from tfci.jobs.planning import job_menu, make_plan
from tfci.masking import MASK
from tfci.plan import Plan, Request, describe
from tfci.profiles.catalog import Catalog
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.report import plans, records
from tfci.report.screen import Screen


def _folder_name(text: str) -> str:
    if not re.fullmatch(r"(\w[\w.+!-]*)?", text):
        raise ValueError(f"'{text}' is not a version")
    return text


@click.command("run", cls=options.WithRest)
@click.argument("job", required=False, shell_complete=options.complete_jobs)
@options.selects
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
@options.output_format()
def command(
    job: str | None,
    selection: Selection,
    mode: str,
    only: tuple[str, ...],
    failed: bool,
    script: str | None,
    version: str,
    timeout: float | None,
    yes: bool,
    dry_run: bool,
    form: str,
    rest: tuple[str, ...],
) -> None:
    """Run a job. Arguments after -- go to its Bazel commands.

    \b
      tfci run pycpp -p py311,linux_x86,disk_cache
      tfci run any -- //tensorflow/c:c_api_test
    """
    signals.set_deadline(timeout)
    checkout = options.here()
    request = Request(job or "", rest, mode, only, version=version)
    if failed and (script or only):
        raise UsageError("--failed goes with neither --script nor --only.")
    if failed:
        request, selection = _last_failures(checkout, request, selection)
    elif bool(job) == bool(script):
        raise UsageError("Name one job, or pass --script FILE.", job_menu(Catalog(checkout)))
    elif script:
        request = launch.script_request(checkout, request, script)
    else:
        request, selection = launch.resolve(checkout, request, selection)

    config = compose(checkout, selection)
    plan = make_plan(config, request)
    if dry_run:
        _show(config, plan, form)
        return
    runner.check_runnable(config, plan)
    launch.confirm([(config, plan)], yes)
    result = runner.run(config, plan, launch.listeners(config, options.screen_for(form)))
    if form == "json":
        Screen().output(records.as_json(result, config.output).encode())
    click.get_current_context().exit(result.exit_code or 0)


def _show(config: Config, plan: Plan, form: str) -> None:
    for warning in config.warnings:
        options.notes().warn(warning)
    steps = tuple(map(config.masker.knowing(plan.request.arguments).data, plan.steps))
    if form == "json":
        options.print_json({"schema": 1, "steps": [describe(step) for step in steps]})
    else:
        Screen().lines(list(plans.lines(steps)))


def _last_failures(checkout: Checkout, request: Request, selection: Selection) -> tuple[Request, Selection]:
    last = records.read_result(compose(checkout, selection).output)
    if request.job not in ("", last["job"]):
        raise UsageError(f"The last run was of '{last['job']}', not '{request.job}'.")
    if last["verdict"] == "passed":
        options.notes().info("The last run passed, so there is nothing to run again.")
        click.get_current_context().exit(0)
    if not last["rerun_targets"]:
        raise UsageError(
            "The last run names no failed target to run again.", f"Run it whole: {last['repeat']}"
        )
    kept = {name: _without_secrets(last[name]) for name in ("arguments", "overrides")}
    if any(len(words) < len(last[name]) for name, words in kept.items()):
        options.notes().warn(
            "Arguments that held a secret were not stored. Pass them again if they are needed."
        )
    context = click.get_current_context()
    chosen = context.params["profiles"] or context.find_root().params["profiles"]
    return (
        Request(
            last["job"],
            (*kept["arguments"], *request.arguments),
            last["rerun_mode"],
            tuple(last["rerun_targets"]),
            last["rerun_step"],
        ),
        replace(
            selection,
            may_publish=last["job"] != "any",
            profiles=selection.profiles if chosen else tuple(last["profiles"]),
            sets=tuple(dict.fromkeys([*kept["overrides"], *selection.sets])),
        ),
    )


def _without_secrets(words: list[str]) -> tuple[str, ...]:
    """A flag goes with its value, or it would take the next word for one."""
    flags = arguments.split(words)[0]
    gone = {at for at, word in enumerate(words) if MASK in word}
    gone |= {at - 1 for at in gone if words[at] in flags and not words[at].startswith("--")}
    return tuple(word for at, word in enumerate(words) if at not in gone)
