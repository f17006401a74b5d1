"""Finding the engine and its program, and saying why they cannot be reached."""

import os
import shutil
from typing import TYPE_CHECKING, NamedTuple

from tfci.errors import CannotRun
from tfci.execution.containers import podman
from tfci.system import machine

if TYPE_CHECKING:
    from docker.tls import TLSConfig

NO_DOCKER_HINT = "To work without a container, add the profile no_docker."


class Endpoint(NamedTuple):
    """An engine's program and address, and the TLS settings for it."""

    program: str
    url: str
    tls: "TLSConfig | bool" = False

    @property
    def title(self) -> str:
        """The engine's name in a message."""
        if self.program == "podman" and not os.environ.get("CONTAINER_HOST"):
            return "the Podman engine"  # Its address lasts only as long as this process.
        return f"the {self.program.capitalize()} engine at {self.url}"


def choose_program(setting: str) -> str:
    """Return "docker" or "podman", for a value of docker.engine."""
    if setting in ("docker", "podman"):
        return setting
    return "podman" if podman.is_the_only_engine() else "docker"


def find_endpoint(program: str, timeout: float) -> Endpoint:
    """Return the endpoint that an engine's program would use."""
    if program == "podman":
        return Endpoint(require_program(program), podman.api_url(timeout))
    return _docker_endpoint()


def _docker_endpoint() -> Endpoint:
    import docker
    from docker.context.config import get_current_context_name
    from docker.utils import kwargs_from_env

    try:
        if os.environ.get("DOCKER_HOST"):
            given = kwargs_from_env()
            return Endpoint("docker", given["base_url"], given.get("tls", False))
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        if name == "default":
            return Endpoint("docker", machine.DOCKER_URL)
        context = docker.ContextAPI.get_context(name)
    except (docker.errors.DockerException, ValueError) as error:
        raise CannotRun(f"Docker's configuration is not usable: {error}") from None
    # The SDK would fall back to the default socket, and so build on another engine.
    if context is None:
        raise CannotRun(f"There is no Docker context '{name}'.", "`docker context ls` shows them.")
    return Endpoint("docker", str(context.Host), context.TLSConfig or False)


def require_program(program: str) -> str:
    """Return the name of an engine's program, or raise if it is not installed."""
    if not shutil.which(program):
        raise CannotRun(
            f"The {program} program is not on the PATH.",
            f"Install {program.capitalize()}, or choose another engine with docker.engine. {NO_DOCKER_HINT}",
        )
    return program


def connection_error(endpoint: Endpoint, timeout: float, error: BaseException) -> CannotRun:
    """Describe a failed connection. The SDK nests the cause deeply, so this goes by the error's text."""
    text = repr(error)
    engine = endpoint.title
    if "PermissionError" in text:
        return CannotRun(
            f"You have no permission to use {engine}.",
            f"Join the group 'docker' and log in again, or use a rootless engine. {NO_DOCKER_HINT}",
        )
    if "timed out" in text.lower():
        return CannotRun(
            f"No answer came from {engine} in {timeout:g} seconds.",
            "Restart the engine, or raise docker.timeout.",
        )
    cause = "the connection failed"
    if "FileNotFound" in text or "refused" in text.lower():
        cause = "nothing listens there"
    hint = "Start Docker, or set DOCKER_HOST."
    if endpoint.program == "podman":
        hint = "Check that `podman info` works."
    elif shutil.which("podman"):
        hint += " To use Podman, set docker.engine to podman."
    return CannotRun(f"Cannot reach {engine}: {cause}.", f"{hint} {NO_DOCKER_HINT}")
