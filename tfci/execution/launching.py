"""Starting one command, with what earlier steps have captured or installed."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfci.execution import bazel_caches
from tfci.execution.context import RunContext
from tfci.executor import Sink
from tfci.jobs import bazel_flags
from tfci.plan import Command, Where
from tfci.profiles.config import Config
from tfci.system import search_path
from tfci.workspace.cache_folder import IMAGE_PREFIX

_LONGEST_PAUSE = 30


def launch(
    context: RunContext,
    command: Command,
    sink: Sink | None = None,
    stdout: Path | None = None,
    *,
    with_input: bool = False,
) -> int:
    argv, env = filled_in(context, command)
    executor, sink = context.executors[command.where], sink or context.events.output
    stdout = stdout or command.stdout
    try:
        return executor.run(argv, env, sink, root=command.root, stdout=stdout, with_input=with_input)
    finally:
        context.events.flush()


def pause_before_retry(earlier_retries: int) -> None:
    """Wait twice as long each time, up to a limit."""
    time.sleep(min(2**earlier_retries, _LONGEST_PAUSE))


def write_files_of(command: Command) -> None:
    """Write the files that a call of Bazel reads."""
    for path, text in command.bazel.files.items() if command.bazel else ():
        path.write_bytes(os.fsencode(text))


def filled_in(context: RunContext, command: Command) -> tuple[list[str], dict[str, str]]:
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
