"""A socket in front of the Docker engine that can cut or hang, and a registry on loopback."""

import contextlib
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from support.project import docker, need, wait_for
from support.servers import free_port


class Proxy:
    def __init__(self, path):
        self.host = f"unix://{path}"
        self.flowing = threading.Event()
        self.flowing.set()
        self._engine = docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}").removeprefix(
            "unix://"
        )
        self._open = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, for_good=False):
        ends = [self._listener, *self._open] if for_good else list(self._open)
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                client, engine = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                engine.connect(self._engine)
                self._open += [client, engine]
                for ends in ((client, engine), (engine, client)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and self.flowing.wait():
                target.sendall(data)
            self.flowing.wait()
            target.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def engine_proxy():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        proxy = Proxy(Path(folder) / "engine.sock")
        try:
            yield proxy
        finally:
            proxy.cut(for_good=True)
            proxy.flowing.set()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(argv, port):
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: listens(port))
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()


def registry(folder, port=None):
    port = port or free_port()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}'}}\n"
    )
    return server([need("docker-registry"), "serve", folder / "config.yml"], port)


def grpc_cache(folder):
    port = free_port()
    folder.mkdir(parents=True, exist_ok=True)
    return server([need("buildbox-casd"), f"--bind=127.0.0.1:{port}", folder], port)


@contextlib.contextmanager
def own_image(name=None):
    """A name for a test's image, which is removed afterwards."""
    name = name or f"tfci-test:{free_port()}"
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True)


def derive(name, base, command):
    docker("build", "-q", "--force-rm", "-t", name, "-", input=f"FROM {base}\nRUN {command}\n")


def images_of_worktrees(project):
    """The images that `docker.rebuild` has made for a project's triages and bisections."""
    keys = {folder.name for folder in project.home.glob("cache/tfci/checkouts/*")}
    tags = docker("images", "tfci-worktree", "--format={{.Tag}}").split()
    return [f"tfci-worktree:{tag}" for tag in tags if tag in keys]
