"""An index as twine sees it: its address and credentials, sending it a wheel, and reading its reply."""

import argparse
import base64
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote

from tfci.errors import CannotRun, UsageError
from tfci.masking import without_escapes, without_logins

if TYPE_CHECKING:
    from twine.settings import Settings

# A variable of each service whose identity twine can trade for a PyPI token.
_TRUSTED_PUBLISHERS = (
    "ACTIONS_ID_TOKEN_REQUEST_URL",
    "BUILDKITE",
    "CIRCLECI",
    "GITLAB_CI",
    "GOOGLE_SERVICE_ACCOUNT_NAME",
)

# twine has no timeout of its own.
SECONDS_PER_FILE = 3600.0

# How indexes refuse a name that they have, whatever its bytes.
_NAME_TAKEN = (
    ("409", "already"),  # pypiserver, devpi, Azure Artifacts
    ("400", "already exist"),  # Artifact Registry
    ("400", "updating asset"),  # Nexus
    ("400", "cannot be updated"),
    ("400", "already been taken"),  # GitLab
    ("403", "overwrite artifact"),  # Artifactory
    ("403", "overwrite all artifacts"),
)


@dataclass(frozen=True)
class IndexRepository:
    """An index, as twine sees it."""

    url: str  # For uploads, without a login.
    is_pypi: bool
    cwd: Path
    ca_bundle: str | None
    client_certificate: str | None
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)
    twine_args: Sequence[str] = field(repr=False)

    def check_credentials(self) -> None:
        """Raise if twine is sure to lack a user name or a password."""
        if self.username and self.password:
            return
        if self.is_pypi and not os.environ.keys().isdisjoint(_TRUSTED_PUBLISHERS):
            return
        raise CannotRun(
            f"There is no {'password or token' if self.username else 'user name'} for {self.url}.",
            "Put it in twine's config file or a keyring, or set TWINE_USERNAME and TWINE_PASSWORD.",
        )

    def mask(self, text: str) -> str:
        if self.password:
            header = base64.b64encode(f"{self.username}:{self.password}".encode(errors="replace")).decode()
            for secret in (header, self.password, quote(self.password, safe="", errors="replace")):
                text = text.replace(secret, "***")
        return without_logins(text)


def find_repository(twine_args: Sequence[str], cwd: Path) -> IndexRepository:
    """Read twine's arguments, config file, variables and keyring. This makes no request."""
    settings = _settings(twine_args, cwd)
    login, config = settings.auth, settings.repository_config
    # Not login.password, which would ask PyPI for a trusted-publishing token.
    username = login.input.username or config.get("username")
    username = username or (login.username if login.is_pypi() else login.get_username_from_keyring())
    password = username and (
        login.input.password or config.get("password") or login.get_password_from_keyring()
    )
    return IndexRepository(
        url=without_logins(config["repository"] or ""),
        is_pypi=login.is_pypi(),
        cwd=cwd,
        ca_bundle=settings.cacert and str(cwd / settings.cacert),
        client_certificate=settings.client_cert and str(cwd / settings.client_cert),
        username=username,
        password=password,
        twine_args=twine_args,
    )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse quotes the values that it rejects, and one may be a password.
        options = ", ".join(re.findall(r"(?<![^\s/])--[a-z][a-z-]*", message)) or "a stray value"
        raise UsageError(f"twine does not accept its arguments ({options}).", "See `twine upload --help`.")


def _settings(twine_args: Sequence[str], cwd: Path) -> "Settings":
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
        arguments.config_file = os.path.join(cwd, os.path.expanduser(arguments.config_file))
    try:
        return Settings.from_argparse(arguments)
    except TwineException as error:
        cause = without_logins(str(error).partition("\n")[0])
    except (KeyError, ValueError):
        cause = "the repository has no valid URL"
    raise CannotRun(f"twine's configuration is not usable: {cause}", "Check --config-file and --repository.")


class Reply(Enum):
    """What an index said to a wheel."""

    ACCEPTED = auto()
    NAME_TAKEN = auto()
    OTHER_BYTES = auto()


def upload_wheel(repository: IndexRepository, wheel: Path, *, may_have_it: bool = False) -> Reply:
    """Send a wheel. Raise CannotRun if it is refused for any reason but its name.

    With `may_have_it`, a conflict that gives no reason is taken to be about the name.
    """
    try:
        code, output = _run_twine(wheel, repository.twine_args, repository.cwd)
    except subprocess.TimeoutExpired:  # Its text holds the command line, and so perhaps a password.
        raise CannotRun(
            f"{repository.url} did not take {wheel.name} in {SECONDS_PER_FILE:g} seconds."
        ) from None
    if code == 0:
        return Reply.ACCEPTED
    response = _response(output)
    # These are PyPI's words. It accepts a file that it has, if the bytes are the same.
    if response.startswith("400") and "File already exists" in response:
        return Reply.OTHER_BYTES
    if any(response.startswith(status) and words in response.lower() for status, words in _NAME_TAKEN):
        return Reply.NAME_TAKEN
    if may_have_it and response.startswith("409"):
        return Reply.NAME_TAKEN
    cause = _cause(repository.mask(output)) or f"twine ended with code {code}"
    raise CannotRun(f"Cannot upload {wheel.name} to {repository.url}: {cause}")


def _run_twine(wheel: Path, twine_args: Sequence[str], cwd: Path) -> tuple[int, str]:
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


def _cause(output: str) -> str:
    _, logged, error = output.rpartition("\nERROR ")
    last_line = error if logged else output.strip().rpartition("\n")[2]
    return (_response(output) or " ".join(last_line.split()))[:600]
