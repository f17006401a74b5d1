"""The function that runs each type of action."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tfci.execution.actions import artifacts, containers, publishing, sources, wheels
from tfci.execution.context import RunContext
from tfci.jobs import actions
from tfci.plan import Action

A = TypeVar("A", bound=Action)


class _Handler(NamedTuple):
    run: Callable[[RunContext, Any], None]
    preflight: Callable[[Path, Any], None] | None


HANDLERS: dict[type[Action], _Handler] = {}


def _register(
    action: type[A], run: Callable[[RunContext, A], None], preflight: Callable[[Path, A], None] | None = None
) -> None:
    """Register an action's functions. mypy checks that they take that type of action."""
    HANDLERS[action] = _Handler(run, preflight)


_register(actions.PullImage, containers.pull_image)
_register(actions.BuildImage, containers.build_image)
_register(actions.PushImage, containers.push_image)
_register(actions.StartContainer, containers.start_container, containers.check_package_lists)
_register(actions.ShowEnvironment, sources.show_environment)
_register(actions.BumpNightly, sources.bump_nightly)
_register(actions.SwapLockFiles, sources.swap_lock_files)
_register(actions.MoveWheelsAside, artifacts.move_wheels_aside)
_register(actions.CollectWheels, artifacts.collect_wheels)
_register(actions.CollectFiles, artifacts.collect_files)
_register(actions.OfferWheel, artifacts.offer_wheel)
_register(actions.RetagWheel, wheels.retag_wheel)
_register(actions.RepairWheels, wheels.repair_wheels)
_register(actions.CheckWheels, wheels.check_wheels)
_register(actions.InstallWheels, wheels.install_wheels)
_register(actions.Stage, publishing.stage, publishing.check_staging_access)
_register(actions.DownloadStaged, publishing.download_staged)
_register(actions.CheckRelease, publishing.check_release)
_register(actions.Mirror, publishing.publish, publishing.check_mirror_access)
_register(actions.TwineUpload, publishing.publish, publishing.check_index_access)


def preflight(root: Path, action: Action) -> None:
    """Make the checks that an action allows before the run starts, such as for credentials."""
    if check := HANDLERS[type(action)].preflight:
        check(root, action)


def run(context: RunContext, action: Action) -> None:
    """Run an action."""
    try:
        HANDLERS[type(action)].run(context, action)
    finally:
        context.events.flush()
