"""The index that some twine arguments name, and its credentials. Nothing here makes a request."""

import argparse
import base64
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote

from tfci.errors import CannotRun, UsageError

if TYPE_CHECKING:
    from twine.settings import Settings

_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
# A variable of each service whose identity twine can trade for a PyPI token.
_TRUSTED_PUBLISHERS = (
    "ACTIONS_ID_TOKEN_REQUEST_URL",
    "BUILDKITE",
    "CIRCLECI",
    "GITLAB_CI",
    "GOOGLE_SERVICE_ACCOUNT_NAME",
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
        return _URL_LOGIN.sub("", text)


def find_repository(twine_args: Sequence[str], cwd: Path) -> IndexRepository:
    """Read twine's arguments, config file, variables and keyring."""
    settings = _settings(twine_args, cwd)
    login, config = settings.auth, settings.repository_config
    # Not login.password, which would ask PyPI for a trusted-publishing token.
    username = login.input.username or config.get("username")
    username = username or (login.username if login.is_pypi() else login.get_username_from_keyring())
    password = username and (
        login.input.password or config.get("password") or login.get_password_from_keyring()
    )
    return IndexRepository(
        url=_URL_LOGIN.sub("", config["repository"] or ""),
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
        cause = _URL_LOGIN.sub("", str(error).partition("\n")[0])
    except (KeyError, ValueError):
        cause = "the repository has no valid URL"
    raise CannotRun(f"twine's configuration is not usable: {cause}", "Check --config-file and --repository.")
