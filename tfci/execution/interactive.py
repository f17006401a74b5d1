"""Giving the program of `--mode run` the terminal, or else the file or pipe that is tfci's input."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from tfci.bazel import exit_codes
from tfci.execution.context import RunContext
from tfci.executor import Executor
from tfci.plan import Command, Plan
from tfci.system import signals, stdio
from tfci.workspace.base import is_ci

_CANCELLED = (exit_codes.INTERRUPTED, 130)  # What Ctrl-C makes of Bazel, during its build and before it.
# Bazel 7's test-setup.sh starts a test as a background job, which is suspended when it reads the terminal.
# Bazel 9's calls `exec` just before its `set -m`. This file, which bash reads first, makes any do that.
_FOREGROUND_TESTS = """\
[ ! -r "{own_file}" ] || . "{own_file}"
case $0 in */test-setup.sh)
  {restore}
  trap '[ "$BASH_COMMAND" != "set -m" ] || [ -n "$COVERAGE_DIR" ] || exec "$TEST_PATH" "$@" 2>&1' DEBUG
esac
"""


def is_users_program(plan: Plan, command: Command) -> bool:
    """Return whether a command is the `bazel run` that `--mode run` asks for. Set-up steps come before it."""
    return plan.request.mode == "run" and not plan.options.is_probe and command is plan.steps[-1]


def find_terminal(plan: Plan, environ: Mapping[str, str]) -> int | None:
    """Return the file descriptor of the terminal that shows the run, if a person can type at it."""
    if is_ci(environ) or not stdio.has_keyboard():  # Some CI hosts give a job a terminal.
        return None
    # Standard error is preferred, since standard output may be kept for a JSON document.
    if os.isatty(stdio.STDERR) and (plan.options.terminal or os.isatty(stdio.STDOUT)):
        return stdio.STDERR
    return stdio.STDOUT if plan.options.terminal else None


def passes_input(context: RunContext, environ: Mapping[str, str]) -> bool:
    """Return whether the program is to read the file or the pipe that is tfci's standard input."""
    if not stdio.has_input():
        return False
    if is_ci(environ) and stdio.input_may_never_end():
        context.events.info(
            "The program gets no input, since in CI an open pipe may never end. Use `< FILE` instead."
        )
        return False
    return True


def run(
    context: RunContext, executor: Executor, argv: Sequence[str], env: Mapping[str, str], terminal: int
) -> int:
    """Run Bazel, and so its program, on the terminal. Return the exit code."""
    env = {**env, "BASH_ENV": _write_bash_env(context, executor.read_environment(env).get("BASH_ENV", ""))}
    context.events.progress("")  # A status line would overwrite the program's prompt.
    context.events.info("This step has the terminal, so its output is neither masked nor kept in the log.")
    with stdio.lending_terminal():
        return executor.interact(argv, env, terminal)


def stop_if_cancelled(bazels_code: int | None) -> None:
    """Interrupt tfci too, if Ctrl-C came before the program had started."""
    if bazels_code in _CANCELLED:
        signals.interrupt()


def _write_bash_env(context: RunContext, own_file: str) -> str:
    """Return a value for BASH_ENV that keeps a test in the foreground, and reads the user's own file too."""
    restore = f"BASH_ENV={shlex.quote(own_file)}" if own_file else "unset BASH_ENV"
    file = context.new_folder("terminal") / "bash_env"
    file.write_bytes(os.fsencode(_FOREGROUND_TESTS.format(own_file=own_file, restore=restore)))
    return re.sub(r"([$`\\])", r"\\\1", str(file))  # bash expands the value.
