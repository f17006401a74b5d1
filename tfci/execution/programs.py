"""Running the user's own program where jobs run, with the terminal, and without a job's files and reports."""

import os
from dataclasses import replace

from tfci.events import Listener
from tfci.execution import locks, runner
from tfci.execution.actions import registry
from tfci.execution.runner import check_runnable
from tfci.jobs.bazel_command import wrapper_script
from tfci.jobs.planning import disk_cache_in_force, make_plan
from tfci.jobs.requests import shell_request
from tfci.plan import ActionStep, Command, Plan
from tfci.profiles.config import Config
from tfci.request import DEFAULT_OPTIONS, Request, RunOptions
from tfci.util.files import remove_tree


def plan_program(config: Config, request: Request, options: RunOptions = DEFAULT_OPTIONS) -> Plan:
    """Plan a program's request with the image that is here, and check that this machine can run it."""
    plan = make_plan(config, request, replace(options, keep_image=True))
    check_runnable(config, plan)
    return plan


def with_disk_cache(config: Config) -> RunOptions:
    """Return the options with which a program sees the disk cache, as a job in the same container will."""
    cache = disk_cache_in_force(config)
    return RunOptions(mounts=(cache,) if cache else ())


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
        argv = context.for_present_tools(command.where, command.argv, env)
        try:
            return context.executors[command.where].attach(argv, env, holds_lock=keep_lock)
        finally:
            run.guard.sweep()

    with run.cache_in_use:
        with locks.checkout_lock(config.checkout, context.events):
            run.prepare()
            for step in setup:
                assert isinstance(step, ActionStep)
                registry.run(context, step.action)
            if keep_lock:
                return attach_command()
        return attach_command()
