"""What this machine is, and who runs tfci on it."""

import contextlib
import hashlib
import os
import platform
import socket
import sys
from collections.abc import Mapping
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
# Their content has the time of each installation, so it is no part of the system's identity.
_RPM_DATABASES = ("/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages")
_PACKAGED_FOLDERS = ("/bin/", "/sbin/", "/lib", "/usr/bin/", "/usr/sbin/", "/usr/lib", "/usr/share/")
_A_YEAR = 365 * 24 * 3600


def architecture() -> str:
    """Return the processor's kind, as this system spells it."""
    return platform.machine()


def environment() -> dict[str, str]:
    """Return tfci's variables. On Windows, Python has each name in upper case, so this adds it as it came."""
    if sys.platform == "win32":
        import nt

        return {**{name: os.environ[name] for name in nt.environ if name in os.environ}, **os.environ}
    return dict(os.environ)


def settings_folder() -> Path:
    """Return the folder of the settings that apply to all users."""
    return Path(os.environ.get("PROGRAMDATA", "C:/ProgramData") if HOST_OS == "windows" else "/etc")


def description() -> str:
    """Return the versions of Python and of the system, for a bug report."""
    return f"Python {platform.python_version()} on {platform.platform()}"


def system_identity(environ: Mapping[str, str]) -> str:
    """Return a hash of this system's release and packages, which runners of one image share."""
    release = platform.version() if HOST_OS == "windows" else ""
    variables = [environ.get(name, "") for name in _IMAGE_VARIABLES]
    total = hashlib.sha256(repr([HOST_OS, architecture(), release, variables]).encode())
    for name in _SYSTEM_FILES:
        with contextlib.suppress(OSError):
            total.update(Path(name).read_bytes())
    return total.hexdigest()


class SystemPackages:
    """Tells the files that came with the system's packages. They have the same times on every machine."""

    def __init__(self) -> None:
        self._folders: tuple[str, ...] = _PACKAGED_FOLDERS
        times = (os.path.getmtime(name) for name in (*_SYSTEM_FILES, *_RPM_DATABASES) if os.path.exists(name))
        self._last_installed = max(times, default=0)
        if HOST_OS == "windows":
            self._folders = (os.path.realpath(os.environ.get("SYSTEMROOT", "C:/Windows")) + os.sep,)
            self._last_installed = float("inf")

    def has_installed(self, path: str, info: os.stat_result) -> bool:
        # Nix and reproducible images give every file a time in 1970, which says nothing.
        return path.startswith(self._folders) and _A_YEAR < info.st_mtime <= self._last_installed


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
