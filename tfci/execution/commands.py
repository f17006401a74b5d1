"""Running a plan's commands, and retrying Bazel after a transient error."""

import contextlib
import importlib
import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfci.bazel import build_events, downloads, exit_codes, messages
from tfci.bazel.build_events import Build
from tfci.errors import CommandFailed, UsageError
from tfci.execution import bazel_caches, build_results, interactive
from tfci.execution.context import RunContext
from tfci.executor import Sink
from tfci.jobs import bazel_flags
from tfci.plan import BazelCall, Command, Plan, Where
from tfci.profiles.config import Config
from tfci.result import StepResult
from tfci.system import search_path
from tfci.workspace.cache_folder import IMAGE_PREFIX

_LONGEST_CAPTURE = 100_000
_LONGEST_BACKOFF = 30
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class Reply(NamedTuple):
    """How a command ended that tfci ran for itself."""

    exit_code: int
    output: str  # It is masked, and may be only the end.
    image: str = ""  # Its identity.

    @property
    def error(self) -> str:
        """The first line of Bazel's first error, or else of the output."""
        return next(iter(messages.errors(self.output)), self.output).strip().partition("\n")[0][:500]


def run_quietly(context: RunContext, command: Command) -> Reply:
    """Run a command that is no step, and show none of its output."""
    chunks: list[bytes] = []
    code = _run(context, command, chunks.append)
    return Reply(code, context.events.masker.text(b"".join(chunks).decode(errors="replace")))


def write_files_of(command: Command) -> None:
    """Write the files that a call of Bazel reads."""
    for path, text in command.bazel.files.items() if command.bazel else ():
        path.write_bytes(os.fsencode(text))


def run_command(
    config: Config, plan: Plan, context: RunContext, command: Command, record: StepResult
) -> None:
    """Run a command step, and raise CommandFailed if it fails and is not optional."""
    if not command.argv:
        return
    if command.optional:
        code = _run_optional(context, command)
    elif command.bazel:
        code = _run_bazel_and_repeats(config, plan, context, command, record)
    elif command.capture:
        code = _run_and_capture(context, command)
    elif command.tap_suite:
        code = _run_and_read_tap(context, command)
    else:
        code = _run(context, command)
    record.exit_code = code
    if code and not command.optional:
        from tfci.execution.explanations import unexplained_error

        cause = _describe_failure(context, command, record, code)
        is_bazels_error = record.code_is_bazels and code != exit_codes.TESTS_FAILED
        quoted = unexplained_error(context) if is_bazels_error else ""
        raise CommandFailed(f"The step '{command.name}' failed: {cause}.", code, quoted)


def _run(
    context: RunContext,
    command: Command,
    sink: Sink | None = None,
    stdout: Path | None = None,
    *,
    with_input: bool = False,
) -> int:
    argv, env = _filled_in(context, command)
    executor, sink = context.executors[command.where], sink or context.events.output
    try:
        return executor.run(argv, env, sink, root=command.root, stdout=stdout, with_input=with_input)
    finally:
        context.events.flush()


def _filled_in(context: RunContext, command: Command) -> tuple[list[str], dict[str, str]]:
    """Return a command's words and variables, with what earlier steps have captured or installed."""
    environment = context.environment
    env = environment.variables(command.where, with_version=not command.bazel)
    env = search_path.layered(env, {name: environment.fill(value) for name, value in command.env.items()})
    argv = [environment.fill(word) for word in command.argv]
    if environment.has_captures:  # A value can turn out to be a secret by where it is used.
        masker = context.events.masker
        masker.add([*masker.finder.in_variables(env), *masker.finder.in_arguments(argv)])
    return context.for_present_tools(command.where, argv, env), env


