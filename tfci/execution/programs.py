"""Running one program where jobs run, without the files and reports of a job."""

import os
from dataclasses import replace

from tfci.events import Listener
from tfci.execution import locks, runner
from tfci.execution.actions import registry
from tfci.execution.runner import check_runnable
from tfci.jobs.bazel_command import wrapper_script
from tfci.jobs.planning import make_plan, share_disk_cache
from tfci.jobs.requests import shell_request
from tfci.plan import ActionStep, Command, Plan
from tfci.profiles.config import Config
from tfci.request import DEFAULT_OPTIONS, Request, RunOptions
from tfci.result import Result
from tfci.system import signals
from tfci.util.files import remove_tree


def plan_program(config: Config, request: Request, options: RunOptions = DEFAULT_OPTIONS) -> Plan:
    """Plan a program's request with the image that is here, and check that this machine can run it."""
    plan = make_plan(config, request, replace(options, keep_image=True))
    check_runnable(config, plan)
    return plan


def with_disk_cache(config: Config) -> RunOptions:
    """Return the options with which a program sees the disk cache, as a job in the same container will."""
    _, mounts = share_disk_cache(config)
    return RunOptions(mounts=mounts)


def open_shell(config: Config, listener: Listener) -> int:
    """Run an interactive shell in which `bazel` gets the profiles' flags, and return its exit code."""
    run_dir = config.checkout.run_dir
    folder = run_dir / f"shell-{os.getpid()}"
    plan = plan_program(config, shell_request(config, folder), with_disk_cache(config))
    run_dir.mkdir(parents=True, exist_ok=True, mode=0o700)  # The flags may hold secrets.
    folder.mkdir(exist_ok=True)
    try:
        (folder / "bazel").write_bytes(os.fsencode(wrapper_script(config)))
        (folder / "bazel").chmod(0o755)
        return attach(config, plan, listener, keep_lock=False)
    finally:
        remove_tree(folder)


def capture_output(config: Config, plan: Plan) -> tuple[Result, str]:
    """Run a program's plan, and return its result and its masked output."""
    collector = _OutputCollector()
    result = runner.run(config, plan, [collector])
    signals.raise_if_stopped()
    return result, b"".join(collector.chunks).decode(errors="replace")


def attach(config: Config, plan: Plan, listener: Listener, *, keep_lock: bool) -> int:
    """Run a program's plan with the user's own input and output, and return its exit code.

    Without `keep_lock`, the checkout is unlocked once the container is ready. A shell that kept the lock
    would hold up runs all day.
    """
    *setup, command = plan.steps
    assert isinstance(command, Command)
    run = runner.Runner(config, plan, [listener])
    context = run.context

    def attach_command() -> int:
        env = context.environment.variables(command.where)
        try:
            return context.executors[command.where].attach(command.argv, env, holds_lock=keep_lock)
        finally:
            run.guard.sweep()

    with locks.checkout_lock(config.checkout, context.events):
        run.prepare()
        for step in setup:
            assert isinstance(step, ActionStep)
            registry.run(context, step.action)
        if keep_lock:
            return attach_command()
    return attach_command()


class _OutputCollector(Listener):
    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def output(self, chunk: bytes) -> None:
        self.chunks.append(chunk)
