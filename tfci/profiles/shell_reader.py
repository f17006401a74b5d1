"""Evaluating a checkout's shell profiles in bash, and recording what each line assigns."""

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Self, cast

from tfci.errors import UsageError
from tfci.masking import Finder, Masker
from tfci.profiles.layers import Assignment, Origin
from tfci.profiles.resolver import MAX_EXPANSION
from tfci.profiles.settings import KEY_OF_VARIABLE, setting
from tfci.profiles.values import unset_marker
from tfci.system import processes, shell
from tfci.system.machine import HOST_OS
from tfci.util import log
from tfci.util.files import read_tail, read_text
from tfci.workspace.checkout import Checkout

TIME_LIMIT = 10.0
START_LIMIT = 60.0  # Bash first reads the file that BASH_ENV names.
MAX_SOURCED = 200
_UNAME = {"linux": "Linux", "macos": "Darwin", "windows": "MSYS_NT-10.0"}
_OSTYPE = {"linux": "linux-gnu", "macos": "darwin", "windows": "msys"}
_BASH_OWN = re.compile(r"__tfci_.*|_|PWD|OLDPWD|SHLVL|IFS|OSTYPE|BASH.*|TFCI")
# In bash 3.2, a caller's `||` does not turn off `set -e` in a sourced file, and so not in this one.
_SHIM = """__tfci_tell source "$PWD" "$1"
IFS= read -r -d '' __tfci_copy <&8
case $BASH_VERSION in
  3.*) \\source "$__tfci_copy" "${@:2}" || return ;;
  *) \\source "$__tfci_copy" "${@:2}" ;;
esac
"""


