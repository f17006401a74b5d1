"""Adding what a Bazel command did to the run's result."""

import contextlib
import os
import re

from tfci.bazel.build_events import Build
from tfci.execution import reruns
from tfci.execution.work import Work
from tfci.files import read_end
from tfci.masking import MaskedStream, without_escapes
from tfci.result import Target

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
    reruns.note_failures(work, build)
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
