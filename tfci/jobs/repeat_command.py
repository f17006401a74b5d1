"""The shell commands that ask for a run again."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.jobs.publishing import may_publish
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.request import DEFAULT_OPTIONS, Program, Request, Script, ShellCommand, Subset
from tfci.system import shell


def repeat_command(config: Config, request: Request, *, allow_publishing: bool) -> str:
    """Return a shell command that runs a request with the same profiles and overrides."""
    job = request.job
    if isinstance(job, ShellCommand):
        return _exec_command(config, ("sh", "-c", job.text))
    if isinstance(job, Program):
        return _exec_command(config, (job.name, *request.arguments))

    root = config.checkout.root
    words = ["tfci"] if Path.cwd().is_relative_to(root) else ["tfci", "-C", os.fspath(root)]
    words += ["run", "--script", job.name] if isinstance(job, Script) else ["run", job.name]
    profiles = list(config.profiles)
    # The command names the job itself, not `any`, and is no probe.
    if not allow_publishing and may_publish(
        config,
        replace(
            request,
            via_any=False,
            rerun=None,
            subset=Subset(only=request.subset.labels, shard=request.subset.shard),
        ),
        DEFAULT_OPTIONS,
    ):
        profiles.append("no_upload")
    words += _selection_options(profiles, config.overrides)
    subset = request.subset
    has_tests = subset.only or any(targets.tests for targets in subset.steps.values())
    mode = "build" if subset.labels and not has_tests else request.mode
    if mode != "test":
        words += ["--mode", mode]
    if request.version:
        words += ["--version", request.version]
    if request.preview:
        words.append("--preview")
    if subset.labels:
        for label in subset.labels:
            words += ["--only", label]
    elif request.affected:
        words += ["--affected", *(["--base", request.affected.base] if request.affected.base else [])]
    if subset.shard:
        words += ["--shard", str(subset.shard)]
    if request.arguments:
        words += ["--", *request.arguments]
    return shell.join(words)


def repeat_on_date(config: Config, plan: Plan, date: str) -> str:
    """Return the command that repeats a nightly, with the date that it had."""
    overrides = (one for one in config.overrides if not one.startswith("version.date="))
    dated = replace(config, overrides=(*overrides, f"version.date={date}"))
    return repeat_command(dated, plan.request, allow_publishing=plan.may_publish)


def _exec_command(config: Config, argv: Sequence[str]) -> str:
    options = _selection_options(config.profiles, config.overrides)
    if options or config.settings.docker.enable:
        return shell.join(["tfci", "exec", *options, "--", *argv])
    return shell.join(argv)


def _selection_options(profiles: Sequence[str], overrides: Sequence[str]) -> list[str]:
    options = ["-p", ",".join(dict.fromkeys(profiles))] if profiles else []
    for override in overrides:
        options += ["--set", override]
    return options
