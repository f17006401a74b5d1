"""Choosing engines for the commands that read no profiles, and so must work when those are broken."""

import os

from tfci.errors import CannotRun
from tfci.events import Notifier
from tfci.execution.containers.endpoint import choose_program
from tfci.execution.containers.engine import Engine
from tfci.execution.containers.provisioning import engine_of
from tfci.profiles.settings import SETTINGS
from tfci.workspace.checkout import cache_home


def default_engine() -> str:
    """Return the engine that the environment names, or else the one that is installed."""
    return choose_program(os.environ.get(SETTINGS["docker.engine"].variable, "auto"))


def engines_in_use(notifier: Notifier) -> list[Engine]:
    """Connect to each engine that has had a container of this user's. Raise if none can be reached."""
    # Earlier releases left no record, and knew only Docker.
    names = {engine_of(homes.parent) or "docker" for homes in cache_home().glob("checkouts/*/homes")}
    engines, errors = [], []
    for name in sorted(names or {default_engine()}):
        try:
            engines.append(Engine(name))
        except CannotRun as error:
            errors.append(error)
    if not engines:
        raise errors[0]
    for problem in errors:
        notifier.warn(f"Some containers are left out. {problem.message}")
    return engines
