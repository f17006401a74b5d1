"""Adding what a Bazel command did to the run's result."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel.build_events import Build
from tfci.execution.work import Work
from tfci.files import read_end
from tfci.masking import MaskedStream, without_escapes
from tfci.plan import Request
from tfci.profiles.compose import Config
from tfci.result import FAILING, Target

LOGS = "logs"
_END_BYTES = 16 * 1024


def add(work: Work, build: Build) -> None:
    work.last_build = build
    result = work.result
    for name, count in vars(build.cache).items():
        setattr(result.cache, name, getattr(result.cache, name) + count)
    for target in (*build.failures.values(), *build.tests.values()):
        if target.status not in ("passed", "skipped"):
            _keep_log(work, target)

    _explain_unbuilt(build, work.events.tail)
    _plan_reruns(work, build)
    result.tests += sorted(build.tests.values(), key=lambda test: test.label)
    result.build_failures += build.failures.values()


def _explain_unbuilt(build: Build, output: str) -> None:
    for label, causes in build.unbuilt.items():
        if test := build.tests.get(label):
            own = build.failures.pop(label, test)
            test.log, test.log_end = own.log, own.log_end
        if (target := test or build.failures.get(label)) and not target.log_end:
            known = [cause for cause in causes if cause in build.failures and cause != label]
            target.log_end = f"It needs {', '.join(known)}." if known else ""
    # Some errors of loading and analysis are only in Bazel's output.
    errors = "\n".join(re.findall(r"(?m)^ERROR: .*", output)[:3])
    for target in (*build.failures.values(), *build.tests.values()):
        if target.status == "unbuilt" and not target.log_end.strip():
            target.log_end = errors


def _plan_reruns(work: Work, build: Build) -> None:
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


def _keep_log(work: Work, target: Target) -> None:
    """Bazel's copy goes with its next build, and is not masked. Ours is in the output folder."""
    if target.log is None:
        return
    parts = [part for part in re.split(r"[^\w.+-]+", target.label) if part.strip(".")]
    copy = work.config.output.joinpath(LOGS, *parts[:-1], f"{parts[-1]}.log")
    sources = [name for name in dict.fromkeys(target.failed_logs or [target.log]) if os.path.isfile(name)]
    target.log = next(iter(sources), None)
    if not sources:
        return
    with contextlib.suppress(OSError):  # Bazel's own copy is still a log.
        copy.parent.mkdir(parents=True, exist_ok=True)
        stream = MaskedStream(work.events.masker)
        with copy.open("wb") as file:
            for source in sources:
                with open(source, "rb") as original:
                    while chunk := original.read(1 << 20):
                        file.write(stream.feed(chunk))
            file.write(stream.finish())
        end = without_escapes(read_end(copy, _END_BYTES).decode(errors="replace"))
        target.log, target.log_end = str(copy), end or target.log_end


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
