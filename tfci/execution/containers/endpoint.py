"""Finding the Docker engine and the docker program, and saying why they cannot be reached."""

import os
import shutil
from typing import TYPE_CHECKING, NamedTuple

from tfci.errors import CannotRun

if TYPE_CHECKING:
    from docker.tls import TLSConfig

NO_DOCKER_HINT = "To work without a container, add the profile no_docker."


class Endpoint(NamedTuple):
    """An engine's address, and the TLS settings for it."""

    url: str
    tls: "TLSConfig | bool" = False


def find_endpoint() -> Endpoint:
    """Return the endpoint that the docker program would use."""
    import docker
    from docker.context.config import get_current_context_name
    from docker.utils import kwargs_from_env

    try:
        if os.environ.get("DOCKER_HOST"):
            given = kwargs_from_env()
            return Endpoint(given["base_url"], given.get("tls", False))
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        if name == "default":
            return Endpoint(
                "npipe:////./pipe/docker_engine" if os.name == "nt" else "unix:///var/run/docker.sock"
            )
        context = docker.ContextAPI.get_context(name)
    except (docker.errors.DockerException, ValueError) as error:
        raise CannotRun(f"Docker's configuration is not usable: {error}") from None
    # The SDK would fall back to the default socket, and so build on another engine.
    if context is None:
        raise CannotRun(f"There is no Docker context '{name}'.", "`docker context ls` shows them.")
    return Endpoint(str(context.Host), context.TLSConfig or False)


def docker_program() -> str:
    """Return the name of the docker program, or raise if it is not installed."""
    if not shutil.which("docker"):
        raise CannotRun("The docker program is not on the PATH.", f"Install Docker. {NO_DOCKER_HINT}")
    return "docker"


def connection_error(url: str, timeout: float, error: BaseException) -> CannotRun:
    """Describe a failed connection. The SDK nests the cause deeply, so this goes by the error's text."""
    text = repr(error)
    engine = f"the Docker engine at {url}"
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
    return CannotRun(
        f"Cannot reach {engine}: {cause}.", f"Start Docker, or set DOCKER_HOST. {NO_DOCKER_HINT}"
    )
