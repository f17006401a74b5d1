"""The client of Docker's API, which Podman serves too. The slow SDK is loaded with the first client."""

import hashlib
import json
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tfci.errors import CannotRun
from tfci.execution.containers.endpoint import (
    choose_program,
    connection_error,
    find_endpoint,
    require_program,
)
from tfci.system import processes
from tfci.util import log

_NOT_FOUND, _CONFLICT = 404, 409
# A transfer is silent while a layer is unpacked, and a script may walk a whole checkout.
_TIMEOUTS_FOR_LONG_WORK = 10
_LONGEST_SILENCE = 5.0
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_STDOUT = 1
_HEADER_BYTES = 8

Login = dict[str, str]  # For a registry. An empty one is anonymous.


class EngineInfo(NamedTuple):
    """The engine's version and features."""

    version: str
    runtimes: tuple[str, ...]
    seems_rootless: bool  # Only a look from inside a container tells for sure.
    has_selinux: bool
    cdi_folders: tuple[str, ...]  # Where it looks for descriptions of devices, if it says.


class ImageInfo(NamedTuple):
    """A local image."""

    id: str
    tags: tuple[str, ...]
    digests: tuple[str, ...]  # Only of an image that is known to have come from a registry, or gone to one.
    size: int
    content: str  # A hash of its files and variables. Unlike the ID, it survives an identical rebuild.
    platform: str = ""  # As OS/ARCH[/VARIANT].
    entrypoint: tuple[str, ...] = ()

    def is_for(self, platform: str) -> bool:
        """Return whether it is the image for a platform. Any image is the one for an empty string."""
        own, wanted = self.platform.split("/"), platform.split("/")
        has_variants = own[1:2] == ["arm"] and len(own) == len(wanted)
        return not platform or (own == wanted if has_variants else own[:2] == wanted[:2])


class ContainerInfo(NamedTuple):
    """A container, running or not."""

    id: str
    name: str
    image: str  # Its ID from `Engine.container`, and as it was named from `Engine.containers`.
    state: str  # Such as running, paused, exited or removing.
    labels: Mapping[str, str]
    mount_targets: tuple[Path, ...]
    search_path: str = ""  # Its own PATH, which only `Engine.container` gives.


class TransferUpdate(NamedTuple):
    """One message of a pull or a push. If it tells of a layer's progress, the total is not 0."""

    status: str
    layer: str
    bytes_done: int
    bytes_total: int


class Refused(CannotRun):
    """The engine answered a request with an error, which may be a registry's that it passes on."""

    def __init__(self, engine: str, reason: str, status: int | None = None) -> None:
        super().__init__(f"{engine[0].upper()}{engine[1:]} refused: {reason}")
        self.reason = reason
        self.status = status


