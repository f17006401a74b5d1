"""Storage and index servers on loopback. Each context manager yields its server's URL."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from support.bucket import BUCKET, Bucket


def gcs_environment(url: str) -> dict[str, str]:
    """Variables that keep Google's client on that server, and away from the GCE metadata server."""
    return {"STORAGE_EMULATOR_HOST": url, "NO_GCE_CHECK": "true"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def gcs_emulator(bucket: str = BUCKET) -> Iterator[str]:
    """gcp-storage-emulator, which ignores if_generation_match."""
    from gcp_storage_emulator.server import create_server

    port = free_port()
    with create_server("127.0.0.1", port, in_memory=True, default_bucket=bucket):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def strict_gcs(bucket: Bucket | None = None) -> Iterator[str]:
    """A server that honours if_generation_match=0. Pass a Bucket to see inside it, or to inject faults."""
    with serve(bucket or Bucket()) as url:
        yield url


@contextmanager
def pypi_server(folder: Path, password: str | None = None) -> Iterator[str]:
    """pypiserver over a folder. With a password, uploads need it, under any user name."""
    import pypiserver

    folder.mkdir(parents=True, exist_ok=True)
    app = pypiserver.app(
        roots=[folder],
        authenticate=["update"] if password else [],
        password_file=".",
        auther=lambda _user, given: given == password,
        disable_fallback=True,
    )
    with serve(app) as url:
        yield url


@contextmanager
def silent_server() -> Iterator[str]:
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def serve(app: Callable) -> Iterator[str]:
    """Any WSGI application."""
    with _Server(("127.0.0.1", 0), _QuietHandler) as server:
        server.set_app(app)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_) -> None:
        pass
