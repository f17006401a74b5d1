"""Finding secrets, and keeping them out of everything that tfci shows or stores."""

import dataclasses
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar, cast

T = TypeVar("T")
MASK = "***"
# Shorter values, and words like "true", would shred the output and protect nothing.
_SHORTEST = 4
_NOT_SECRET = {"true", "false", "none", "null"}
# Metadata for a dataclass field that holds tfci's own words, or names from the checkout.
# A password like "test" must not break those.
UNMASKED = {"unmasked": True}
# A short secret can occur in a hash by chance, and the hash must stay usable.
_HASH = re.compile(r"(sha256:)?[0-9a-f]{40,64}")
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION|_PWD"
    r"|(API|ACCESS|PRIVATE|SECRET|SSH)KEY|(^|[_-])(KEY|PASS|PAT|AUTH))S?($|[_-])",
    re.IGNORECASE,
)
_NAMES_A_LOCATION = re.compile(r"[_-](DIR|PATH|FILE|SOCK|URL|ENV|HELPER|ENABLE)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_WORTH_SPLITTING = re.compile(r"token|secret|pass|pwd|credential|auth|key|pat|_header|://\S*@")
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")


def without_escapes(text: str) -> str:
    """Remove terminal escape sequences. Do it before masking, since it can join the halves of a secret."""
    return _ESCAPES.sub("", text)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_LOCATION.search(name)


def in_variables(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the values of variables that are named like secrets, and the passwords in URLs."""
    for name, value in variables.items():
        if is_secret_name(name):
            yield value
        yield from _URL_PASSWORD.findall(value)


def in_arguments(words: Iterable[str]) -> Iterator[str]:
    """Yield the values of credential flags, also inside a word that is itself a command line."""
    words = list(words)
    yield from _flag_values(words)
    yield from in_lines(line for word in words if " " in word for line in word.splitlines())


def in_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yield the values of credential flags in lines of shell or rc text."""
    for line in lines:
        if not _WORTH_SPLITTING.search(line.lower()):
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            words = line.split()
        yield from (value for value in _flag_values(words) if not value.startswith("$"))


def _flag_values(words: Iterable[str]) -> Iterator[str]:
    """Yield the secrets among words, whether written as `--flag=value` or as `--flag value`."""
    previous = ""
    for word in words:
        yield from _URL_PASSWORD.findall(word)
        if word.startswith("-"):
            flag, _, value = word.partition("=")
        else:
            flag, value = previous, word
        name, _, inner = value.partition("=")
        if flag.endswith("_header"):
            # "Bearer abc" shows up in logs without its first word too.
            yield from (inner, inner.rpartition(" ")[2])
        elif is_secret_name(flag) and not word.startswith("//"):
            yield value
        elif is_secret_name(name) and not flag.endswith("_properties"):
            yield inner
        previous = word if word.startswith("-") and "=" not in word else ""


class Masker:
    """Replaces known secrets with asterisks. A run has one, which is on its plan."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._texts: set[str] = set()
        self.secrets: list[bytes] = []
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Mask these values too from now on."""
        self._texts |= {form for secret in secrets for form in _forms(secret)}
        # The longest first, since one secret may start with another.
        self.secrets = sorted(map(os.fsencode, self._texts), key=lambda secret: (-len(secret), secret))
        self._pattern: re.Pattern[bytes] | None = None

    @property
    def pattern(self) -> re.Pattern[bytes]:
        """A regular expression that matches any of the secrets."""
        if self._pattern is None:
            self._pattern = re.compile(b"|".join(map(re.escape, self.secrets)) or b"(?!)")
        return self._pattern

    def text(self, text: str) -> str:
        """Return the text with its secrets masked."""
        for secret in self._texts:  # A plain loop, since this runs for every name of every test case.
            if secret in text:
                return os.fsdecode(self.pattern.sub(MASK.encode(), os.fsencode(text)))
        return text

    def data(self, value: T) -> T:
        """Return a deep copy with every string masked. Mask before escaping, which disguises a secret."""
        return cast(T, self._copy(value))

    def _copy(self, value: Any) -> Any:
        if isinstance(value, str):
            if _HASH.fullmatch(value) and value not in self._texts:
                return value
            return self.text(value)
        if value is None or isinstance(value, int | float):
            return value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            masked = {name: self._copy(getattr(value, name)) for name in _masked_fields(type(value))}
            return dataclasses.replace(value, **masked)
        if isinstance(value, list | tuple):
            return type(value)(map(self._copy, value))
        if isinstance(value, Mapping):
            return {key: self._copy(item) for key, item in value.items()}
        if hasattr(value, "model_copy"):  # A pydantic model.
            return value.model_copy(update=self._copy(dict(value)))
        return value


@cache
def _masked_fields(record_type: type) -> list[str]:
    return [field.name for field in dataclasses.fields(record_type) if not field.metadata.get("unmasked")]


def _forms(secret: str) -> Iterator[str]:
    """Yield the ways in which a secret can show up in output."""
    secret = secret.strip()
    if len(secret) >= _SHORTEST and secret.lower() not in _NOT_SECRET:
        yield secret
        # Shell quoting splits a value at its apostrophes, and logs split it at its lines.
        yield secret.replace("'", "'\"'\"'")
        yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 2 * _SHORTEST)


class MaskedStream:
    """Masks output that comes in chunks, holding back only an ending that could begin a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return the masked output that is safe to show so far."""
        data = self._held + chunk
        safe = self._undecided_from(data, 0)
        parts, done = [], 0
        # Substring search is many times quicker than the pattern, and nearly always finds nothing.
        if any(secret in data for secret in self._masker.secrets):
            for match in self._masker.pattern.finditer(data):
                if match.start() >= safe:
                    break
                parts += [data[done : match.start()], MASK.encode()]
                done = match.end()
                if done > safe:
                    safe = self._undecided_from(data, done)
        self._held = data[safe:]
        return b"".join([*parts, data[done:safe]])

    def finish(self) -> bytes:
        """Return what was held back."""
        held, self._held = self._held, b""
        return self._masker.pattern.sub(MASK.encode(), held)

    def _undecided_from(self, data: bytes, start: int) -> int:
        """Return where the longest ending starts that could be the beginning of a secret."""
        earliest = len(data)
        for secret in self._masker.secrets:
            at = data.find(secret[0], max(start, len(data) - len(secret) + 1), earliest)
            while at >= 0 and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1, earliest)
            if at >= 0:
                earliest = at
        return earliest
