"""Adding what a Bazel command did to the run's result."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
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

    failed_tests = [label for label, test in build.tests.items() if test.status in FAILING]
    only_builds = [call.verb for call in work.plan.bazel_calls if call.events] == ["build"]
    rerun = list(dict.fromkeys([*failed_tests, *build.unbuilt])) if failed_tests or only_builds else []
    result.rerun_targets += rerun
    for label, causes in build.unbuilt.items():
        if test := build.tests.get(label):
            own = build.failures.pop(label, None)
            test.log, test.log_end = (
                (own.log, own.log_end) if own else (None, f"It needs {', '.join(causes)}.")
            )
    for test in build.tests.values():
        if test.status in FAILING:
            test.repeat = repeat_command(work.config, work.plan.request, [test.label])
    for label, failure in build.failures.items():
        needing = [
            top for top in (failed_tests or rerun) if top == label or label in build.unbuilt.get(top, ())
        ]
        failure.repeat = repeat_command(work.config, work.plan.request, needing[:1])
    result.tests += sorted(build.tests.values(), key=lambda test: test.label)
    result.build_failures += build.failures.values()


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
