"""`exec` and `shell`: one command that has the user's own input and output."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import CommandFailed
from tfci.events import Listener
from tfci.execution import actions, host, runner, turns
from tfci.execution.work import Work
from tfci.jobs.planning import container_plan
from tfci.plan import Action
from tfci.profiles.config import Config


def run(config: Config, argv: Sequence[str], listener: Listener, *, keeps_turn: bool) -> int:
    """A shell gives up its turn once the container is ready, or it would hold up runs all day."""
    plan = container_plan(config)
    runner.check_runnable(config, plan)
    work = runner.new_work(config, plan, [listener])
    with turns.turn(config.checkout, work.events):
        runner.begin(work)
        for step in plan.steps:
            assert isinstance(step, Action)
            actions.run(work, step)
        if keeps_turn:
            return _attach(work, argv, turns.step_file(config.checkout))
    return _attach(work, argv, config.checkout.run_dir / f"shell-{os.getpid()}.pid")


def _attach(work: Work, argv: Sequence[str], pid_file: Path) -> int:
    env = work.environment(work.place)
    if work.container:
        return work.container.attach(argv, env, pid_file)
    try:
        process = subprocess.Popen(argv, cwd=work.root, env=host.environment(work.root, env))
    except OSError as error:
        raise CommandFailed(f"{argv[0]}: {error.strerror}.", host.cannot_start_code(error)) from None
    try:
        return host.shell_code(process.wait())
    except KeyboardInterrupt:
        host.stop_tree(process.pid)
        raise
