"""Adding what a Bazel command did to the run's result."""

import contextlib
import os
import re
from pathlib import Path

from tfci.bazel.build_events import Build
from tfci.execution.context import RunContext
from tfci.files import read_tail
from tfci.jobs import rerun
from tfci.masking import MaskedStream, Masker, without_escapes
from tfci.output_folder import TARGET_LOGS
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.result import Target

_TAIL_BYTES = 16 * 1024


def record(config: Config, plan: Plan, context: RunContext, build: Build) -> None:
    """Add a build's tests, failures and cache counts to the result, and keep the logs of what failed."""
    context.last_build = build
    result = context.result
    result.cache.add(build.cache)
    for target in (*build.failures.values(), *build.tests.values()):
        if target.status not in ("passed", "skipped"):
            _keep_log(target, config.output, plan.masker)

    _explain_unbuilt(build, context.events.tail)
    rerun.record_failures(config, plan, build, result)
    result.tests += sorted(build.tests.values(), key=lambda test: test.label)
    result.build_failures += build.failures.values()


def _explain_unbuilt(build: Build, output: str) -> None:
    """Give each target that did not build some text that says why."""
    for label, causes in build.unbuilt.items():
        if test := build.tests.get(label):
            own = build.failures.pop(label, test)
            test.log, test.log_tail = own.log, own.log_tail
        if (target := test or build.failures.get(label)) and not target.log_tail:
            known = [cause for cause in causes if cause in build.failures and cause != label]
            target.log_tail = f"It needs {', '.join(known)}." if known else ""
    # Some errors of loading and analysis are only in Bazel's output.
    errors = "\n".join(re.findall(r"(?m)^ERROR: .*", output)[:3])
    for target in (*build.failures.values(), *build.tests.values()):
        if target.status == "unbuilt" and not target.log_tail.strip():
            target.log_tail = errors


def _keep_log(target: Target, output: Path, masker: Masker) -> None:
    """Copy a target's logs to the output folder, masked. Bazel's own are gone after its next build."""
    if target.log is None:
        return
    parts = [part for part in re.split(r"[^\w.+-]+", target.label) if part.strip(".")]
    copy = output.joinpath(TARGET_LOGS, *parts[:-1], f"{parts[-1]}.log")
    sources = [name for name in dict.fromkeys(target.failed_logs or [target.log]) if os.path.isfile(name)]
    target.log = next(iter(sources), None)
    if not sources:
        return
    with contextlib.suppress(OSError):  # Bazel's own copy is still a log.
        copy.parent.mkdir(parents=True, exist_ok=True)
        stream = MaskedStream(masker)
        with copy.open("wb") as file:
            for source in sources:
                with open(source, "rb") as original:
                    while chunk := original.read(1 << 20):
                        file.write(stream.feed(chunk))
            file.write(stream.finish())
        tail = without_escapes(read_tail(copy, _TAIL_BYTES).decode(errors="replace"))
        target.log, target.log_tail = str(copy), tail or target.log_tail
