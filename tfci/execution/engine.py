"""The connection to the Docker engine. Every fault of it becomes a CannotRun that names the endpoint."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import docker
import requests
import urllib3
from docker.context.config import get_current_context_name
from docker.utils import kwargs_from_env

from tfci.errors import CannotRun

WAY_OUT = "To work without a container, add the profile no_docker."


class Engine:
    def __init__(self, timeout: float = 60.0) -> None:
        self.timeout = timeout
        self.endpoint, tls = _endpoint()
        with self.calling():
            self.api = docker.APIClient(self.endpoint, version="auto", timeout=timeout, tls=tls)  # type: ignore[arg-type]
        # The environment's proxies are for the internet, and looking them up slows each request.
        self.api.trust_env = False

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except docker.errors.APIError as error:
            raise CannotRun(f"The Docker engine at {self.endpoint} refused: {error.explanation}") from None
        except (
            docker.errors.DockerException,
            requests.RequestException,
            urllib3.exceptions.HTTPError,
        ) as error:
            raise self.unreachable(error) from None

    def unreachable(self, error: BaseException) -> CannotRun:
        text = repr(error)
        engine = f"the Docker engine at {self.endpoint}"
        if "PermissionError" in text:
            return CannotRun(
                f"You have no permission to use {engine}.",
                f"Join the group 'docker' and log in again, or use a rootless engine. {WAY_OUT}",
            )
        if "timed out" in text.lower():
            return CannotRun(
                f"No answer came from {engine} in {self.timeout:g} seconds.",
                "Restart the engine, or raise docker.timeout.",
            )
        cause = (
            "nothing listens there"
            if "FileNotFound" in text or "refused" in text.lower()
            else "the connection failed"
        )
        return CannotRun(f"Cannot reach {engine}: {cause}.", f"Start Docker, or set DOCKER_HOST. {WAY_OUT}")

    def image(self, name: str) -> dict[str, Any] | None:
        with self.calling():
            try:
                return dict(self.api.inspect_image(name))  # type: ignore[no-untyped-call]
            except docker.errors.NotFound:
                return None

    def container(self, name: str) -> dict[str, Any] | None:
        with self.calling():
            try:
                return dict(self.api.inspect_container(name))
            except docker.errors.NotFound:
                return None

    def remove(self, name: str) -> None:
        with self.calling():
            try:
                self.api.remove_container(name, force=True, v=True)
            except docker.errors.APIError as error:
                if error.status_code not in (404, 409):  # gone, or going
                    raise

    def program(self, *args: str, timeout: float) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [program(), *args],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise self.unreachable(TimeoutError("timed out")) from None


def program() -> str:
    if not shutil.which("docker"):
        raise CannotRun("The docker program is not on the PATH.", f"Install Docker. {WAY_OUT}")
    return "docker"


def _endpoint() -> tuple[str, Any]:
    """The endpoint that the docker program would use."""
    try:
        if os.environ.get("DOCKER_HOST"):
            given = kwargs_from_env()
            return given["base_url"], given.get("tls", False)
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        if name == "default":
            return (
                "npipe:////./pipe/docker_engine" if os.name == "nt" else "unix:///var/run/docker.sock",
                False,
            )
        context = docker.ContextAPI.get_context(name)
    except (docker.errors.DockerException, ValueError) as error:
        raise CannotRun(f"Docker's configuration is not usable: {error}") from None
    # The SDK would fall back to the default socket, and so build on another engine.
    if context is None:
        raise CannotRun(f"There is no Docker context '{name}'.", "`docker context ls` shows them.")
    return str(context.Host), context.TLSConfig or False