class ShellReader:
    """Sources shell profiles in one bash process, so that each sees the functions and variables before it."""

    def __init__(self, checkout: Checkout, system: str, platform: str, environ: Mapping[str, str]) -> None:
        self._root, self._system, self._environ = checkout.root, system, environ
        self._machine = _machine_name(system, platform)
        self._variables: dict[str, str] = {}
        self._deferred = 0
        self._spelling = shell.Spelling(environ)
        self.references: dict[str, Origin] = {}  # The TFCI_* names that the files read.
        self.relied_on: set[str] = set()  # Those that go into a value, with no fallback.

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfci-")))
            self._copies = self._scratch / "copies"
            (shim := self._scratch / "shim").write_bytes(_SHIM.encode())
            environ = {name: value for name, value in self._environ.items() if not name.startswith("TFCI_")}
            environ |= {"TFCI_GIT_DIR": self._root.as_posix(), "__tfci_machine": self._machine}
            uname = ""
            if self._system != HOST_OS:
                environ["OSTYPE"], uname = _OSTYPE[self._system], _UNAME[self._system]
            argv = ["bash", Path(__file__).with_name("reader.bash").as_posix(), shim.as_posix(), uname]
            try:
                self._bash = processes.start_session(
                    argv,
                    cwd=self._root,
                    env=environ,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stack.enter_context((self._scratch / "output").open("ab")),
                )
            except FileNotFoundError:
                raise UsageError(
                    "Shell profiles need bash, which is not on the PATH.", shell.HOW_TO_GET
                ) from None
            stack.enter_context(self._bash)
            stack.callback(self._kill)
            self._fields = _fields(self._bash)
            with self._limit(START_LIMIT) as expired:
                greeting = self._message()
            if expired.is_set():
                raise UsageError(f"bash had not started after {START_LIMIT:g} seconds.", "Check BASH_ENV.")
            if greeting[:1] != ["done"]:
                raise UsageError(f"This machine's bash cannot read shell profiles.{self._printed()}")
            self._variables = _pairs(greeting[1:])
            self._inherited = self._variables.get("PATH", os.defpath)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # Its pipe may be broken.
            self._cleanup.close()

    def read(self, path: Path, given: Mapping[str, str], pinned: Mapping[str, str]) -> list[Assignment]:
        """Source a file. It starts from the `given` values, and sees the `pinned` ones throughout."""
        given, pinned = (self._spelling.for_bash(one, self._inherited) for one in (given, pinned))
        self._variables |= {**given, **pinned}
        (self._scratch / "output").write_bytes(b"")
        request = f"{_assign(given)}\n__tfci_pins={shlex.quote(_assign(pinned))}\n"
        self._send(f'{request}eval "$__tfci_pins"; __tfci_file={shlex.quote(path.as_posix())}')
        try:
            with self._limit(TIME_LIMIT) as expired, log.timed(f"bash: source {path}"):
                return self._follow(path, pinned, expired)
        except OverflowError:
            raise UsageError(
                f"{path}: its values grow past the limit of {MAX_EXPANSION // 1024} KiB."
            ) from None

    @contextlib.contextmanager
    def _limit(self, seconds: float) -> Iterator[threading.Event]:
        """Kill bash if the block takes too long. The event tells whether it did."""
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            self._kill()

        timer = threading.Timer(seconds, expire)
        timer.start()
        try:
            yield expired
        finally:
            timer.cancel()

    def _follow(self, path: Path, pinned: Mapping[str, str], expired: threading.Event) -> list[Assignment]:
        found: list[Assignment] = []
        sourced = size = 0
        place = str(path)
        while message := self._message():
            match message:
                case ["source", folder, name]:
                    if (sourced := sourced + 1) > MAX_SOURCED:
                        raise UsageError(
                            f"{path}: it sources more than {MAX_SOURCED} files; is there a cycle?"
                        )
                    file = Path(self._spelling.path(folder), self._original(name))
                    self._send(self._cleaned(file).as_posix())
                case ["set", name, value, where, command]:
                    if (size := size + len(value) + 1) > MAX_EXPANSION:
                        raise OverflowError
                    found += self._assignment(name, value, Origin(self._original(where)), command)
                    self._variables |= pinned
                case ["defer", where, depth, *argv]:
                    found.append(self._defer(argv, Origin(self._original(where)), captured=depth != "0"))
                case ["done", *fields]:
                    final = dict.fromkeys(self._variables, "") | _pairs(fields)
                    for name, value in final.items():
                        if value != self._variables.get(name):
                            found += self._assignment(name, value, Origin(str(path)), "")
                    return found
                case ["exit", where]:
                    where = self._original(where)
                    place = where if path.as_posix() in where else f"{path}: {where}"
                    break
        if expired.is_set():
            raise UsageError(f"{path}: bash was still reading this after {TIME_LIMIT:g} seconds.")
        place = place.removesuffix(": ")
        raise UsageError(f"{place}: bash stopped before the end of this profile.{self._printed()}")

    def _printed(self) -> str:
        """Return the end of bash's output, to follow a message."""
        printed = read_tail(self._scratch / "output", MAX_EXPANSION).decode(errors="replace")
        masker = Masker(Finder().in_variables(self._environ))
        output = masker.text(printed).replace(self._copies.as_posix(), "")[-2000:].strip()
        return f"\n{output}" if output else ""

    def _assignment(self, name: str, value: str, origin: Origin, command: str) -> list[Assignment]:
        before = self._variables.get(name, "")
        self._variables[name] = value
        if _BASH_OWN.fullmatch(name):
            return []
        key = KEY_OF_VARIABLE.get(name, f"export.{name}")
        if not self._variables.get("TFCI_PYTHON_VERSION") and re.search(
            r"\$\{?TFCI_PYTHON_VERSION(?![\w:-])", command
        ):
            value += unset_marker("python.version")
        if name == "PATH":
            return [Assignment(key, self._spelling.search_path(value, self._inherited), origin, literal=True)]
        if setting(key).form.style != "words":
            return [Assignment(key, self._native(value), origin, literal=True)]
        appends = bool(before) and value.startswith(f"{before} ")
        if appends:
            value = value.removeprefix(before)
        return [Assignment(key, list(map(self._native, self._split(value))), origin, appends, literal=True)]

    def _native(self, value: str) -> str:
        """Return a value with this system's paths, unless it is meant for another system."""
        return self._spelling.value(value) if self._system == HOST_OS else value

    def _split(self, value: str) -> list[str]:
        """Split at spaces and ignore quotes, as the scripts do. Folders that tfci knows of stay whole."""
        for name in ("TFCI_OUTPUT_DIR", "TFCI_GIT_DIR", "HOME"):
            if folder := self._variables.get(name, "").strip():
                value = value.replace(folder, folder.replace(" ", "\0"))
        return [word.replace("\0", " ") for word in value.split()]

    def _defer(self, argv: list[str], origin: Origin, *, captured: bool) -> Assignment:
        """Turn a command that would change the machine into a set-up step."""
        self._deferred += 1
        name = f"{argv[0].upper()}_{self._deferred}" if captured else ""
        self._send(f"{{{{{name}}}}}" if captured else "")
        step = {"run": argv, "host": True, "capture": name}
        return Assignment("host.setup", [step], origin, append=True, literal=True)

    def _cleaned(self, path: Path) -> Path:
        """Return the file, or a copy without CRLF, BOM or trailing spaces. Note the names that it reads."""
        path = Path(os.path.normpath(path))
        if not path.is_file():
            return path  # Bash knows what to do about that.
        lines = [line.rstrip(" \t") for line in read_text(path).split("\n")]
        for number, line in enumerate(lines, 1):
            for name, fallback in re.findall(
                r"\$\{?(TFCI_\w+)(:?[-=+])?", "" if line.lstrip().startswith("#") else line
            ):
                self.references.setdefault(name, Origin(f"{path}:{number}"))
                if not fallback and re.match(r"\s*(export\s+)?\w+\+?=", line):
                    self.relied_on.add(name)
        if "\n".join(lines).encode() == path.read_bytes():
            return path
        copy = self._copies / shell.path_for_shell(path).lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes("\n".join(lines).encode())
        return copy

    def _original(self, text: str) -> str:
        """Return a text with the user's paths in place of the copies'."""
        return self._spelling.path(text.replace(self._copies.as_posix(), ""))

    def _send(self, text: str) -> None:
        stdin = cast(IO[bytes], self._bash.stdin)
        with contextlib.suppress(OSError):  # The next read finds that bash has gone.
            stdin.write(os.fsencode(text) + b"\0")
            stdin.flush()

    def _message(self) -> list[str]:
        count = next(self._fields, "")
        return [next(self._fields, "") for _ in range(int(count))] if count.isdigit() else []

    def _kill(self) -> None:
        processes.signal_group(self._bash, "KILL")


def _machine_name(system: str, platform: str) -> str:
    """Return what `uname -m` prints on a platform, or nothing if its name does not tell."""
    if "x86" in platform:
        return "x86_64"
    if "arm64" in platform:
        return "arm64" if system == "macos" else "aarch64"
    return ""


def _fields(bash: "subprocess.Popen[bytes]") -> Iterator[str]:
    rest, pipe = b"", cast(IO[bytes], bash.stdout).fileno()
    while True:
        # A daemon that a profile started can hold the pipe open after bash has gone.
        while not processes.is_readable(pipe, 0.2):
            if bash.poll() is not None:
                return
        if not (chunk := os.read(pipe, 65536)):
            return
        *fields, rest = (rest + chunk).split(b"\0")
        if len(rest) > MAX_EXPANSION:
            raise OverflowError
        yield from map(os.fsdecode, fields)


def _pairs(fields: list[str]) -> dict[str, str]:
    return dict(zip(fields[::2], fields[1::2], strict=False))


def _assign(variables: Mapping[str, str]) -> str:
    return "\n".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
