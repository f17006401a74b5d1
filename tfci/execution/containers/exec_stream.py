"""Reading the output of a command in a container from the engine's socket."""

import contextlib
import socket
from collections.abc import Iterator

from tfci.execution.containers import frames
from tfci.execution.containers.engine import Engine

_LONGEST_SILENCE = 5.0


def read(engine: Engine, exec_id: str, connection: socket.socket) -> Iterator[tuple[bytes, bytes]]:
    """Send the command one line, then yield its standard output and standard error as they come.

    It ends when the connection does, or when the command has ended and is silent.
    """
    connection.settimeout(min(_LONGEST_SILENCE, engine.timeout))
    with contextlib.suppress(OSError):  # The read below then finds the end.
        connection.sendall(b"\n")
    rest, ended = b"", False
    while True:
        try:
            data = connection.recv(1 << 20)
        except TimeoutError:
            if ended:
                return
            ended = not engine.exec_state(exec_id).is_running
            continue
        except OSError:
            return
        if not data:
            return
        stdout, stderr, rest = frames.demultiplex(rest + data)
        yield stdout, stderr
