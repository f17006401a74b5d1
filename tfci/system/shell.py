"""How shells on this machine spell paths and commands. On Windows, `sh` is MSYS2's, with paths like /c/x."""

import functools
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfci.errors import CannotRun
from tfci.system import command_lines, search_path
from tfci.system.machine import HOST_OS

# The start of an absolute path, as a word or as the value of a flag.
_TOP_FOLDER = re.compile(r"(?<![^\s=])/[^\s/:]+(?=/)")
# Put before shell text, it keeps MSYS2 from taking a label such as //a:b for a path.
KEEP_ARGUMENTS = "export MSYS2_ARG_CONV_EXCL='*'; " if HOST_OS == "windows" else ""
HOW_TO_GET = command_lines.HOW_TO_GET_A_SHELL if HOST_OS == "windows" else ""


def join(words: Iterable[str]) -> str:
    """Return a command for the user to paste: for PowerShell and cmd on Windows, unless MSYS2 is in use."""
    if HOST_OS != "windows" or os.environ.get("MSYSTEM"):
        return shlex.join(words)
    return " ".join(map(_for_powershell, words))


def _for_powershell(word: str) -> str:
    # PowerShell splits a word such as -Dx=a.b, which has one dash, at its dot or colon.
    if re.fullmatch(r"[\w+=:,./-]+", word) and not re.match(r"-\w.*[.:]", word):
        return word
    if not re.search(r'["$`]|\\\\|\\\Z', word):
        return f'"{word}"'
    return "'{}'".format(word.replace("'", "''"))  # No spelling suits cmd too.


def path_for_shell(path: Path | str) -> str:
    """Return a path as the shell's PATH needs it, with no colon."""
    if HOST_OS != "windows":
        return str(path)
    return re.sub(r"^([A-Za-z]):", lambda drive: f"/{drive[1].lower()}", str(path).replace("\\", "/"))


class Spelling:
    """Translates between this system's paths and those of the bash that an environment leads to."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def path(self, text: str) -> str:
        """Return one of bash's paths as other programs know it."""
        if HOST_OS != "windows" or not (top := re.match(r"/[^/]+", text)):
            return text
        return self._mount(top[0]) + text[top.end() :]

    def value(self, text: str) -> str:
        """Translate the paths in a variable's value, as MSYS2 does for the programs that it starts."""
        if HOST_OS != "windows":
            return text

        def translated(top: re.Match[str]) -> str:
            folder = self._mount(top[0])
            return folder if os.path.isdir(f"{folder}/") else top[0]

        return _TOP_FOLDER.sub(translated, text)

    def search_path(self, value: str, inherited: str) -> str:
        """Translate a PATH that bash has made from the one that it began with."""
        if HOST_OS != "windows":
            return value
        return ";".join(map(self.path, search_path.split(search_path.as_extension(value, inherited))))

    def for_bash(self, variables: Mapping[str, str], inherited: str) -> dict[str, str]:
        """Return some variables as bash is to have them. `inherited` is the PATH that it began with."""
        if HOST_OS != "windows" or "PATH" not in variables:
            return search_path.resolved(variables, inherited)
        entries = search_path.split(variables["PATH"])
        path = ":".join(inherited if search_path.extends(one) else path_for_shell(one) for one in entries)
        return {**variables, "PATH": path}

    def _mount(self, top: str) -> str:
        if re.fullmatch(r"/[A-Za-z]", top):
            return f"{top[1].upper()}:"
        return _ask_cygpath(command_lines.find_program("bash", self._environ, Path.cwd()).parent, top)


@functools.cache
def _ask_cygpath(tools: Path, path: str) -> str:
    line, _ = command_lines.for_windows([str(tools / "cygpath.exe"), "--mixed", path], {}, tools)
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise CannotRun(f"cygpath cannot tell where {path} is: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).strip().rstrip("/")
