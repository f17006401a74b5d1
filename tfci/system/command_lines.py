"""Turning a command's words into the one line that Windows takes, as a POSIX system would understand them.

Windows itself looks for a program on tfci's PATH and not the command's, finds only `.exe` files, and reads
no `#!` line. And each kind of program splits its line by other rules.
"""

import errno
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

_SHELLS = ("sh", "bash")
_PROGRAMS, _BATCH_FILES = (".com", ".exe"), (".bat", ".cmd")
_MSYS_RUNTIME = "msys-2.0.dll"
_LONGEST_MSYS_WORD = 8000  # Its runtime cuts a longer one short, and says nothing.
HOW_TO_GET_A_SHELL = "Install Git for Windows, or set BAZEL_SH to MSYS2's bash.exe. WSL's bash will not do."


def for_windows(argv: Sequence[str], env: Mapping[str, str], folder: Path) -> tuple[str, dict[str, str]]:
    """Return the line and the environment with which to start a command in a folder."""
    env = {name.upper(): value for name, value in env.items()}
    program, words = find_program(argv[0], env, folder), list(argv[1:])
    if program.suffix.lower() not in (*_PROGRAMS, *_BATCH_FILES):
        interpreter, *options = _interpreter(program) or _default_interpreter(program)
        program, words = find_program(interpreter, env, folder), [*options, program.as_posix(), *words]
    if program.suffix.lower() in _BATCH_FILES:
        line = " ".join(map(_for_cmd, [str(program), *words]))
        return f'"{env.get("COMSPEC", "cmd.exe")}" /d /v:off /s /c "{line}"', env
    if (program.parent / _MSYS_RUNTIME).is_file():
        # Its tools come last, so that they hide no Python or compiler of the user's.
        if program.parent not in map(Path, _path_of(env)):
            env["PATH"] = ";".join([*_path_of(env), str(program.parent)])
        return " ".join([f'"{program}"', *map(_for_msys, words)]), env
    return subprocess.list2cmdline([program, *words]), env


def find_program(name: str, env: Mapping[str, str], folder: Path) -> Path:
    """Return the file that a command's first word names on Windows, or raise FileNotFoundError."""
    if name in _SHELLS:
        return _find_shell(name, env)
    has_folder = bool(os.path.dirname(name))
    places = [folder / name] if has_folder else [folder / entry / name for entry in _path_of(env)]
    for place in places:
        for ending in (*_PROGRAMS, *_BATCH_FILES):
            if os.path.isfile(path := place if place.suffix.lower() == ending else Path(f"{place}{ending}")):
                return Path(os.path.normpath(path))
        if os.path.isfile(place) and (has_folder or _interpreter(place)):
            return Path(os.path.normpath(place))
    if name == "python3":  # Most Pythons for Windows have only the shorter name.
        return find_program("python", env, folder)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _find_shell(name: str, env: Mapping[str, str]) -> Path:
    for folder in _shell_folders(env):
        # Git's `bin` has only launchers. The shell itself lies beside the runtime, which WSL's bash lacks.
        for one in (folder, folder.parent / "usr/bin"):
            if os.path.isfile(one / f"{name}.exe") and os.path.isfile(one / _MSYS_RUNTIME):
                return one / f"{name}.exe"
    raise FileNotFoundError(errno.ENOENT, f"not found. {HOW_TO_GET_A_SHELL}", name)


def _shell_folders(env: Mapping[str, str]) -> Iterator[Path]:
    """Yield where a shell may be: on the PATH, where Bazel is told, or with git."""
    folders = list(map(Path, _path_of(env)))
    yield from (folder for folder in folders if os.path.isfile(folder / "bash.exe"))
    if bazels := env.get("BAZEL_SH"):
        yield Path(bazels).parent
    for folder in folders:
        if os.path.isfile(folder / "git.exe"):  # In `cmd`, or in `mingw64/bin`.
            yield from (folder, folder.parent)


def _path_of(env: Mapping[str, str]) -> list[str]:
    return [entry.strip('"') for entry in env.get("PATH", "").split(";") if entry]


def _interpreter(script: Path) -> list[str]:
    """Return the words of a script's `#!` line, with the program's bare name."""
    with script.open(encoding="utf-8-sig", errors="replace") as file:
        line = file.readline(1000)
    words = line[2:].split() if line.startswith("#!") else []
    if words and words[0].startswith("/"):
        words[0] = PurePosixPath(words[0]).name
    if words[:1] == ["env"]:
        return words[2:] if words[1:2] == ["-S"] else words[1:]
    return words


def _default_interpreter(script: Path) -> list[str]:
    """Return what runs a script that has no `#!` line. sh would run one for PowerShell, and might pass."""
    if script.suffix.lower() not in ("", ".sh", ".bash"):
        raise OSError(errno.ENOEXEC, "it has no #! line, so put its interpreter first, as in pwsh -File")
    return ["sh"]


def _for_msys(word: str) -> str:
    """Quote a word for MSYS2's runtime, which expands wildcards and braces, and takes ' for a quote."""
    if len(word.encode(errors="replace")) > _LONGEST_MSYS_WORD:
        raise OSError(errno.E2BIG, f"MSYS2 takes no argument of over {_LONGEST_MSYS_WORD} bytes")
    escaped = re.sub(r'["\\]', r"\\\g<0>", word)
    # If the runtime saw a drive at the start, a backslash would escape nothing.
    return f'{escaped[0]}"{escaped[1:]}"' if re.match(r"[A-Za-z]:", word) else f'"{escaped}"'


def _for_cmd(word: str) -> str:
    """Quote a word for a batch file that passes it on with %*."""
    if re.search(r"[%\r\n]", word):  # No quoting protects these.
        raise OSError(errno.EINVAL, "a batch file would garble an argument with % or a line break")
    if re.fullmatch(r"[\w@+:./\\-]+", word):
        return word
    escaped = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    return f'"{escaped}"'
