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
from tfci.masking import MaskedStream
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
    others = (
        [label for label in build.unbuilt if label not in tests]
        if len(verbs) == 1 and verbs != ["run"]
        else []
    )
    result.rerun_targets += [*tests, *others]
    result.rerun_mode = "build" if others and not tests else request.mode
    for target in (
        *build.failures.values(),
        *(test for test in build.tests.values() if test.status in FAILING),
    ):
        own = [target.label] if target.label in build.tests or target.label in build.unbuilt else []
        needing = own or [top for top in (*tests, *others) if target.label in build.unbuilt.get(top, ())][:1]
        if needing and needing[0] in others:
            target.repeat = repeat_command(work.config, replace(request, mode="build"), needing)
        else:
            target.repeat = repeat_command(work.config, request, [top for top in needing if top in tests])


def _keep_log(work: Work, target: Target) -> None:
    """Bazel's copy goes with its next build, and is not masked. Ours is in the output folder."""
    if target.log is None:
        return
    parts = [part for part in re.split(r"[^\w.+-]+", target.label) if part.strip(".")]
    copy = work.config.output.joinpath(LOGS, *parts[:-1], f"{parts[-1]}.log")
    source, target.log = Path(target.log), None
    with contextlib.suppress(OSError), source.open("rb") as original:
        target.log = str(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        stream, end = MaskedStream(work.events.masker), b""
        with copy.open("wb") as file:
            while chunk := original.read(1 << 20):
                file.write(masked := stream.feed(chunk))
                end = (end + masked[-_END_BYTES:])[-_END_BYTES:]
            file.write(last := stream.finish())
        target.log, target.log_end = str(copy), (end + last).decode(errors="replace") or target.log_end


def repeat_command(config: Config, request: Request, only: Sequence[str] = ()) -> str:
    """A command that runs the job again with the same settings, or just these of its targets."""
    root, only = config.checkout.root, only or request.only
    words = ["tfci"] if Path.cwd().is_relative_to(root) else ["tfci", "-C", os.fspath(root)]
    words += ["run", *(("--script", request.script) if request.script else (request.job,))]
    holds_back = not (config.may_publish or only or request.job == "any")
    if profiles := dict.fromkeys([*config.profiles, *["no_upload"] * holds_back]):
        words += ["-p", ",".join(profiles)]
    words += [word for flag in config.overrides for word in ("--set", flag)]
    words += ["--mode", request.mode] if request.mode != "test" else []
    words += ["--version", request.version] if request.version else []
    words += [word for label in only for word in ("--only", label)]
    return shlex.join([*words, "--", *request.arguments] if request.arguments else words)
