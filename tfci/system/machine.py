"""What this machine is, and who runs tfci on it."""

import contextlib
import hashlib
import os
import platform
import shutil
import socket
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

HOST_OS = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
DOCKER_URL = "npipe:////./pipe/docker_engine" if HOST_OS == "windows" else "unix:///var/run/docker.sock"

# How CI hosts name the image of a runner, and how a job chooses its compiler.
_IMAGE_VARIABLES = ("ImageOS", "ImageVersion", "CI_JOB_IMAGE", "CC", "CXX", "DEVELOPER_DIR")
_SYSTEM_FILES = (
    "/etc/os-release",
    "/var/lib/dpkg/status",
    "/lib/apk/db/installed",
    "/System/Library/CoreServices/SystemVersion.plist",
    "/Library/Developer/CommandLineTools/SDKs/MacOSX.sdk/SDKSettings.json",
    "/Applications/Xcode.app/Contents/version.plist",
)
_TOOLS = ("cc", "c++", "gcc", "g++", "clang", "cl", "ld", "python3", "java", "bash")


def architecture() -> str:
    """Return the processor's kind, as this system spells it."""
    return platform.machine()


def description() -> str:
    """Return the versions of Python and of the system, for a bug report."""
    return f"Python {platform.python_version()} on {platform.platform()}"


def tools_identity(environ: Mapping[str, str]) -> str:
    """Return a hash of this system's release, packages and compilers, which runners of one image share."""
    variables = [environ.get(name, "") for name in _IMAGE_VARIABLES]
    names = (*_TOOLS, *filter(None, map(environ.get, ("CC", "CXX"))))
    tools = [_size_of(shutil.which(name, path=environ.get("PATH")) or "") for name in names]
    parts = [variables, tools, _python_packages(environ), _system_identity()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _python_packages(environ: Mapping[str, str]) -> list[str]:
    """Return the names and versions of what pip has installed, for the system and for the PATH's Python."""
    python = shutil.which("python3", path=environ.get("PATH"))
    prefixes = {Path("/usr/local"), *([Path(python).parent.parent] if python else [])}
    found = (one for prefix in prefixes for one in prefix.glob("lib*/python*/*-packages/*.dist-info"))
    return sorted({one.name for one in found})


@cache
def _system_identity() -> str:
    release = platform.version() if HOST_OS == "windows" else ""
    total = hashlib.sha256(f"{HOST_OS} {architecture()} {release}".encode())
    for name in _SYSTEM_FILES:
        with contextlib.suppress(OSError):
            total.update(Path(name).read_bytes())
    # For RPM, whose own database also has the time of each installation, and for what no package has.
    for folder in ("/usr/bin", "/usr/lib64", "/usr/local/bin", "/usr/local/lib"):
        with contextlib.suppress(OSError):
            sizes = [(name, _size_of(f"{folder}/{name}")) for name in sorted(os.listdir(folder))]
            total.update(repr(sizes).encode())
    return total.hexdigest()


def _size_of(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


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
