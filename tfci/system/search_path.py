"""A PATH that extends another. `$PATH` in its value stands for the one that is already in force."""

import re
from collections.abc import Mapping

from tfci.system.machine import HOST_OS

_REFERENCE = re.compile(r"\$PATH\b|\$\{PATH\}")


def extends(value: str) -> bool:
    """Return whether a value of PATH refers to the one in force."""
    return bool(_REFERENCE.search(value))


def split(value: str) -> list[str]:
    """Return the entries of a PATH on Windows, where a profile may put colons between them too."""
    return re.findall(r"(?:[A-Za-z]:(?=[/\\]))?[^:;]+", value)


def resolved(variables: Mapping[str, str], inherited: str) -> dict[str, str]:
    """Return some variables, with the PATH in force put into theirs."""
    if "PATH" not in variables:
        return dict(variables)
    value = ";".join(split(variables["PATH"])) if HOST_OS == "windows" else variables["PATH"]
    return {**variables, "PATH": _REFERENCE.sub(lambda _: inherited, value)}


def layered(outer: Mapping[str, str], inner: Mapping[str, str]) -> dict[str, str]:
    """Lay some variables over others, so that the inner PATH extends the outer one."""
    return {**outer, **resolved(inner, outer.get("PATH", "$PATH"))}


def as_extension(value: str, inherited: str) -> str:
    """Put `$PATH` back where a shell has expanded it."""
    if not inherited:
        return value
    return f":{value}:".replace(f":{inherited}:", ":$PATH:")[1:-1]
