"""Running a plan's commands. `bazel_calls.py` has those that are calls of Bazel."""

from pathlib import Path
from typing import NamedTuple

from tfci.bazel import exit_codes, messages
from tfci.errors import CommandFailed, UsageError
from tfci.execution import bazel_calls
from tfci.execution.context import RunContext
from tfci.execution.launching import launch
from tfci.plan import Command, Plan
from tfci.profiles.config import Config
from tfci.result import Result, StepResult

_LONGEST_CAPTURE = 100_000
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_MORE_HEAP = (
    "That is Bazel's own heap, so fewer jobs do not help. "
    "Raise it with a flag such as --host_jvm_args=-Xmx8g in bazel.startup_args."
)


class Reply(NamedTuple):
    """How a command ended that tfci ran for itself."""

    exit_code: int
    output: str  # It is masked, and may be only the end.
    image: str = ""  # Its identity.

    @classmethod
    def of(cls, result: Result) -> "Reply":
        """Return how a run of one helper program ended."""
        output = result.failed_step.log_tail if result.failed_step else ""
        image = result.image.identity if result.image else ""
        return cls(result.exit_code or 0, output.strip() or result.message, image)

    @property
    def error(self) -> str:
        """The first line of Bazel's first error, or else of the output."""
        return next(iter(messages.errors(self.output)), self.output).strip().partition("\n")[0][:500]


def run_quietly(context: RunContext, command: Command) -> Reply:
    """Run a command that is no step, and show none of its output."""
    chunks: list[bytes] = []
    code = launch(context, command, chunks.append)
    return Reply(code, context.events.masker.text(b"".join(chunks).decode(errors="replace")))


def run_command(
    config: Config, plan: Plan, context: RunContext, command: Command, record: StepResult
) -> None:
    """Run a command step, and raise CommandFailed if it fails and is not optional."""
    if not command.argv:
        return
    if command.optional:
        code = _run_optional(context, command)
    elif command.bazel:
        code = bazel_calls.run_step(config, plan, context, command, record)
    elif command.capture:
        code = _run_and_capture(context, command)
    elif command.tap_suite:
        code = _run_and_read_tap(context, command)
    else:
        code = launch(context, command)
    record.exit_code = code
    if code and not command.optional:
        from tfci.execution.explanations import unexplained_error

        cause = _describe_failure(context, command, record, code)
        is_bazels_error = record.code_is_bazels and code != exit_codes.TESTS_FAILED
        quoted = unexplained_error(context) if is_bazels_error else ""
        if record.code_is_bazels and code == exit_codes.OUT_OF_HEAP:
            quoted = f"{quoted}\n{_MORE_HEAP}".strip()
        raise CommandFailed(f"The step '{command.name}' failed: {cause}.", code, quoted)


def _run_and_capture(context: RunContext, command: Command) -> int:
    file, masker = context.new_folder("capture") / "output", context.events.masker
    if command.secret or masker.finder.is_secret_name(command.capture):
        code = _run_for_secret(context, command, file)
    else:
        code = launch(context, command, stdout=file)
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
            return launch(context, command, hold, file)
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
    return file.read_text(encoding="utf-8", errors="replace").strip()


def _run_and_read_tap(context: RunContext, command: Command) -> int:
    from tfci.diagnostics.tap import TapReader
    from tfci.execution.explanations import record_cases

    reader = TapReader()

    def sink(chunk: bytes) -> None:
        reader.feed(chunk)
        context.events.output(chunk)

    try:
        return launch(context, command, sink)
    finally:
        record_cases(context, command.tap_suite, reader.cases)


def _run_optional(context: RunContext, command: Command) -> int:
    """Show the command's output if it succeeds, and only its last line if it fails."""
    chunks: list[bytes] = []
    code = launch(context, command, chunks.append)
    if code:
        last_line = b"".join(chunks).decode(errors="replace").strip().rpartition("\n")[2]
        context.events.info(f"Left out, which does not change the result: {last_line}")
    else:
        context.events.output(b"".join(chunks))
        context.events.flush()
    return code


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
