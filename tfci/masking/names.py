"""What the name of a variable, flag, header or field says about whether its value is a secret."""

import re
from enum import Enum, auto
from functools import lru_cache

from tfci.masking import values

# Every name that has a secret word has one of these, in lower case.
HINT = "token|secret|pass|pw|cred|auth|key|pat|cookie|bearer|jwt|psk|webhook"
_PASSWORD = r"[a-z]*(password|passwd|passphrase|passcode)s?|(db|pg|ssh|store|key|user|admin|root)pass|pwd?"
_KEY_KINDS = (
    "api|access|private|secret|ssh|gpg|pgp|auth|app|account|service|client|deploy|encryption|license|master"
    "|signing"
)
_CLEAR = (
    rf"{_PASSWORD}|[a-z]*(token|secret|credential|authorization|({_KEY_KINDS})key)s?(v|value)?|creds?|psk"
)
# These have other meanings too.
_VAGUE = r"(key|pass|pat|auth|cookie)s?|oauth|bearer|jwt|webhook"
# As the last word: the value says where a secret is.
_LOCATION = r"[a-z]*(file|path|dir)s?|folder|sock|socket|url|uri|env|helper|enabled?|stdin|fd"
# As the last word: the value describes a secret, or the service that takes it.
_DESCRIPTION = (
    "name|type|kind|mode|method|provider|backend|store|format|algorithm|alg|scheme|prefix|version|scopes?"
    "|source|length|len|size|bits|rate|ttl|timeout|duration|expiry|expires|expiration|lifetime|seconds|days"
    "|host|port|domain|endpoint|server|region|realm|issuer|audience|user|username|email|policy|suffixes"
)
# Before `key` or `pass`: it is a key of a table, or a compiler's pass.
_LABEL = (
    "cache|silo|sort|partition|primary|foreign|hash|index|lookup|group|step|job|project|concurrency|hot"
    "|config|first|second|last|single|multi|llvm|mlir|compiler|optimization|must"
)
# Before any secret word: it is a language model's token, or a switch.
_OTHER_SENSE = "eos|bos|pad|unk|sep|stop|no|use|skip|disable|enable|require|allow|has"
_QUANTITY = "max|min|num|count|limit|per|budget|total"
_LONGEST_COUNT = 7  # A longer number may be a code.


class _Secret(Enum):
    """When a name's value is a secret."""

    ALWAYS = auto()
    UNLESS_NUMBER = auto()
    UNLESS_PLAIN = auto()
    IF_RANDOM = auto()
    NEVER = auto()


def is_secret_name(name: str) -> bool:
    """Return whether a name by itself says that its value is a secret."""
    return _judge(name) in (_Secret.ALWAYS, _Secret.UNLESS_NUMBER, _Secret.UNLESS_PLAIN)


def holds_secret(name: str, value: str) -> bool:
    """Return whether a name and its value together say that the value is a secret."""
    when = _judge(name)
    if when is _Secret.NEVER or values.is_switch(value) or values.is_path(value):
        return False
    if when is _Secret.UNLESS_NUMBER:
        return not values.is_number(value) or len(value) > _LONGEST_COUNT
    if when is _Secret.UNLESS_PLAIN:
        return not values.is_plain(value)
    return when is _Secret.ALWAYS or values.looks_random(value)


def without_location(name: str) -> str:
    """Return the name of what a file holds, such as TOKEN for TOKEN_FILE."""
    return re.sub(r"(?i)[_.-]?(file|path)[_-]?\d{0,9}\Z", "", name)


def words_of(name: str) -> list[str]:
    """Split a name at its punctuation, digits and capitals, into words in lower case."""
    name = re.sub(r"(?<=[Pp]ass)(Word|Phrase)|(?<=[Ww]eb)Hook", lambda match: match[0].lower(), name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@lru_cache(4096)
def _judge(name: str) -> _Secret:
    if name == "PWD" or not re.search(HINT, name.lower()):
        return _Secret.NEVER
    if name == "key":  # As in `sorted(key=...)`, or any JSON.
        return _Secret.IF_RANDOM
    # In `APIkey`, a capital starts no word.
    for words in (words_of(name), re.findall("[a-z]+", name.lower())):
        if found := [at for at, word in enumerate(words) if re.fullmatch(f"{_CLEAR}|{_VAGUE}", word)]:
            return _judge_words(words, found)
    return _Secret.NEVER


def _judge_words(words: list[str], found: list[int]) -> _Secret:
    """Judge a name whose secret words are at the positions `found`."""
    last, is_last = words[-1], found[-1] == len(words) - 1
    before = words[found[0] - 1] if found[0] else ""
    if "webhook" in words and last in ("url", "uri"):  # Whoever has the address can post to it.
        return _Secret.ALWAYS
    if re.fullmatch(_LOCATION, last) or (before in ("public", "pub") and last in ("key", "keys")):
        return _Secret.NEVER
    if re.fullmatch(_DESCRIPTION, last):
        return _Secret.IF_RANDOM
    is_password = any(re.fullmatch(_PASSWORD, words[at]) for at in found)
    is_clear = any(re.fullmatch(_CLEAR, words[at]) for at in found)
    is_label = words[found[0]] in ("key", "keys", "pass") and re.fullmatch(_LABEL, before)
    if (is_label or re.fullmatch(_OTHER_SENSE, before)) and not (is_password or len(found) > 1):
        return _Secret.IF_RANDOM
    if any(re.fullmatch(_QUANTITY, word) for word in words):
        return _Secret.UNLESS_PLAIN
    if is_password or (is_last and last not in ("tokens", "keys")):
        return _Secret.ALWAYS
    return _Secret.UNLESS_NUMBER if is_clear or re.fullmatch(_KEY_KINDS, before) else _Secret.UNLESS_PLAIN
