"""Running a plan's commands: what Bazel reported, and what is worth another try."""

import time
from pathlib import Path

from tfci.bazel import build_events, exit_codes
from tfci.bazel.build_events import Build
from tfci.errors import CommandFailed, UsageError
from tfci.execution import host, outcomes
from tfci.execution.work import Work
from tfci.plan import BazelCall, Command
from tfci.result import StepResult

_LONGEST_CAPTURE = 100_000


def run_command(work: Work, command: Command, record: StepResult) -> None:
    if command.optional:
        code = _only_reporting(work, command)
    elif command.bazel:
        code = _with_retries(work, command, command.bazel, record)
    elif command.capture:
        code = _capturing(work, command)
    else:
        code = _call(work, command)
    record.exit_code = code
    if code and not command.optional:
        raise CommandFailed(_failure(command, record, code), code)


def _call(work: Work, command: Command, sink: host.Sink | None = None, stdout: Path | None = None) -> int:
    env = work.environment(command.where, with_version=not command.bazel) | dict(command.env)
    argv = [work.filled(word) for word in command.argv]
    return work.call(argv, command.where, env, sink or work.events.output, root=command.root, stdout=stdout)


def _capturing(work: Work, command: Command) -> int:
    file = work.new_folder("capture") / "output"
    if (code := _call(work, command, stdout=file)) == 0:
        if file.stat().st_size > _LONGEST_CAPTURE or b"\0" in file.read_bytes():
            raise UsageError(f"The output of '{command.name}' is binary, or too long to be an argument.")
        work.captured[command.capture] = file.read_text(errors="replace").strip()
    return code


def _only_reporting(work: Work, command: Command) -> int:
    chunks: list[bytes] = []
    if code := _call(work, command, chunks.append):
        last_line = b"".join(chunks).decode(errors="replace").strip().rpartition("\n")[2]
        work.events.info(f"Left out, which does not change the result: {last_line}")
    else:
        work.events.output(b"".join(chunks))
        work.events.flush()
    return code


def _with_retries(work: Work, command: Command, call: BazelCall, record: StepResult) -> int:
    allowed = work.config.settings.bazel.retries
    retries = 0
    while True:
        stamp = _stamp(call.events)
        code = None
        try:
            code = _call(work, command)
        finally:
            # An interrupted build has results too.
            build = (
                build_events.read(call.events) if call.events and _stamp(call.events) != stamp else Build()
            )
            record.links += dict.fromkeys([*build.links, *build_events.LINK.findall(work.events.tail)])
            record.code_is_bazels = not (call.verb == "run" and build.succeeded)
            again = code is not None and retries < allowed and _is_passing_trouble(call, code, build, work)
            if not again:
                outcomes.add(work, build)
        if not again:
            return code
        cause = exit_codes.meaning(code) if code != 1 else "Bazelisk could not download Bazel"
        work.events.warn(f"Trying again ({retries + 1} of {allowed}), because {cause} (exit code {code}).")
        time.sleep(min(2**retries, 30))
        retries += 1


def _is_passing_trouble(call: BazelCall, code: int, build: Build, work: Work) -> bool:
    if exit_codes.download_failed(code, work.events.tail):
        return not build.complete
    # Once a program has started, the code is its own. And a failed test is never run again.
    started = call.verb == "run" and (build.succeeded or not build.complete)
    tests_failed = any(test.status in ("failed", "timeout") for test in build.tests.values())
    return code in exit_codes.PASSING_TROUBLE and not (started or tests_failed)


def _stamp(path: Path | None) -> int | None:
    return path.stat().st_mtime_ns if path and path.exists() else None


def _failure(command: Command, record: StepResult, code: int) -> str:
    cause = f"{command.argv[0]} ended with code {code}"
    if code == 127:
        cause = (
            f"a command was not found {'in the image' if command.where == 'container' else 'on this machine'}"
        )
    elif record.code_is_bazels:
        cause = exit_codes.meaning(code)
    elif command.bazel:
        cause = f"the program ended with code {code}"
    return f"The step '{command.name}' failed: {cause}."