class Engine:
    """A connection to the engine. Every error is a CannotRun that names the endpoint."""

    def __init__(self, name: str, timeout: float = 60.0) -> None:
        """Connect to the engine that a value of docker.engine stands for."""
        self.timeout = self._longest_wait = timeout
        self._endpoint = find_endpoint(choose_program(name), timeout)
        self.program, self.title = self._endpoint.program, self._endpoint.title
        with self._request(f"connect to {self._endpoint.url}"):
            from tfci.execution.containers.client import Client

            self._api: Any = Client(self._endpoint, timeout)

    def info(self) -> EngineInfo:
        with self._request("info"):
            data = self._api.info()
        security = " ".join(data.get("SecurityOptions") or ())
        return EngineInfo(
            version=data["ServerVersion"],
            runtimes=tuple(data.get("Runtimes") or ()),
            seems_rootless="name=rootless" in security or bool(data.get("Rootless")),
            has_selinux="name=selinux" in security,
            cdi_folders=tuple(data.get("CDISpecDirs") or ()),
        )

    def image(self, name: str, platform: str = "") -> ImageInfo | None:
        """Return a local image, if there is one of that name that may serve a platform."""
        data = self._inspect(f"inspect image {name}", self._api.inspect_image, name)
        if not data:
            return None
        image = _image_info(data)
        if image.is_for(platform):
            return image
        # The containerd store has all platforms under one ID, which is their digest, and describes only one.
        if any(digest.endswith(f"@{image.id}") for digest in data.get("RepoDigests") or ()):
            return image._replace(content=_hash([image.id, platform]))
        return None

    def images(self, repository: str) -> list[ImageInfo]:
        """Return the local images of one repository."""
        with self._request(f"list images {repository}"):
            ids = dict.fromkeys(data["Id"] for data in self._api.images(repository))
        return list(filter(None, map(self.image, ids)))

    def remove_image(self, name: str) -> None:
        with self._request(f"remove image {name}"):
            self._api.remove_image(name)

    def login_for(self, name: str) -> Login | None:
        """Return what `docker login` has for an image's registry. Raise Refused if its helper fails."""
        from docker.utils import parse_repository_tag

        from tfci.execution.containers.client import CredentialsError, credentials_for

        try:
            with self._translating_errors():
                return credentials_for(parse_repository_tag(name)[0])
        except CredentialsError as cause:
            raise Refused(self.title, f"the credential helper failed: {cause}") from None

    def pull(self, name: str, login: Login | None, platform: str = "") -> Iterator[TransferUpdate]:
        """Pull an image, and yield its progress."""
        start = partial(self._api.pull, auth_config=login, platform=platform or None)
        return self._transfer(f"pull {name}", start, name)

    def push(self, name: str, login: Login | None) -> Iterator[TransferUpdate]:
        """Push an image, and yield its progress."""
        return self._transfer(f"push {name}", partial(self._api.push, auth_config=login), name)

    def container(self, name: str) -> ContainerInfo | None:
        """Return a container, if there is one of that name or ID."""
        data = self._inspect(f"inspect container {name}", self._api.inspect_container, name)
        if not data:
            return None
        variables = dict(entry.partition("=")[::2] for entry in data["Config"].get("Env") or ())
        return ContainerInfo(
            id=data["Id"],
            name=data["Name"].lstrip("/"),
            image=data["Image"],
            state=data["State"]["Status"],
            labels=data["Config"]["Labels"] or {},
            mount_targets=_mount_targets(data),
            search_path=variables.get("PATH", _DEFAULT_PATH),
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

    def changed_paths(self, container: str) -> list[str]:
        """Return what was added, changed or deleted in a container's own files, with the folders above."""
        with self._request(f"changes of {container[:12]}"):
            return [change["Path"] for change in self._api.diff(container) or ()]

    def events_since(self, container: str, since: float) -> set[str]:
        """Return what has happened to a container since a time, such as "oom" or "die"."""
        if self.program == "podman":
            return set()  # Its log of events may be off, and it cuts short an answer about the past.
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
        # While the socket is open and unread, the engine may start nothing else in that container.
        with closing(stream), closing(getattr(stream, "_sock", stream)) as connection:
            yield created["Id"], connection

    def read_output(self, exec_id: str, connection: socket.socket) -> Iterator[tuple[bytes, bytes]]:
        """Send the command one line, then yield its standard output and standard error as they come.

        It ends when the connection does, or when the command has ended and is silent.
        """
        connection.settimeout(min(_LONGEST_SILENCE, self.timeout))
        with suppress(OSError):  # The read below then finds the end.
            connection.sendall(b"\n")
        rest, ended = b"", False
        while True:
            try:
                data = connection.recv(1 << 20)
            except TimeoutError:
                if ended:
                    return
                ended = self._exit_code(exec_id) is not None
                continue
            except OSError:
                return
            if not data:
                return
            stdout, stderr, rest = _demultiplex(rest + data)
            yield stdout, stderr

    def run_script(
        self, container: str, script: str, arguments: Sequence[str], *, user: str, is_long: bool = False
    ) -> tuple[int, str]:
        """Run a shell script of tfci's own in a container, and return its exit code and output."""
        # It is attached, since Podman 4 reports a detached command as running for five minutes.
        argv = ["sh", "-c", f"read -r _ || exit; exec 2>&1; {script}", "sh", *arguments]
        limit = self.timeout * (_TIMEOUTS_FOR_LONG_WORK if is_long else 1)
        deadline = time.monotonic() + limit
        with self.exec_attached(container, argv, {}, user=user, folder=Path("/")) as (exec_id, connection):
            output = _read_all(connection, deadline)
        while (code := self._exit_code(exec_id)) is None:
            if time.monotonic() > deadline:
                raise connection_error(self._endpoint, limit, TimeoutError("timed out"))
            time.sleep(0.01)
        return code, output.decode(errors="replace")

    def run_program(self, *args: str, timeout: float) -> subprocess.CompletedProcess[str]:
        """Run the engine's program, for what takes the user's own arguments or has no API."""
        argv = [require_program(self.program), *args]
        with log.timed(shlex.join(argv)) as call:
            try:
                done = subprocess.run(
                    argv,
                    env=processes.lasting_environment(),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=timeout,
                )
            except subprocess.TimeoutExpired:
                raise connection_error(self._endpoint, timeout, TimeoutError("timed out")) from None
            call.exit_code = done.returncode
        return done

    def _exit_code(self, exec_id: str) -> int | None:
        """Return a command's exit code, or None while it runs. It is polled, so it is not logged."""
        with self._translating_errors():
            state = self._api.exec_inspect(exec_id)
        return None if state["Running"] else state["ExitCode"]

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
        with self._allowing_long_silence(), self._request(description):
            for message in start(repository, tag or "latest", stream=True, decode=True):
                # The SDK raises nothing for an error that comes inside the stream.
                if error := message.get("errorDetail", {}).get("message") or message.get("error"):
                    raise Refused(self.title, error)
                progress = message.get("progressDetail") or {}
                yield TransferUpdate(
                    status=message.get("status", ""),
                    layer=message.get("id", ""),
                    bytes_done=progress.get("current", 0),
                    bytes_total=progress.get("total", 0),
                )

    @contextmanager
    def _allowing_long_silence(self) -> Iterator[None]:
        self._api.stream_timeout = self._longest_wait = self.timeout * _TIMEOUTS_FOR_LONG_WORK
        try:
            yield
        finally:
            self._api.stream_timeout = self._longest_wait = self.timeout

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
            raise Refused(self.title, str(error.explanation), error.status_code) from None
        except (
            docker.errors.DockerException,
            docker.errors.StreamParseError,
            requests.RequestException,
            urllib3.exceptions.HTTPError,
        ) as error:
            raise connection_error(self._endpoint, self._longest_wait, error) from None


def _image_info(data: dict[str, Any]) -> ImageInfo:
    config = data.get("Config") or {}
    # The rest of the configuration is labels, or is overridden when the container starts.
    content = [data["RootFS"].get("Layers"), config.get("Env") or [], sorted(config.get("Volumes") or ())]
    return ImageInfo(
        id=data["Id"],
        tags=tuple(data.get("RepoTags") or ()),
        digests=tuple(one for one in data.get("RepoDigests") or () if _is_from_registry(one, data["Id"])),
        size=data["Size"],
        content=_hash(content),
        platform="/".join(filter(None, map(data.get, ("Os", "Architecture", "Variant")))),
        entrypoint=tuple(config.get("Entrypoint") or ()),
    )


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _is_from_registry(digest: str, image_id: str) -> bool:
    """Tell a registry's digest from those that Podman and the containerd image store give a local build."""
    if digest.startswith("localhost/"):
        return False
    if not digest.endswith(f"@{image_id}"):
        return True
    # In that store the ID is the digest, whatever the origin. Only a registry in the name is a sign.
    host, slash, _ = digest.partition("/")
    return bool(slash) and ("." in host or ":" in host)


def _mount_targets(data: dict[str, Any]) -> tuple[Path, ...]:
    return tuple(Path(mount["Destination"]) for mount in data.get("Mounts") or ())


def _read_all(connection: socket.socket, deadline: float) -> bytes:
    """Send a command one line, and return all that it prints before the connection ends or a deadline."""
    data = b""
    with suppress(OSError):
        connection.sendall(b"\n")
    with suppress(OSError):
        while (left := deadline - time.monotonic()) > 0:
            connection.settimeout(left)
            if not (chunk := connection.recv(1 << 16)):
                break
            data += chunk
    stdout, stderr, _ = _demultiplex(data)
    return stdout + stderr


def _demultiplex(data: bytes) -> tuple[bytes, bytes, bytes]:
    """Split Docker's frames into the two outputs, and a last frame that is not whole yet."""
    view, start = memoryview(data), 0
    stdout: list[memoryview] = []
    stderr: list[memoryview] = []
    while start + _HEADER_BYTES <= len(data):
        payload = start + _HEADER_BYTES
        end = payload + int.from_bytes(view[start + 4 : payload], "big")
        if end > len(data):
            break
        if data[start] == _STDOUT:
            stdout.append(view[payload:end])
        else:
            stderr.append(view[payload:end])
        start = end
    return b"".join(stdout), b"".join(stderr), data[start:]
