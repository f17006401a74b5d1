"""The client of the Docker engine. The SDK is slow to import, so it is loaded with the first client."""

import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tfci import log
from tfci.errors import CannotRun
from tfci.execution.containers.endpoint import connection_error, docker_program, find_endpoint
from tfci.execution.containers.info import ContainerInfo, EngineInfo, ExecState, ImageInfo, TransferUpdate

_NOT_FOUND, _CONFLICT = 404, 409


class Refused(CannotRun):
    """The engine answered a request with an error, which may be a registry's that it passes on."""

    def __init__(self, endpoint: str, reason: str, status: int | None = None) -> None:
        super().__init__(f"The Docker engine at {endpoint} refused: {reason}")
        self.reason = reason
        self.status = status


class Engine:
    """A connection to the engine. Every error is a CannotRun that names the endpoint."""

    def __init__(self, timeout: float = 60.0) -> None:
        import docker

        self.timeout = timeout
        self.endpoint, tls = find_endpoint()
        with self._request(f"connect to {self.endpoint}"):
            self._api: Any = docker.APIClient(self.endpoint, version="auto", timeout=timeout, tls=tls)  # type: ignore[arg-type]
        # The environment's proxies are for the internet, and looking them up slows each request.
        self._api.trust_env = False

    def info(self) -> EngineInfo:
        with self._request("info"):
            data = self._api.info()
        security = " ".join(data.get("SecurityOptions") or ())
        return EngineInfo(
            version=data["ServerVersion"],
            runtimes=tuple(data.get("Runtimes") or ()),
            is_rootless="name=rootless" in security,
            has_selinux="name=selinux" in security,
        )

    def image(self, name: str) -> ImageInfo | None:
        """Return a local image, if there is one of that name."""
        data = self._inspect(f"inspect image {name}", self._api.inspect_image, name)
        return _image_info(data) if data else None

    def images(self, repository: str) -> list[ImageInfo]:
        """Return the local images of one repository."""
        with self._request(f"list images {repository}"):
            return [_image_info(data) for data in self._api.images(repository)]

    def remove_image(self, name: str) -> None:
        with self._request(f"remove image {name}"):
            self._api.remove_image(name)

    def pull(self, name: str) -> Iterator[TransferUpdate]:
        """Pull an image, and yield its progress."""
        return self._transfer(f"pull {name}", self._api.pull, name)

    def push(self, name: str) -> Iterator[TransferUpdate]:
        """Push an image, and yield its progress."""
        return self._transfer(f"push {name}", self._api.push, name)

    def container(self, name: str) -> ContainerInfo | None:
        """Return a container, if there is one of that name or ID."""
        data = self._inspect(f"inspect container {name}", self._api.inspect_container, name)
        if not data:
            return None
        return ContainerInfo(
            id=data["Id"],
            name=data["Name"].lstrip("/"),
            image=data["Image"],
            state=data["State"]["Status"],
            labels=data["Config"]["Labels"] or {},
            mount_targets=_mount_targets(data),
        )

    def containers(self, label: str, value: str) -> list[ContainerInfo]:
        """Return the containers that have a label with this value, running or not."""
        with self._request("list containers"):
            listing = self._api.containers(all=True, filters={"label": f"{label}={value}"})
        return [
            ContainerInfo(
                id=data["Id"],
                name=data["Names"][0].lstrip("/"),
                image=data["Image"],
                state=data["State"],
                labels=data["Labels"],
                mount_targets=_mount_targets(data),
            )
            for data in listing
        ]

    def remove_container(self, name: str) -> None:
        """Kill and remove a container. It is no error if that has happened, or is happening."""
        try:
            with self._request(f"remove container {name}"):
                self._api.remove_container(name, force=True, v=True)
        except Refused as error:
            if error.status not in (_NOT_FOUND, _CONFLICT):
                raise

    def events_since(self, container: str, since: float) -> set[str]:
        """Return what has happened to a container since a time, such as "oom" or "die"."""
        with self._request(f"events of {container[:12]}"):
            events = self._api.events(
                decode=True,
                since=int(since) - 1,
                until=f"{time.time():.6f}",
                filters={"container": container},
            )
            return {event.get("Action") for event in events if event.get("timeNano", 0) >= since * 1e9}

    @contextmanager
    def exec_attached(
        self, container: str, argv: Sequence[str], env: Mapping[str, str], *, user: str, folder: Path
    ) -> Iterator[tuple[str, socket.socket]]:
        """Start a command in a container, and yield its ID and the socket of its input and output."""
        with self._request(f"start a command in {container[:12]}"):
            created = self._api.exec_create(
                container, list(argv), stdin=True, environment=dict(env), user=user, workdir=str(folder)
            )
            stream = self._api.exec_start(created["Id"], socket=True)
        with closing(stream):
            yield created["Id"], getattr(stream, "_sock", stream)

    def exec_and_wait(self, container: str, argv: Sequence[str], *, user: str) -> int:
        """Run a short command in a container, ignore its output, and return its exit code."""
        with self._request(f"run a helper script in {container[:12]}") as call:
            exec_id = self._api.exec_create(container, list(argv), user=user)["Id"]
            self._api.exec_start(exec_id, detach=True)
            pause = 0.005
            while True:
                state = _exec_state(self._api.exec_inspect(exec_id))
                if state.exit_code is not None and not state.is_running:
                    call.exit_code = state.exit_code
                    return state.exit_code
                pause = min(2 * pause, 0.2)
                time.sleep(pause)

    def exec_state(self, exec_id: str) -> ExecState:
        """Return the state of a command. It is polled all through a silent build, so it is not logged."""
        with self._translating_errors():
            return _exec_state(self._api.exec_inspect(exec_id))

    def run_program(self, *args: str, timeout: float) -> subprocess.CompletedProcess[str]:
        """Run the docker program, for what takes the user's own arguments or has no API."""
        argv = [docker_program(), *args]
        with log.timed(shlex.join(argv)) as call:
            try:
                done = subprocess.run(
                    argv,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=timeout,
                )
            except subprocess.TimeoutExpired:
                raise connection_error(self.endpoint, self.timeout, TimeoutError("timed out")) from None
            call.exit_code = done.returncode
        return done

    def _inspect(self, description: str, inspect: Callable[[str], Any], name: str) -> Any:
        """Return the SDK's description of something, or None if the engine does not have it."""
        with self._request(description):
            try:
                with self._translating_errors():
                    return inspect(name)
            except Refused as error:
                if error.status != _NOT_FOUND:
                    raise
                return None

    def _transfer(
        self, description: str, start: Callable[..., Iterable[dict[str, Any]]], name: str
    ) -> Iterator[TransferUpdate]:
        from docker.utils import parse_repository_tag

        repository, tag = parse_repository_tag(name)
        with self._request(description):
            for message in start(repository, tag or "latest", stream=True, decode=True):
                # The SDK raises nothing for an error that comes inside the stream.
                if error := message.get("errorDetail", {}).get("message") or message.get("error"):
                    raise Refused(self.endpoint, error)
                progress = message.get("progressDetail") or {}
                yield TransferUpdate(
                    status=message.get("status", ""),
                    layer=message.get("id", ""),
                    bytes_done=progress.get("current", 0),
                    bytes_total=progress.get("total", 0),
                )

    @contextmanager
    def _request(self, description: str) -> Iterator[log.Call]:
        with log.timed(f"engine: {description}") as call, self._translating_errors():
            yield call

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        import docker
        import requests
        import urllib3

        try:
            yield
        except docker.errors.APIError as error:
            raise Refused(self.endpoint, str(error.explanation), error.status_code) from None
        except (
            docker.errors.DockerException,
            requests.RequestException,
            urllib3.exceptions.HTTPError,
        ) as error:
            raise connection_error(self.endpoint, self.timeout, error) from None


def _image_info(data: dict[str, Any]) -> ImageInfo:
    return ImageInfo(
        data["Id"], tuple(data.get("RepoTags") or ()), tuple(data.get("RepoDigests") or ()), data["Size"]
    )


def _mount_targets(data: dict[str, Any]) -> tuple[Path, ...]:
    return tuple(Path(mount["Destination"]) for mount in data.get("Mounts") or ())


def _exec_state(data: dict[str, Any]) -> ExecState:
    return ExecState(data["Running"], data["ExitCode"])
