"""Uploading wheels to a package index, through twine."""

import argparse
import base64
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote

from tfci.errors import CannotRun, UsageError
from tfci.events import Notifier
from tfci.masking import without_escapes

if TYPE_CHECKING:
    from twine.settings import Settings

# twine has no timeout of its own.
SECONDS_PER_FILE = 3600.0

_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


@dataclass(frozen=True)
class _Index:
    url: str
    secrets: Sequence[str] = field(repr=False)

    def mask(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return _URL_LOGIN.sub("", text)


def check_credentials(twine_args: Sequence[str], *, cwd: Path | None = None) -> None:
    """Find a missing config file, repository or password, without a request to the index."""
    _resolve(twine_args, cwd)


def upload(
    wheels: Sequence[Path], twine_args: Sequence[str], notifier: Notifier, *, cwd: Path | None = None
) -> None:
    """Send the wheels one by one. One that the index has counts as done, so a rerun finishes the rest."""
    index = _resolve(twine_args, cwd)
    if not wheels:
        raise CannotRun(f"There are no wheels to upload to {index.url}.", "Stage the wheels first.")
    for done, wheel in enumerate(wheels):
        hint = f"{done} of {len(wheels)} wheels are there. Fix the cause and run again to send the rest."
        try:
            code, output = _twine(wheel, twine_args, cwd)
        except subprocess.TimeoutExpired:  # Its text holds the command line, and so perhaps a password.
            raise CannotRun(
                f"{index.url} did not take {wheel.name} in {SECONDS_PER_FILE:g} seconds.", hint
            ) from None
        if code == 0:
            notifier.info(f"Uploaded {wheel.name} to {index.url}")
        elif _is_duplicate(output):
            notifier.warn(f"{index.url} already has {wheel.name}; that copy stays.")
        else:
            cause = _cause(index.mask(output)) or f"twine ended with code {code}"
            raise CannotRun(f"Cannot upload {wheel.name} to {index.url}: {cause}", hint)


def _twine(wheel: Path, twine_args: Sequence[str], cwd: Path | None) -> tuple[int, str]:
    # twine refuses --skip-existing for any index but PyPI. Only --verbose prints the index's answer.
    options = [argument for argument in twine_args if argument != "--skip-existing"]
    options += ["--non-interactive", "--disable-progress-bar", "--verbose"]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "twine", "upload", *options, str(wheel.absolute())],
        cwd=cwd,
        # Wrapped lines could split a phrase that is looked for, or a password that must be masked.
        env=os.environ | {"COLUMNS": "10000", "TERM": "xterm", "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        timeout=SECONDS_PER_FILE,
    )
    return done.returncode, without_escapes(done.stdout)


def _response(output: str) -> str:
    """Return the index's status line and body as one line, or nothing if it never answered."""
    match = re.search(r"Response from \S+\s+(\d{3} .*?)^ERROR ", output, re.DOTALL | re.MULTILINE)
    if not match:
        return ""
    body = re.sub(r"^INFO |<style.*?</style>|<[^<>]*>", " ", match[1], flags=re.DOTALL | re.MULTILINE)
    return " ".join(body.split())


def _is_duplicate(output: str) -> bool:
    # PyPI also says 400 for a file that is too large, or whose name was used and then deleted.
    response = _response(output).lower()
    return response.startswith("409") or (response.startswith("400") and "already exist" in response)


def _cause(output: str) -> str:
    _, logged, error = output.rpartition("\nERROR ")
    last_line = error if logged else output.strip().rpartition("\n")[2]
    return (_response(output) or " ".join(last_line.split()))[:600]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse quotes the values that it rejects, and one may be a password.
        options = ", ".join(re.findall(r"(?<![^\s/])--[a-z][a-z-]*", message)) or "a stray value"
        raise UsageError(f"twine does not accept its arguments ({options}).", "See `twine upload --help`.")


def _settings(twine_args: Sequence[str], cwd: Path | None) -> "Settings":
    try:
        from twine.exceptions import TwineException
        from twine.settings import Settings
        from twine.utils import DEFAULT_CONFIG_FILE
    except ImportError as error:
        raise CannotRun(
            "Uploading to a package index needs twine, which is not installed.",
            "Install the upload extra: pip install 'tfci[upload]'",
        ) from error
    parser = _Parser(add_help=False)
    Settings.register_argparse_arguments(parser)
    arguments = parser.parse_args([*twine_args, "--non-interactive"])
    arguments.verbose = False
    if arguments.config_file != DEFAULT_CONFIG_FILE:
        arguments.config_file = os.path.join(cwd or "", os.path.expanduser(arguments.config_file))
    try:
        return Settings.from_argparse(arguments)
    except TwineException as error:
        cause = _URL_LOGIN.sub("", str(error).partition("\n")[0])
    except (KeyError, ValueError):
        cause = "the repository has no valid URL"
    raise CannotRun(f"twine's configuration is not usable: {cause}", "Check --config-file and --repository.")


def _resolve(twine_args: Sequence[str], cwd: Path | None) -> _Index:
    settings = _settings(twine_args, cwd)
    login, config = settings.auth, settings.repository_config
    url = _URL_LOGIN.sub("", config["repository"] or "")
    # Not login.password, which would ask PyPI for a trusted-publishing token.
    username = login.input.username or config.get("username")
    username = username or (login.username if login.is_pypi() else login.get_username_from_keyring())
    password = username and (
        login.input.password or config.get("password") or login.get_password_from_keyring()
    )
    if username and password:
        header = base64.b64encode(f"{username}:{password}".encode(errors="replace")).decode()
        return _Index(url, [header, password, quote(password, safe="", errors="replace")])
    if login.is_pypi() and "ACTIONS_ID_TOKEN_REQUEST_URL" in os.environ:
        return _Index(url, [])  # twine will trade GitHub's identity for a token.
    raise CannotRun(
        f"There is no {'password or token' if username else 'user name'} for {url}.",
        "Put it in twine's config file or a keyring, or set TWINE_USERNAME and TWINE_PASSWORD.",
    )
