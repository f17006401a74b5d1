"""The version of Bazel that a workspace asks for, in `.bazelversion`."""

import re
from pathlib import Path

_NUMBER = re.compile(r"\d+\.\d+\.\d+(rc\d+|-pre\.[\d.]+)?")
# Bazelisk looks these up, so the file alone does not tell which version is meant.
_LOOKED_UP = re.compile(r"latest.*|last_.*|rolling|[0-9a-f]{40}")


def wanted(root: Path) -> list[str]:
    """Return the versions that the file names. A fork that wraps Bazel has Bazel's own on a second line."""
    try:
        text = (root / ".bazelversion").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return []
    return re.sub("#.*", "", text).split()


def mismatch(root: Path, running: str) -> str:
    """Describe how the Bazel that runs differs from the one asked for, or return an empty string."""
    number, names = _NUMBER.match(running), wanted(root)
    if not (number and names) or any(_allows(name, number[0]) for name in names):
        return ""
    return f"Bazel is {number[0]}, but .bazelversion asks for {names[0]}."


def _allows(name: str, number: str) -> bool:
    name = name.rpartition("/")[2]
    if name.endswith((".x", ".*")):
        return number.startswith(name[:-1])
    return name == number or bool(_LOOKED_UP.fullmatch(name))


def may_satisfy(root: Path, condition: str) -> bool:
    """Return whether a condition such as `>=9.0.0` holds. With no exact version to go by, it may."""
    from packaging.specifiers import Specifier

    exact = re.match(r"\d+\.\d+\.\d+", next(reversed(wanted(root)), ""))
    if condition.startswith("~"):
        lowest = condition[1:]
        conditions = [f">={lowest}", f"=={'.'.join(lowest.split('.')[:2])}.*"]
    else:
        conditions = [condition]
    try:
        return not exact or all(Specifier(one).contains(exact[0]) for one in conditions)
    except ValueError:
        return False  # Bazel refuses the line.
