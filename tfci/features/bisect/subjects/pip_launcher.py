"""Runs a command of pip with the options and the keyring that the user's own `pip install` would have.

    python pip_launcher.py USERS_ENVIRONMENT FOLDER COMMAND [ARGUMENT...]

This is a script for the Python of a probe's environment, which may be old and does not have tfci.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from functools import partialmethod
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TextIO

# The login in an address, with or without a scheme, and a query, which may be a signature.
_CREDENTIALS = re.compile(r"(?<=://)\S*(?=@)|(?<![^\s'\"])[^\s/:'\"]+:[^\s/]*(?=@)|(?<=\S\?)[^\s=]+=\S*")
_SCRIPTS = os.path.basename(os.path.dirname(sys.executable))  # `bin`, or `Scripts` on Windows.
_ASK_KEYRING = """
import json, sys, keyring
found = keyring.get_credential(sys.argv[1], sys.argv[2] or None)
print("\\n" + json.dumps(found and {"username": found.username, "password": found.password}))
"""


def without_credentials(text: str) -> str:
    """Mask the credentials in addresses. tfci's masker does not know those in pip's files."""
    return _CREDENTIALS.sub("***", text)


class _MaskedOutput:
    """A stream that shows no credentials. pip hides them only in some messages."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(without_credentials(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _UsersKeyring:
    """Stands in for the module `keyring`, and asks the one in the user's environment, with its backends."""

    def __init__(self, environment: str) -> None:
        name = os.path.basename(sys.executable)
        # On Windows, only a virtual environment has its Python among the scripts.
        places = (os.path.join(environment, _SCRIPTS, name), os.path.join(environment, name))
        self._python = next(filter(os.path.isfile, places), places[0])

    def is_installed(self) -> bool:
        return os.access(self._python, os.X_OK) and self._run("import keyring").returncode == 0

    def get_credential(self, service: str, username: str | None) -> SimpleNamespace | None:
        done = self._run(_ASK_KEYRING, service, username or "")
        found = json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else None
        return SimpleNamespace(**found) if found else None

    def _run(self, code: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        # Elsewhere, since `-c` imports from the current folder first.
        argv = [self._python, "-c", code, *arguments]
        return subprocess.run(argv, cwd=sys.prefix, capture_output=True, check=False)


def _command(name: str) -> Any:
    """Return a command of pip that reads the [install] section of the configuration in place of its own."""
    from pip._internal.commands import create_command

    command = create_command(name)
    assert command.parser.name == name, "this pip chooses the section in another way"
    command.parser.name = "install"
    return command


def _set_up_keyring(options: Any, environment: str) -> str:
    """Give pip the user's keyring, and return the provider to name. With --no-input, `auto` means none."""
    provider: str = options.keyring_provider
    if provider == "disabled" or (provider == "auto" and options.no_input):
        return "disabled"
    keyring: Any = _UsersKeyring(environment)
    if provider != "subprocess" and keyring.is_installed():
        sys.modules["keyring"] = keyring
        return "import"
    # pip passes by the program in its own environment.
    own = os.path.join(environment, _SCRIPTS)
    os.environ["PATH"] = os.pathsep.join(sorted(os.get_exec_path(), key=lambda folder: folder == own))
    return "subprocess"


def _refuse_short_answers() -> None:
    """Make a page that ends early an error. An older pip, with urllib3 1, takes it for the whole."""
    response: Any = import_module("pip._vendor.urllib3").HTTPResponse
    response.__init__ = partialmethod(response.__init__, enforce_content_length=True)


def main(environment: str, folder: str, name: str, *arguments: str) -> int:
    sys.stdout, sys.stderr = _MaskedOutput(sys.stdout), _MaskedOutput(sys.stderr)
    os.chdir(folder)  # The configuration may have relative paths.
    _refuse_short_answers()
    options, _ = _command(name).parse_args([])
    provider = _set_up_keyring(options, environment)
    return int(_command(name).main(["--no-input", f"--keyring-provider={provider}", *arguments]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
