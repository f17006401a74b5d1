"""Sending one wheel to an index with twine, and reading the index's reply."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from tfci.errors import CannotRun
from tfci.masking import without_escapes
from tfci.release.index.repository import IndexRepository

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


class Reply(Enum):
    """What an index said to a wheel."""

    ACCEPTED = auto()
    NAME_TAKEN = auto()
    OTHER_BYTES = auto()


def upload(repository: IndexRepository, wheel: Path, *, may_have_it: bool = False) -> Reply:
    """Send a wheel. Raise CannotRun if it is refused for any reason but its name.

    With `may_have_it`, a conflict that gives no reason is taken to be about the name.
    """
    try:
        code, output = _twine(wheel, repository.twine_args, repository.cwd)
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


def _twine(wheel: Path, twine_args: Sequence[str], cwd: Path) -> tuple[int, str]:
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
