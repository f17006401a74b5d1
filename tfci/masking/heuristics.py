"""Whether a value is a secret, judging by its name, and by its own shape."""

import re
from enum import Enum, auto
from functools import lru_cache

# Every name that has a secret word has one of these, in lower case.
NAME_HINT = "token|secret|pass|pw|cred|auth|key|pat|cookie|bearer|jwt|psk|webhook"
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

_SWITCHES = (
    "always|never|auto|default|disabled|enabled|optional|required|undefined|unset"
    "|anonymous|basic|bearer|oauth"
)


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
    if when is _Secret.NEVER or is_switch(value) or _is_path(value):
        return False
    if when is _Secret.UNLESS_NUMBER:
        return not _is_number(value) or len(value) > _LONGEST_COUNT
    if when is _Secret.UNLESS_PLAIN:
        return not is_plain(value)
    return when is _Secret.ALWAYS or looks_random(value)


def without_location(name: str) -> str:
    """Return the name of what a file holds, such as TOKEN for TOKEN_FILE."""
    return re.sub(r"(?i)[_.-]?(file|path)[_-]?\d{0,9}\Z", "", name)


def words_of(name: str) -> list[str]:
    """Split a name at its punctuation, digits and capitals, into words in lower case."""
    name = re.sub(r"(?<=[Pp]ass)(Word|Phrase)|(?<=[Ww]eb)Hook", lambda match: match[0].lower(), name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@lru_cache(4096)
def _judge(name: str) -> _Secret:
    if name == "PWD" or not re.search(NAME_HINT, name.lower()):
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


def is_switch(value: str) -> bool:
    """Return whether a value only turns something on or off, or picks a way to log in."""
    return bool(re.fullmatch(_SWITCHES, value.lower()))


def _is_number(value: str) -> bool:
    """Return whether a value is a count, a size, a time or a version."""
    return len(value) < 12 and bool(re.fullmatch(r"[v-]?\d[\d.,_]*([kKMG]i?B?|m?s|[mhd%])?", value))


def is_plain(value: str) -> bool:
    """Return whether a value is one short word or a number, as fill any build's output."""
    word = r"[A-Za-z][a-z]{0,9}|(x86|amd|arm|aarch|win)_?(32|64)?"
    return _is_number(value) or bool(re.fullmatch(word, value))


def _is_path(value: str) -> bool:
    """Return whether a value reads as a file's name. A key in base64 can start with a slash too."""
    if re.fullmatch(r"(~|\.{1,2}|%workspace%)/\S+|(/[a-z._][a-z0-9._-]*+){2,}/?", value):
        return True
    has_suffix = re.search(r"\.(json|pem|key|crt|p12|pfx|jks|txt|ya?ml)\Z", value)
    return bool(has_suffix and re.fullmatch(r"[\w./+@-]+", value))


def is_reference(value: str) -> bool:
    """Return whether a value only stands for another, as `$TOKEN` and `{{TOKEN}}` do."""
    return value.startswith(("$", "`", "{{", "%s"))


def looks_random(value: str) -> bool:
    """Return whether a value is one word that a machine seems to have made up."""
    if not re.fullmatch(r"[\w+/=.~-]{12,}", value):
        return False
    if re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", value):
        return True
    runs = re.findall(r"[A-Za-z0-9+]{10,}", value)
    return any(len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}", run)) >= 2 for run in runs)
