"""Finding the engine and its program, and saying why they cannot be reached.

Podman has no daemon. It serves Docker's API only while its `system service` runs, so tfci starts one.
"""

import functools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfci.errors import CannotRun
from tfci.system import machine, processes
from tfci.util.files import read_tail

if TYPE_CHECKING:
    from docker.tls import TLSConfig

NO_DOCKER_HINT = "To work without a container, add the profile no_docker."

# The shell waits for the end of its input, which comes however tfci ends. So no service outlives tfci.
_SERVE_PODMAN = """
{ podman system service --time=0 "unix://$0/api" </dev/null & echo $! >"$0/pid"; wait; : >"$0/ended"; } &
read -r _
[ -e "$0/ended" ] || kill "$(cat "$0/pid")"
wait
rm -rf "$0"
"""
_services: list["subprocess.Popen[bytes]"] = []  # Kept, so that their input stays open.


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
    return "podman" if _has_only_podman() else "docker"


def find_endpoint(program: str, timeout: float) -> Endpoint:
    """Return the endpoint that an engine's program would use."""
    if program == "podman":
        return Endpoint(require_program(program), _podman_url(timeout))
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


def _has_only_podman() -> bool:
    """Return whether Podman is installed, and `docker` is either missing or a stand-in that calls Podman."""
    podman = shutil.which("podman")
    if not podman:
        return False
    docker = shutil.which("docker")
    if not docker or os.path.samefile(docker, podman):
        return True
    text = read_tail(Path(docker), 4096)
    return text.startswith(b"#!") and b"podman" in text


def _podman_url(timeout: float) -> str:
    """Return the address of the API of the engine that the podman program uses."""
    url = os.environ.get("CONTAINER_HOST")
    if not url:
        return _start_podman_service(timeout)
    if not url.startswith(("unix://", "tcp://")):
        raise CannotRun(
            f"CONTAINER_HOST names a Podman on another machine, which cannot see this one's files: {url}",
            "Unset it, or run tfci on that machine.",
        )
    return url


@functools.cache
def _start_podman_service(timeout: float) -> str:
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", "")
    # Only its owner can enter the folder, and so use the socket.
    folder = Path(
        tempfile.mkdtemp(prefix="tfci-", dir=runtime_dir if os.access(runtime_dir, os.W_OK) else None)
    )
    with (folder / "log").open("wb") as output:
        # It must outlive a Ctrl-C, since tfci needs it to stop the step.
        service = processes.start_session(
            ["sh", "-c", _SERVE_PODMAN, folder],
            cwd="/",
            env=processes.lasting_environment(),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        )
    _services.append(service)
    deadline = time.monotonic() + timeout
    while not machine.is_listening(folder / "api"):
        if (folder / "ended").exists():
            raise CannotRun(
                f"Podman does not start: {read_tail(folder / 'log', 1000).decode(errors='replace').strip()}",
                "Check that `podman info` works. For a Podman machine, set CONTAINER_HOST to its socket.",
            )
        if time.monotonic() > deadline:
            raise CannotRun(
                f"No answer came from Podman in {timeout:g} seconds.",
                "Check that `podman info` works, or raise docker.timeout.",
            )
        time.sleep(0.005)
    return f"unix://{folder}/api"
