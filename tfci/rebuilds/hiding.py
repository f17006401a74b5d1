"""Taking the secrets and the values of variables out of an execution log, so that changes still show.

A text with a secret is masked, and gets a seal: a short hash under a key that never leaves this machine.
"""

import hmac
import os
import re
from collections.abc import Iterable
from functools import cached_property

from tfci.bazel.execution_log import ExecutionLog, File
from tfci.masking import MASK, Masker
from tfci.system import tools
from tfci.util.files import NameTaken, atomic_writer, digest
from tfci.workspace.checkout import cache_home

_SEAL = "\0"  # No word of a command can hold it.
# Enough to notice a change, and so few that any marker fits countless values.
_MARKER_DIGITS = 4
# An action's digest covers its secrets, so too little of it is kept to confirm a guess.
_SEALED_DIGEST_DIGITS = 6


def is_sealed(text: str) -> bool:
    return _SEAL in text


def without_seals(text: str) -> str:
    return re.sub(f"{_SEAL}[0-9a-f]{{{_MARKER_DIGITS}}}", "", text) if is_sealed(text) else text


def _marked(name: str, value: str) -> str:
    """Return what is stored of a variable that is no secret. Only a search path keeps its value."""
    if name in tools.VARIABLES:
        return f"{name}={value}"
    return f"{name}={digest(f'{name}={value}'.encode(errors='replace'))[:_MARKER_DIGITS]}"


class Hider:
    """Hides the secrets of one run."""

    def __init__(self, masker: Masker, flags: Iterable[str]) -> None:
        # An image, or an rc file inside it, may have given Bazel a secret that tfci has not seen.
        words = [word for flag in flags for word in flag.split(" ", 1)]
        self._masker = Masker([*masker.secrets, *masker.finder.in_arguments(words)], masker.finder)
        self.key_name = ""  # It names the key, once a seal has been made.

    def hide_in(self, log: ExecutionLog) -> None:
        """Change a log so that it may be stored."""
        pairs = [variable.partition("=")[::2] for variable in log.variables]
        masker, finder = self._masker, self._masker.finder
        secret = {(name, value) for name, value in pairs if finder.is_secret(name, value)}
        masker.add(found for name, value in secret for found in finder.in_variables({name: value}))
        log.variables = [self._variable(*pair, is_secret=pair in secret) for pair in pairs]
        log.words = self.texts(log.words)
        if not self.key_name and masker.is_empty:
            return
        words, variables = (
            {at for at, text in enumerate(some) if is_sealed(text)} for some in (log.words, log.variables)
        )
        mask = masker.distinctive().text  # A file may be named after a secret.
        log.files = {number: File(mask(file.path), file.digest) for number, file in log.files.items()}
        log.links = {mask(link): mask(target) for link, target in log.links.items()}
        for at, action in enumerate(log.actions):
            is_open = variables.isdisjoint(action.variables) and (
                not words or words.isdisjoint(action.command)
            )
            kept = action.digest if is_open else action.digest[:_SEALED_DIGEST_DIGITS]
            log.actions[at] = action._replace(outputs=list(map(mask, action.outputs)), digest=kept)

    def texts(self, texts: Iterable[str]) -> list[str]:
        """Return some texts masked, each with a seal if it held a secret."""
        hidden = []
        for text in texts:
            masked = self._masker.text(text)
            hidden.append(text if masked == text else masked + self._seal(text))
        return hidden

    def _variable(self, name: str, value: str, *, is_secret: bool) -> str:
        if is_secret or self._masker.distinctive().text(value) != value:
            return f"{name}={MASK}{self._seal(value)}"
        return _marked(name, value)

    def _seal(self, text: str) -> str:
        self.key_name = digest(self._key)
        return _SEAL + hmac.digest(self._key, text.encode(errors="replace"), "sha256").hex()[:_MARKER_DIGITS]

    @cached_property
    def _key(self) -> bytes:
        path = cache_home() / "seal.key"
        if not path.exists():
            try:
                with atomic_writer(path, overwrite=False) as file:
                    os.chmod(file.name, 0o600)
                    file.write(os.urandom(32))
            except NameTaken:
                pass  # Another run has just made it.
        return path.read_bytes()
