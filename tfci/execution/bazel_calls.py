"""The one place that runs a Bazel step, and that calls Bazel again if it must."""

import contextlib
import importlib
import threading
from dataclasses import replace
from pathlib import Path

from tfci.bazel import build_events, downloads, exit_codes
from tfci.bazel.build_events import Build
from tfci.errors import OutOfMemory
from tfci.execution import build_results, interactive
from tfci.execution.context import RunContext
from tfci.execution.launching import filled_in, launch, pause_before_retry, write_files_of
from tfci.execution.memory.guard import MemoryGuard
from tfci.jobs import bazel_flags
from tfci.plan import BazelCall, Command, Plan
from tfci.profiles.config import Config
from tfci.result import StepResult


def run_step(config: Config, plan: Plan, context: RunContext, command: Command, record: StepResult) -> int:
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
    """Run Bazel until it gives a result or the retries are used up, and record what its calls did.

    A call is made again after a transient error. After a kill for memory, the guard chooses the next one.
    """
    call, events = command.bazel, context.events
    assert call
    terminal, with_input = None, False
    if interactive.is_users_program(plan, command):
        terminal = interactive.find_terminal(plan, config.environ)
        with_input = interactive.passes_input(context, config.environ)
    # The engine reads ahead, so a second try would lack a part of the input.
    may_repeat = not (with_input and command.where == "container")
    most_retries = config.settings.bazel.retries if may_repeat else 0
    write_files_of(command)
    guard = MemoryGuard(config, plan, context, command, may_repeat=may_repeat)
    command, retries = guard.first_call(), 0
    while True:
        if context.refuses_execution_log:
            command = _without_execution_log(command)
            record.argv = [word for word in record.argv if word != _execution_log_flag(call)]
        earlier_events = _modified(call.events)
        code = following = None
        loader = _load_recording_later()
        try:
            code = _call(context, command, terminal, with_input=with_input)
        finally:
            loader.cancel()
            # An interrupted build has results too.
            build = Build()
            if call.events and _modified(call.events) != earlier_events:
                build = build_events.read(call.events)
            record.links += dict.fromkeys([*build.links, *build_events.LINK.findall(events.tail)])
            record.code_is_bazels = not (call.verb == "run" and build.succeeded)
            is_refused = _has_refused_execution_log(command, code, build, events.tail)
            retry = is_refused or (
                code is not None and retries < most_retries and _is_transient(call, code, build, events.tail)
            )
            if not plan.options.is_probe:
                _keep_action_log(config, plan, context, command, build, was_stopped=code is None)
            if retry:
                guard.discard(build)
            else:
                following = guard.settle(code, build)
                build_results.record(config, plan, context, build)
        if terminal and record.code_is_bazels:
            interactive.stop_if_cancelled(code)
        if following:
            command = following
            continue
        if not retry:
            return guard.conclude(code, record)
        if is_refused:
            context.refuses_execution_log = True
            events.info("Bazel cannot write the log that `tfci explain` reads, so it runs without that.")
            continue
        cause = exit_codes.meaning(code)
        if code == exit_codes.BUILD_FAILED:
            cause = "Bazelisk could not download Bazel"
        failed = downloads.failures(call.verb, code, build.fetches, events.tail)
        cause = downloads.describe(failed) or cause
        if any(download.is_remembered for download in failed):
            launch(context, replace(command, argv=("bazel", *command.line.startup, "shutdown")))
        events.warn(f"Trying again ({retries + 1} of {most_retries}), because {cause} (exit code {code}).")
        pause_before_retry(retries)
        retries += 1


def _call(context: RunContext, command: Command, terminal: int | None, *, with_input: bool) -> int:
    """Call Bazel once, and return its exit code."""
    assert command.bazel
    profile = command.bazel.profile
    try:
        with context.output_files.writing(profile) if profile else contextlib.nullcontext():
            if terminal:
                argv, env = filled_in(context, command)
                return interactive.run(context, context.executors[command.where], argv, env, terminal)
            return launch(context, command, context.events.styled_output, with_input=with_input)
    except OutOfMemory as error:  # The guard finds out what was killed.
        return error.command_code


def _execution_log_flag(call: BazelCall) -> str:
    return f"{bazel_flags.EXECUTION_LOG}={call.execution_log}"


def _load_recording_later() -> threading.Timer:
    """Import what keeps the execution log while Bazel works. A call that ends at once needs none of it."""
    timer = threading.Timer(1, importlib.import_module, ["tfci.execution.action_logs"])
    timer.daemon = True
    timer.start()
    return timer


def _has_refused_execution_log(command: Command, code: int | None, build: Build, output: str) -> bool:
    """Return whether Bazel has failed only because tfci asked for that log."""
    if not (command.bazel and command.bazel.execution_log and code):
        return False
    # It does not know the flag, or has been given another such flag.
    if code == exit_codes.BAD_COMMAND_LINE:
        return any(bazel_flags.EXECUTION_LOG in line for line in output.splitlines() if "ERROR" in line)
    if build.succeeded or _has_own_failure(build):
        return False
    # For the log it reads every file of a folder that is an input, and fails at a broken link.
    errors = [output, *build.other_errors, *build.messages.values()]
    return any("while logging spawn" in error for error in errors)


def _without_execution_log(command: Command) -> Command:
    assert command.bazel
    flag = _execution_log_flag(command.bazel)
    argv = tuple(word for word in command.argv if word != flag)
    return replace(command, argv=argv, bazel=replace(command.bazel, execution_log=None))


def _keep_action_log(
    config: Config, plan: Plan, context: RunContext, command: Command, build: Build, *, was_stopped: bool
) -> None:
    """Keep the call's execution log, if any, unless Bazel's server has remembered every action."""
    assert command.bazel
    # Before 7.4 the flag had another name, and the log another form.
    flags = [f"--{option.name}={option.value}" for option in build.options]
    log = command.bazel.execution_log or bazel_flags.path_of(config, flags, bazel_flags.EXECUTION_LOG)
    has_spawns = build.cache.executed or build.cache.disk_hits or build.cache.remote_hits
    # Bazel's counts leave out an action that failed.
    if log and (has_spawns or not build.succeeded) and context.is_new(log):
        from tfci.execution import action_logs

        action_logs.keep(config, plan, context, command, build, log, was_stopped=was_stopped)
    if command.bazel.execution_log:
        command.bazel.execution_log.unlink(missing_ok=True)  # It holds secrets.


def _is_transient(call: BazelCall, code: int, build: Build, output: str) -> bool:
    if not build.succeeded and (failed := downloads.failures(call.verb, code, build.fetches, output)):
        return downloads.are_transient(failed) and not (build.has_failed_test or build.action_logs)
    if downloads.bazelisk_failed(code, output):
        return not build.complete
    # Once a program has started, the code is its own.
    program_started = call.verb == "run" and (build.succeeded or not build.complete)
    return code in exit_codes.TRANSIENT_ERRORS and not (program_started or _has_own_failure(build))


def _has_own_failure(build: Build) -> bool:
    """Return whether a test or an action's command has failed. Another call could turn that into a pass."""
    return build.has_failed_test or any(action.exit_code for action in build.failed_actions)


def _modified(path: Path | None) -> int | None:
    return path.stat().st_mtime_ns if path and path.exists() else None
