"""The calls of Windows' own API. Other modules import this one only there.

What POSIX calls a session is here a job object, whose processes have a hidden console of their own.
"""

import sys

assert sys.platform == "win32"

import atexit
import contextlib
import ctypes
import msvcrt
import nt
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
import pywintypes
import win32con
import win32file
import win32job
import win32pipe

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_UTF_8, _OBEY_ESCAPES, _READ_ATTRIBUTES = 65001, 0x4, 0x80
_TICKS_BEFORE_1970 = 116_444_736 * 10**9  # A tick is 100 ns.
# Only a process that is attached to a console can press Ctrl-C there, and tfci must keep its own.
_PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
if any(kernel.AttachConsole(int(pid)) for pid in sys.argv[1:]):
    kernel.SetConsoleCtrlHandler(None, True)
    kernel.GenerateConsoleCtrlEvent(0, 0)
"""

_jobs: dict[int, Any] = {}  # By the ID of the process that began each.


def start_session(args: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Start a command line in a new job object, with Popen's options."""
    for ended in [leader for leader in _jobs if not members([leader])]:
        del _jobs[ended]
    job = win32job.CreateJobObject(None, "")
    # Suspended, or it could start a child before it is in the job.
    flags = subprocess.CREATE_NO_WINDOW | win32con.CREATE_SUSPENDED
    process = subprocess.Popen(args, creationflags=flags, **options)
    try:
        win32job.AssignProcessToJobObject(job, int(process._handle))  # type: ignore[attr-defined]
    except pywintypes.error as error:
        process.kill()
        raise ctypes.WinError(error.winerror) from None
    _jobs[process.pid] = job
    psutil.Process(process.pid).resume()
    return process


def as_spelled(env: Mapping[str, str], given: Iterable[str]) -> dict[str, str]:
    """Give upper-case variables their names as `given`, or as tfci got them. To a shell, $a is not $A."""
    inherited = (name for name, value in nt.environ.items() if env.get(name.upper()) == value)
    names = {name.upper(): name for name in (*inherited, *given) if name != name.upper()}
    return {names.get(name, name): value for name, value in env.items()}


def members(leaders: Iterable[int]) -> set[int]:
    """Return the IDs of all that some programs from `start_session` have started, with their own."""
    jobs = (_jobs[leader] for leader in leaders if leader in _jobs)
    listing = win32job.JobObjectBasicProcessIdList
    return {pid for job in jobs for pid in win32job.QueryInformationJobObject(job, listing)}


def end_session(leader: int) -> None:
    if leader in _jobs:
        win32job.TerminateJobObject(_jobs[leader], 1)


def press_ctrl_c(pids: Sequence[int]) -> None:
    """Interrupt all programs on the console of one session's processes."""
    argv = [sys.executable, "-I", "-S", "-c", _PRESS_CTRL_C, *map(str, pids)]
    with contextlib.suppress(OSError):  # They are then killed a little later.
        subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW
        )


def heed_ctrl_c() -> None:
    """Undo a parent's order to ignore Ctrl-C, which every step would inherit."""
    _KERNEL.SetConsoleCtrlHandler(None, False)


def is_readable(pipe: int, seconds: float) -> bool:
    """Wait a while for a pipe to have data or to close. Windows can only be asked again and again."""
    deadline, pause = time.monotonic() + seconds, 0.0005
    while not any(pipe_state(pipe)):
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
    return True


def pipe_state(pipe: int) -> tuple[bool, bool]:
    """Return whether a pipe has data, and whether it has come to its end."""
    try:
        return win32pipe.PeekNamedPipe(msvcrt.get_osfhandle(pipe), 0)[1] > 0, False
    except pywintypes.error:
        return False, True


def prepare_console(fd: int) -> None:
    """Make a console, if this is one, read UTF-8 and obey escape sequences until tfci ends."""
    handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(fd)), ctypes.c_ulong()
    if _KERNEL.GetConsoleMode(handle, ctypes.byref(mode)):
        atexit.register(_KERNEL.SetConsoleMode, handle, mode.value)
        atexit.register(_KERNEL.SetConsoleOutputCP, _KERNEL.GetConsoleOutputCP())
        _KERNEL.SetConsoleMode(handle, mode.value | _OBEY_ESCAPES)
        _KERNEL.SetConsoleOutputCP(_UTF_8)


def changed_ns(path: Path) -> int:
    """Return when a file was last changed or made. A copy may have its original's time of change."""
    sharing = win32con.FILE_SHARE_READ | win32con.FILE_SHARE_WRITE | win32con.FILE_SHARE_DELETE
    for_folders_too = win32con.FILE_FLAG_BACKUP_SEMANTICS
    try:
        handle = win32file.CreateFileW(
            str(path), _READ_ATTRIBUTES, sharing, None, win32con.OPEN_EXISTING, for_folders_too
        )
    except pywintypes.error as error:
        raise OSError(None, error.strerror, str(path), error.winerror) from None
    info = (ctypes.c_int64 * 5)()  # A FILE_BASIC_INFO. pywin32 would round its times.
    with contextlib.closing(handle):
        if not _KERNEL.GetFileInformationByHandleEx(
            ctypes.c_void_p(int(handle)), win32file.FileBasicInfo, info, ctypes.sizeof(info)
        ):
            raise ctypes.WinError(ctypes.get_last_error())
    created, _, _, changed, _ = info
    return int(max(created, changed) - _TICKS_BEFORE_1970) * 100
