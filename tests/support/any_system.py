"""A project for the tests that run on every system, and their ways to start and interrupt programs."""

import json
import os
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from support.project import Project, wait_for

IS_WINDOWS = sys.platform == "win32"
PYTHON = Path(sys.executable).as_posix()
# Says that it has started, and then nothing until it is stopped.
SLEEPER = """
import os, pathlib, sys, time
pathlib.Path(sys.argv[1]).write_text(str(os.getpid()))
time.sleep(300)
"""
_PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


class Workspace(Project):
    use_subprocess = True

    def __init__(self, root, home):
        super().__init__(root, home)
        self.launcher = [sys.executable, "-P", "-c", "from tfci.cli import main; main()"]
        self.env["WIN_PD_OVERRIDE_LOCAL_APPDATA"] = str(home / "cache")  # For platformdirs.
        self.env["PATH"] = f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def program(self, name, code, folder=None):
        """Install some Python as a program on the PATH. On Windows it is a batch file."""
        folder = folder or self.home / "bin"
        script = self.write(folder / f"{name}.py", code)
        if IS_WINDOWS:
            self.write(folder / f"{name}.bat", f'@"{sys.executable}" -S "{script}" %*\r\n'.encode())
        else:
            self.write(
                folder / name, f'#!/bin/sh\nexec {shlex.join([PYTHON, "-S", str(script)])} "$@"\n', True
            )

    def use_bazel_stand_in(self):
        self.program("bazel", Path(__file__).with_name("bazel_stand_in.py").read_bytes())
        self.write("MODULE.bazel", "")
        self.write(".gitignore", "build_output\n")
        self.job("test", '{ bazel = ["test", "//..."] }')

    def start_in_terminal(self, *args):
        """Start a command that `press_ctrl_c` can reach, and no other process."""
        return self.start(*args, creationflags=subprocess.CREATE_NO_WINDOW if IS_WINDOWS else 0)

    def process_in(self, name):
        """Wait for a process to write its ID to a file, and return it."""
        path = self.root / name
        return psutil.Process(int(wait_for(lambda: path.exists() and path.read_text())))


def step(*argv, **keys):
    """An inline table for `Project.job`."""
    pairs = (
        f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in {"run": argv, **keys}.items()
    )
    return f"{{ {', '.join(pairs)} }}"


def python(code, *arguments, **keys):
    return step(PYTHON, "-S", "-c", textwrap.dedent(code), *arguments, **keys)


def press_ctrl_c(process):
    if IS_WINDOWS:
        argv = [sys.executable, "-c", _PRESS_CTRL_C, str(process.pid)]
        subprocess.run(argv, check=True, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
    else:
        process.send_signal(signal.SIGINT)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
