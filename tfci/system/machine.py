"""What this machine is, and who runs tfci on it."""

import os
import platform
import socket
import sys
from pathlib import Path

HOST_OS = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
DOCKER_URL = "npipe:////./pipe/docker_engine" if HOST_OS == "windows" else "unix:///var/run/docker.sock"


def architecture() -> str:
    """Return the processor's kind, as this system spells it."""
    return platform.machine()


def description() -> str:
    """Return the versions of Python and of the system, for a bug report."""
    return f"Python {platform.python_version()} on {platform.platform()}"


def user_ids() -> tuple[int, int]:
    """Return the user's ID, and that of the user's main group."""
    return os.getuid(), os.getgid()


def group_ids() -> list[int]:
    """Return the IDs of the user's further groups."""
    return os.getgroups()


def is_ordinary_user() -> bool:
    """Return whether this system has a root user, and tfci runs as another."""
    return os.name == "posix" and os.getuid() != 0


def is_users_own(path: Path) -> bool:
    return path.stat().st_uid == os.getuid()


def is_listening(path: Path) -> bool:
    """Return whether a server takes connections at a Unix socket."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0
