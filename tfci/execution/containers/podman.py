"""Reaching Podman, which has no daemon: it serves Docker's API only while its `system service` runs."""

import functools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tfci.errors import CannotRun
from tfci.system import machine, processes
from tfci.util.files import read_tail

# The shell waits for the end of its input, which comes however tfci ends. So no service outlives tfci.
_SERVE = """
{ podman system service --time=0 "unix://$0/api" </dev/null & echo $! >"$0/pid"; wait; : >"$0/ended"; } &
read -r _
[ -e "$0/ended" ] || kill "$(cat "$0/pid")"
wait
rm -rf "$0"
"""
_services: list["subprocess.Popen[bytes]"] = []  # Kept, so that their input stays open.


def is_the_only_engine() -> bool:
    """Return whether Podman is installed, and `docker` is either missing or a stand-in that calls Podman."""
    podman = shutil.which("podman")
    if not podman:
        return False
    docker = shutil.which("docker")
    if not docker or os.path.samefile(docker, podman):
        return True
    text = read_tail(Path(docker), 4096)
    return text.startswith(b"#!") and b"podman" in text


def api_url(timeout: float) -> str:
    """Return the address of the API of the engine that the podman program uses."""
    url = os.environ.get("CONTAINER_HOST")
    if not url:
        return _start_service(timeout)
    if not url.startswith(("unix://", "tcp://")):
        raise CannotRun(
            f"CONTAINER_HOST names a Podman on another machine, which cannot see this one's files: {url}",
            "Unset it, or run tfci on that machine.",
        )
    return url


@functools.cache
def _start_service(timeout: float) -> str:
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", "")
    # Only its owner can enter the folder, and so use the socket.
    folder = Path(
        tempfile.mkdtemp(prefix="tfci-", dir=runtime_dir if os.access(runtime_dir, os.W_OK) else None)
    )
    with (folder / "log").open("wb") as output:
        # It must outlive a Ctrl-C, since tfci needs it to stop the step.
        service = processes.start_session(
            ["sh", "-c", _SERVE, folder],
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
