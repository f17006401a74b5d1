"""How to run a job again, or only what failed in it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel.build_events import Build
from tfci.execution.work import Work
from tfci.plan import Request
from tfci.profiles.config import Config
from tfci.result import FAILING


def note_failures(work: Work, build: Build) -> None:
    """`bazel test` fails when given no test, so other targets are built, where one step builds all."""
    result, request = work.result, work.plan.request
    tests = sorted(
        {label for label, test in build.tests.items() if test.status in FAILING} | build.perhaps_tests
    )
    verbs = [call.verb for call in work.plan.bazel_calls if call.events]
    others = [label for label in build.unbuilt if label not in tests and verbs in (["build"], ["test"])]
    if tests or others:
        ran = [step.bazel_verb for step in result.steps if step.bazel_verb and step.status != "skipped"]
        result.rerun_targets, result.rerun_mode = [*tests, *others], request.mode if tests else "build"
        result.rerun_step = request.only_step or ran.count(ran[-1]) - 1
    # With several test steps, a filter may keep the target out of one, and Bazel would fail that.
    narrows = verbs.count("test") <= 1 and not request.only_step
    for target in (*build.failures.values(), *(t for t in build.tests.values() if t.status in FAILING)):
        needing = (top for top in (*tests, *others) if target.label in build.unbuilt.get(top, ()))
        own = target.label in build.tests or target.label in build.unbuilt
        top = target.label if own else next(needing, "")
        again = replace(request, only=(), mode="build" if top in others else request.mode)
        target.repeat = repeat_command(
            work.config, again, [top] * (narrows and (top in others or top in tests))
        )


def selecting(config: Config, *more: str) -> list[str]:
    """The options that select the same profiles and overrides."""
    profiles = ",".join(dict.fromkeys([*config.profiles, *more]))
    return [
        *(("-p", profiles) if profiles else ()),
        *(word for flag in config.overrides for word in ("--set", flag)),
    ]


def repeat_command(config: Config, request: Request, only: Sequence[str] = ()) -> str:
    """A command that runs the job again with the same settings, or just these of its targets."""
    root, only = config.checkout.root, only or request.only
    words = ["tfci"] if Path.cwd().is_relative_to(root) else ["tfci", "-C", os.fspath(root)]
    words += ["run", *(("--script", request.script) if request.script else (request.job,))]
    holds_back = not (config.may_publish or only or request.job == "any")
    words += selecting(config, *["no_upload"] * holds_back)
    words += ["--mode", request.mode] if request.mode != "test" else []
    words += ["--version", request.version] if request.version else []
    words += [word for label in only for word in ("--only", label)]
    return shlex.join([*words, "--", *request.arguments] if request.arguments else words)