def for_present_tools(config: Config, where: Where, argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Return a command with the part of `cache.dir` for the tools that are there now."""
    if config.cache is None:
        return list(argv)
    # A step that was planned during the run may name another part than the run's own plan.
    whole = f"--disk_cache={config.cache.disk}"
    flags = {word for word in argv if word == whole or word.startswith(f"{whole}{os.sep}{IMAGE_PREFIX}")}
    if not (flags and (key := bazel_flags.present_identity(config, where, argv, env))):
        return list(argv)
    folder = config.cache.disk / f"{IMAGE_PREFIX}{key}"
    if where == "host":  # A container sees another folder at that path.
        bazel_caches.prepare_disk_cache_for_host(folder)
    return [f"--disk_cache={folder}" if word in flags else word for word in argv]


def _run_and_capture(context: RunContext, command: Command) -> int:
    file, masker = context.new_folder("capture") / "output", context.events.masker
    if command.secret or masker.finder.is_secret_name(command.capture):
        code = _run_for_secret(context, command, file)
    else:
        code = _run(context, command, stdout=file)
    if code == 0:
        value = _captured(file)
        if value is None:
            raise UsageError(f"The output of '{command.name}' is binary, or too long to be an argument.")
        masker.add(masker.finder.in_variables({command.capture: value}))
        context.environment.capture(command.capture, value)
    return code


def _run_for_secret(context: RunContext, command: Command, file: Path) -> int:
    """Hold back the command's standard error until its secret is known, since `set -x` prints it there."""
    events, finder = context.events, context.events.masker.finder
    with file.with_name("errors").open("w+b") as held:

        def hold(chunk: bytes) -> None:
            held.write(chunk)

        try:
            return _run(context, command, hold, file)
        finally:
            value = _captured(file) or ""
            if command.secret or finder.is_secret(command.capture, value):
                events.masker.add(finder.in_secret(value))
            held.seek(0)
            while chunk := held.read(1 << 20):
                events.output(chunk)
            events.flush()


def _captured(file: Path) -> str | None:
    """Return a command's output, or None if it cannot be an argument."""
    if not file.exists() or file.stat().st_size > _LONGEST_CAPTURE or b"\0" in file.read_bytes():
        return None
    return file.read_text(errors="replace").strip()


def _run_and_read_tap(context: RunContext, command: Command) -> int:
    from tfci.diagnostics.tap import TapReader
    from tfci.execution.explanations import record_cases

    reader = TapReader()

    def sink(chunk: bytes) -> None:
        reader.feed(chunk)
        context.events.output(chunk)

    try:
        return _run(context, command, sink)
    finally:
        record_cases(context, command.tap_suite, reader.cases)


def _run_optional(context: RunContext, command: Command) -> int:
    """Show the command's output if it succeeds, and only its last line if it fails."""
    chunks: list[bytes] = []
    code = _run(context, command, chunks.append)
    if code:
        last_line = b"".join(chunks).decode(errors="replace").strip().rpartition("\n")[2]
        context.events.info(f"Left out, which does not change the result: {last_line}")
    else:
        context.events.output(b"".join(chunks))
        context.events.flush()
    return code


def _run_bazel_and_repeats(
    config: Config, plan: Plan, context: RunContext, command: Command, record: StepResult
) -> int:
    """Return the first exit code that is not 0, unless a later call breaks down."""
    code, result = _run_bazel(config, plan, context, command, record), context.result
    if context.repeats is None or context.repeats.step is not command:
        return code
    from tfci.execution import repeats

    while code in exit_codes.ENDS_IN_ORDER and (again := context.repeats.next_call(result)):
        later = _run_bazel(config, plan, context, again, record)
        result.tests = repeats.merged(result.tests)
        repeats.add_exit_codes(result.tests, context.repeats.execution_log)
        code = (code or later) if later in exit_codes.ENDS_IN_ORDER else later
    return code


def _run_bazel(config: Config, plan: Plan, context: RunContext, command: Command, record: StepResult) -> int:
    """Run Bazel until it gives a result or the retries are used up, and record the last attempt's targets."""
    call, events = command.bazel, context.events
    assert call
    terminal, with_input = None, False
    if interactive.is_users_program(plan, command):
        terminal = interactive.find_terminal(plan, config.environ)
        with_input = interactive.passes_input(context, config.environ)
    most_retries = config.settings.bazel.retries
    if with_input and command.where == "container":
        most_retries = 0  # The engine reads ahead, so a second try would lack a part of the input.
    write_files_of(command)
    retries = 0
    while True:
        if context.refuses_execution_log:
            command = _without_execution_log(command)
            record.argv = list(command.argv)
        earlier_events = _modified(call.events)
        code = None
        loader = _load_recording_later()
        try:
            with context.output_files.writing(call.profile) if call.profile else contextlib.nullcontext():
                if terminal:
                    argv, env = _filled_in(context, command)
                    code = interactive.run(context, context.executors[command.where], argv, env, terminal)
                else:
                    code = _run(context, command, events.styled_output, with_input=with_input)
        finally:
            loader.cancel()
            # An interrupted build has results too.
            build = Build()
            if call.events and _modified(call.events) != earlier_events:
                build = build_events.read(call.events)
            record.links += dict.fromkeys([*build.links, *build_events.LINK.findall(events.tail)])
            record.code_is_bazels = not (call.verb == "run" and build.succeeded)
            is_refused = _has_refused_execution_log(command, code, events.tail)
            retry = is_refused or (
                code is not None and retries < most_retries and _is_transient(call, code, build, events.tail)
            )
            if not plan.options.is_probe:
                _keep_action_log(config, plan, context, command, build, was_stopped=code is None)
            if not retry:
                build_results.record(config, plan, context, build)
        if terminal and record.code_is_bazels:
            interactive.stop_if_cancelled(code)
        if not retry:
            return code
        if is_refused:
            context.refuses_execution_log = True
            events.info("Bazel cannot write the log that `tfci explain` reads, so it runs without that.")
            continue
        cause = exit_codes.meaning(code)
        if code == exit_codes.BUILD_FAILED:
            cause = "Bazelisk could not download Bazel"
        cause = downloads.describe(downloads.failures(call.verb, code, build.fetches, events.tail)) or cause
        events.warn(f"Trying again ({retries + 1} of {most_retries}), because {cause} (exit code {code}).")
        time.sleep(min(2**retries, _LONGEST_BACKOFF))
        retries += 1


def _load_recording_later() -> threading.Timer:
    """Import what keeps the execution log while Bazel works. A call that ends at once needs none of it."""
    timer = threading.Timer(1, importlib.import_module, ["tfci.execution.action_logs"])
    timer.daemon = True
    timer.start()
    return timer


def _has_refused_execution_log(command: Command, code: int | None, output: str) -> bool:
    """Return whether Bazel does not know tfci's flag for that log, or has been given another such flag."""
    if not (command.bazel and command.bazel.execution_log and code == exit_codes.BAD_COMMAND_LINE):
        return False
    return any(bazel_flags.EXECUTION_LOG in line for line in output.splitlines() if "ERROR" in line)


def _without_execution_log(command: Command) -> Command:
    assert command.bazel
    flag = f"{bazel_flags.EXECUTION_LOG}={command.bazel.execution_log}"
    argv = tuple(word for word in command.argv if word != flag)
    return replace(command, argv=argv, bazel=replace(command.bazel, execution_log=None))


def _keep_action_log(
    config: Config, plan: Plan, context: RunContext, command: Command, build: Build, *, was_stopped: bool
) -> None:
    """Keep the call's execution log, if any, unless Bazel's server has remembered every action."""
    assert command.bazel
    log = command.bazel.execution_log or (Path(build.execution_log) if build.execution_log else None)
    has_spawns = build.cache.executed or build.cache.disk_hits or build.cache.remote_hits
    # Bazel's counts leave out an action that failed.
    if log and (has_spawns or not build.succeeded) and context.is_new(log):
        from tfci.execution import action_logs

        action_logs.keep(config, plan, context, command, build, log, was_stopped=was_stopped)
    if command.bazel.execution_log:
        command.bazel.execution_log.unlink(missing_ok=True)  # It holds secrets.


def _is_transient(call: BazelCall, code: int, build: Build, output: str) -> bool:
    if not build.succeeded and (failed := downloads.failures(call.verb, code, build.fetches, output)):
        return downloads.are_transient(failed) and not build.has_failed_test_or_action
    if downloads.bazelisk_failed(code, output):
        return not build.complete
    # Once a program has started, the code is its own. And a failed test is never run again.
    program_started = call.verb == "run" and (build.succeeded or not build.complete)
    tests_failed = any(test.status in ("failed", "timeout") for test in build.tests.values())
    return code in exit_codes.TRANSIENT_ERRORS and not (program_started or tests_failed)


def _modified(path: Path | None) -> int | None:
    return path.stat().st_mtime_ns if path and path.exists() else None


def _describe_failure(context: RunContext, command: Command, record: StepResult, code: int) -> str:
    if code == _NOT_FOUND:
        return f"a command was not found {context.executors[command.where].location}"
    if code == _NOT_EXECUTABLE:
        return "a command could not be executed; check its permissions"
    if record.code_is_bazels:
        return exit_codes.meaning(code)
    if command.bazel:
        return f"the program ended with code {code}"
    return f"{command.argv[0]} ended with code {code}"
