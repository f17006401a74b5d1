"""Recording how to repeat a run: what failed in it, and the commands that run it or one target again."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.build_events import Build
from tfci.jobs.builder import BUILDING_VERBS
from tfci.jobs.publishing import may_publish
from tfci.plan import TESTING_VERBS, Plan, verb_of
from tfci.profiles.config import Config
from tfci.request import DEFAULT_OPTIONS, Mode, Narrowing, Program, Request, Script, ShellCommand
from tfci.result import FAILING, Result, Target


def record_failures(config: Config, plan: Plan, build: Build, result: Result) -> None:
    """Record in the result what `--failed` is to run, and give each failed target its repeat command."""
    if any(step.status == "failed" for step in result.steps):
        return  # This is an `always` step. A rerun starts at the first failure, and so has it whole.
    request = plan.request
    first_step = (request.rerun and request.rerun.step) or 0
    failed_tests = [test for test in build.tests.values() if test.status in FAILING]
    tests = sorted({test.label for test in failed_tests} | build.possible_tests)
    verbs = [verb for verb in map(verb_of, plan.steps) if verb in BUILDING_VERBS]
    # `bazel test` fails when it has no test, so other targets are built. That needs a job with one build.
    others = []
    if tests or (verbs in (["build"], ["test"], ["coverage"]) and not first_step):
        others = sorted(build.unbuilt.keys() - set(tests))
    if build.runs_tests and not build.succeeded:
        result.rerun_step = first_step + _test_steps_begun(result) - 1
    if (tests or others) and result.internal:
        result.rerun_targets = [*tests, *others]
        result.rerun_mode = request.mode if tests else "build"
        result.internal.is_cut_short = build.is_cut_short

    # With several test steps, a filter may keep the target out of one, and Bazel would fail that step.
    if verbs.count("test") + verbs.count("coverage") <= 1 and not first_step:
        buildable = others if len(verbs) == 1 else []
        modes: dict[str, Mode] = {**dict.fromkeys(buildable, "build"), **dict.fromkeys(tests, request.mode)}
        _add_repeat_commands(config, plan, build, [*build.failures.values(), *failed_tests], modes)


def is_in_narrowed_step(plan: Plan, result: Result) -> bool:
    """Return whether the test step that is running has the narrowing's targets."""
    rerun = plan.request.rerun
    return rerun is None or rerun.step is None or _test_steps_begun(result) == 1


def _test_steps_begun(result: Result) -> int:
    return sum(step.bazel_verb in TESTING_VERBS and step.status != "skipped" for step in result.steps)


def _add_repeat_commands(
    config: Config, plan: Plan, build: Build, failed: Sequence[Target], modes: Mapping[str, Mode]
) -> None:
    """Give each target the command that runs only it, or else a requested target that needs it."""
    needed_by = {cause: label for label in reversed(list(modes)) for cause in build.unbuilt.get(label, ())}
    # Narrowing drops the patterns anyway, and there may be thousands.
    request = replace(plan.request, arguments=tuple(arguments.without_targets(plan.request.arguments)))
    for target in (target for target in failed if not target.needs):
        label = target.label if target.label in modes else needed_by.get(target.label)
        if label:
            again = replace(
                request, narrowing=Narrowing((label,)), mode=modes[label], rerun=None, affected=None
            )
            target.repeat = repeat_command(config, again, allow_publishing=plan.may_publish)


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
        config, replace(request, via_any=False, rerun=None), DEFAULT_OPTIONS
    ):
        profiles.append("no_upload")
    words += _selection_options(profiles, config.overrides)
    if request.narrowed_mode != "test":
        words += ["--mode", request.narrowed_mode]
    if request.version:
        words += ["--version", request.version]
    if request.preview:
        words.append("--preview")
    if request.narrowing:
        for label in request.narrowing.targets:
            words += ["--only", label]
    elif request.affected:
        words += ["--affected", *(["--base", request.affected.base] if request.affected.base else [])]
    if request.arguments:
        words += ["--", *request.arguments]
    return shlex.join(words)


def repeat_on_date(config: Config, plan: Plan, date: str) -> str:
    """Return the command that repeats a nightly, with the date that it had."""
    overrides = (one for one in config.overrides if not one.startswith("version.date="))
    dated = replace(config, overrides=(*overrides, f"version.date={date}"))
    return repeat_command(dated, plan.request, allow_publishing=plan.may_publish)


def nightly_date_of(result: Result) -> str:
    """Return the date that a run built with, if it was a nightly. For one that was killed, its first day."""
    if result.verdict == "running":
        return result.started[:10].replace("-", "")
    found = re.search(r" --set version\.date=(\d{8})\b", result.repeat)
    return found[1] if found else ""


def _exec_command(config: Config, argv: Sequence[str]) -> str:
    options = _selection_options(config.profiles, config.overrides)
    if options or config.settings.docker.enable:
        return shlex.join(["tfci", "exec", *options, "--", *argv])
    return shlex.join(argv)


def _selection_options(profiles: Sequence[str], overrides: Sequence[str]) -> list[str]:
    options = ["-p", ",".join(dict.fromkeys(profiles))] if profiles else []
    for override in overrides:
        options += ["--set", override]
    return options
