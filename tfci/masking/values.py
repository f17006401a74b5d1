"""What a value's own shape says about whether it is a secret."""

import re

_SWITCHES = (
    "always|never|auto|default|disabled|enabled|optional|required|undefined|unset"
    "|anonymous|basic|bearer|oauth"
)


def is_switch(value: str) -> bool:
    """Return whether a value only turns something on or off, or picks a way to log in."""
    return bool(re.fullmatch(_SWITCHES, value.lower()))


def is_number(value: str) -> bool:
    """Return whether a value is a count, a size, a time or a version."""
    return len(value) < 12 and bool(re.fullmatch(r"[v-]?\d[\d.,_]*([kKMG]i?B?|m?s|[mhd%])?", value))


def is_plain(value: str) -> bool:
    """Return whether a value is one short word or a number, as fill any build's output."""
    word = r"[A-Za-z][a-z]{0,9}|(x86|amd|arm|aarch|win)_?(32|64)?"
    return is_number(value) or bool(re.fullmatch(word, value))


def is_path(value: str) -> bool:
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
