"""Checks of this machine that are made before the first step, so that a run does not fail hours in."""

from tfci import root_files
from tfci.errors import CannotRun
from tfci.execution.actions import registry
from tfci.plan import ActionStep, Plan
from tfci.profiles.config import Config
from tfci.workspace.checkout import HOST_OS


def check_runnable(config: Config, plan: Plan) -> None:
    """Raise if this machine cannot follow the plan. No request is made to any server."""
    in_container = config.settings.docker.enable
    is_linux_on_macos = in_container and config.system == "linux" and HOST_OS == "macos"
    if config.system != HOST_OS and not is_linux_on_macos:
        raise CannotRun(
            f"This profile list is for {config.system}, and this machine runs {HOST_OS}.",
            "`tfci env` and --dry-run work here. To run it, use such a machine.",
        )
    if in_container and config.system != "linux":
        raise CannotRun(f"tfci cannot run containers on {config.system}.", "Add the profile no_docker.")
    if config.checkout.has_shell_ci and not in_container:  # A container's start hands them back.
        root_files.refuse_closed(root_files.at_top([config.checkout.root, config.output]))
    for step in plan.steps:
        if isinstance(step, ActionStep):
            registry.preflight(config.checkout.root, step.action)
