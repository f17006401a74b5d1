"""The frames in which the engine sends a command's two outputs down one socket."""

import contextlib
import socket
import time

_STDOUT = 1
_HEADER_BYTES = 8


def read_all(connection: socket.socket, deadline: float) -> bytes:
    """Send a command one line, and return all that it prints before the connection ends or a deadline."""
    data = b""
    with contextlib.suppress(OSError):
        connection.sendall(b"\n")
    with contextlib.suppress(OSError):
        while (left := deadline - time.monotonic()) > 0:
            connection.settimeout(left)
            if not (chunk := connection.recv(1 << 16)):
                break
            data += chunk
    stdout, stderr, _ = demultiplex(data)
    return stdout + stderr


def demultiplex(data: bytes) -> tuple[bytes, bytes, bytes]:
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
