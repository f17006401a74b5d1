"""What `run`, `matrix` and `bisect` do before a job starts."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from tfci.bazel import arguments
from tfci.checkout import Checkout
from tfci.cli.options import MODES
from tfci.errors import UsageError
from tfci.events import Listener
from tfci.jobs.planning import SCRIPT, job_of_script
from tfci.plan import Plan, Request
from tfci.profiles.config import Config, Selection
from tfci.profiles.ordering import split_list
from tfci.report import github, plans, records
from tfci.report.screen import STDERR, Screen
from tfci.report.terminal import Terminal


def resolve(checkout: Checkout, request: Request, selection: Selection) -> tuple[Request, Selection]:
    """Follow the shell's ways to name a job: by its script, and through TF_ANY_*."""
    request = _by_name(checkout, request, request.job)
    package = "/".join(Path.cwd().resolve().relative_to(checkout.root).parts)
    request = replace(request, only=arguments.from_package(request.only, package))
    environ = selection.environ
    has_targets = bool(arguments.split(request.arguments)[1] or request.only)
    if request.job == "any":
        added = (*selection.added, *split_list(environ.get("TF_ANY_EXTRA_ENV", "")))
        selection = replace(selection, added=added, may_publish=False)
        if not has_targets and (script := environ.get("TF_ANY_SCRIPT")):
            request = _by_name(checkout, request, script)
    if request.job != "any":
        if request.mode == "run" or (request.mode == "build" and not request.only):
            raise UsageError(f"--mode {request.mode} is for the job `any`.")
        return replace(request, mode=request.mode or "test"), selection

    if (mode := request.mode or environ.get("TF_ANY_MODE") or "test") not in MODES:
        raise UsageError(f"TF_ANY_MODE is '{mode}'; choose from {', '.join(MODES)}.")
    # After a second --, the words are a program's own.
    end = (*request.arguments, "--").index("--") if mode == "run" else len(request.arguments)
    words = (*arguments.from_package(request.arguments[:end], package), *request.arguments[end:])
    targets = () if has_targets else environ.get("TF_ANY_TARGETS", "").split()
    return replace(request, mode=mode, arguments=(*words, *targets)), selection


def _by_name(checkout: Checkout, request: Request, name: str) -> Request:
    if job := job_of_script(name):
        return replace(request, job=job)
    if "/" in name or name.endswith(".sh"):
        return script_request(checkout, request, name)
    return replace(request, job=name)


def script_request(checkout: Checkout, request: Request, name: str) -> Request:
    path = Path(os.path.abspath(name if os.path.exists(name) else checkout.root / name))
    script = (
        f"./{path.relative_to(checkout.root).as_posix()}" if path.is_relative_to(checkout.root) else str(path)
    )
    return replace(request, job=SCRIPT, script=script, mode=request.mode or "test")


def confirm(planned: Sequence[tuple[Config, Plan]], yes: bool) -> None:
    steps = tuple(
        config.masker.data(step) for config, plan in planned for step in plan.steps if step.publishes
    )
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false", "no", "off") or github.is_active()
    if not steps or yes or in_ci or os.environ.get("KOKORO_JOB_NAME"):
        return
    Screen(STDERR).lines([[("This run would publish:", "bold")], *plans.lines(steps)])
    if not (sys.stdin and sys.stdin.isatty() and click.confirm("Go on?", err=True)):
        raise UsageError(
            "Publishing was not confirmed, so nothing ran.", "Pass --yes, or add the profile no_upload."
        )


def listeners(config: Config, screen: Screen) -> list[Listener]:
    if github.is_active():
        return [*records.listeners(config), github.GitHub(screen, config.output, config.checkout.root)]
    return [*records.listeners(config), Terminal(screen, config.output)]
