"""Running a job again, whole or on only what failed in it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.build_events import Build
from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.jobs.publishing import may_publish
from tfci.masking import MASK
from tfci.output_folder import read_result
from tfci.plan import Plan, bazel_calls
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.request import (
    ANY,
    DEFAULT_OPTIONS,
    Mode,
    NamedJob,
    Narrowing,
    Program,
    Request,
    Script,
    ShellCommand,
)
from tfci.result import FAILING, Result, Target
from tfci.workspace.checkout import Checkout


def last_failures(
    checkout: Checkout,
    selection: Selection,
    notifier: Notifier,
    *,
    job: str | None,
    more_arguments: Sequence[str],
    keep_profiles: bool,
) -> tuple[Request, Selection] | None:
    """Return what `--failed` runs, or None if the last run passed.

    It has that run's overrides, and its profiles too unless `keep_profiles` keeps the selection's.
    """
    last = read_result(compose(checkout, selection).output)
    if job and job != last.job:
        raise UsageError(f"The last run was of '{last.job}', not '{job}'.")
    if last.verdict == "passed":
        return None
    if not last.rerun_targets:
        raise UsageError("The last run names no failed target to run again.", f"Run it whole: {last.repeat}")
    words, overrides = _without_secrets(last.arguments), _without_secrets(last.overrides)
    if len(words) < len(last.arguments) or len(overrides) < len(last.overrides):
        notifier.warn("Arguments that held a secret were not stored. Pass them again if they are needed.")

    narrowing = Narrowing(tuple(last.rerun_targets), last.rerun_step)
    request = Request(NamedJob(last.job), (*words, *more_arguments), last.rerun_mode, narrowing)
    return request, replace(
        selection,
        profiles=selection.profiles if keep_profiles else tuple(last.profiles),
        sets=tuple(dict.fromkeys([*overrides, *selection.sets])),
        use_replacements=request.job == ANY,
    )


def _without_secrets(words: list[str]) -> tuple[str, ...]:
    """Drop each word that was masked. A flag goes with its value, or it would take the next word for one."""
    flags = arguments.split(words)[0]
    dropped = {index for index, word in enumerate(words) if MASK in word}
    dropped |= {index - 1 for index in dropped if words[index] in flags and not words[index].startswith("--")}
    return tuple(word for index, word in enumerate(words) if index not in dropped)


def record_failures(config: Config, plan: Plan, build: Build, result: Result) -> None:
    """Record in the result what `--failed` is to run, and give each failed target its repeat command."""
    request = plan.request
    step = request.narrowing.step if request.narrowing else None
    failed_tests = [test for test in build.tests.values() if test.status in FAILING]
    tests = sorted({test.label for test in failed_tests} | build.possible_tests)
    # `bazel test` fails when it has no test, so other targets are built. That needs a job with one build.
    verbs = [call.verb for call in bazel_calls(plan.steps) if call.events]
    others = []
    if verbs in (["build"], ["test"], ["coverage"]):
        others = sorted(build.unbuilt.keys() - set(tests))
    if tests or others:
        verbs_so_far = [one.bazel_verb for one in result.steps if one.bazel_verb and one.status != "skipped"]
        result.rerun_targets = [*tests, *others]
        result.rerun_mode = request.mode if tests else "build"
        result.rerun_step = step or verbs_so_far.count(verbs_so_far[-1]) - 1

    # With several test steps, a filter may keep the target out of one, and Bazel would fail that step.
    if verbs.count("test") + verbs.count("coverage") <= 1 and not step:
        modes: dict[str, Mode] = {**dict.fromkeys(others, "build"), **dict.fromkeys(tests, request.mode)}
        _add_repeat_commands(config, plan, build, [*build.failures.values(), *failed_tests], modes)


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
            again = replace(request, narrowing=Narrowing((label,)), mode=modes[label])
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
    if not allow_publishing and may_publish(config, replace(request, via_any=False), DEFAULT_OPTIONS):
        profiles.append("no_upload")
    words += _selection_options(profiles, config.overrides)
    if request.mode != "test":
        words += ["--mode", request.mode]
    if request.version:
        words += ["--version", request.version]
    if request.narrowing:
        for label in request.narrowing.targets:
            words += ["--only", label]
    if request.arguments:
        words += ["--", *request.arguments]
    return shlex.join(words)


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
