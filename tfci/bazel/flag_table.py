"""What Bazel says of its own flags. `scripts/flag_table.py` writes the table."""

from functools import cache
from pathlib import Path
from typing import NamedTuple


class FlagInfo(NamedTuple):
    """Whether a flag takes a value, and the commands that accept it in every supported version."""

    takes_value: bool
    commands: frozenset[str]


def look_up(name: str) -> FlagInfo | None:
    """Return what is known of a flag such as `--jobs`, `--nokeep_going` or `-k`."""
    table = _table()
    return table.get(name) or table.get(name.replace("--no", "--", 1))


def commands() -> frozenset[str]:
    """Return the names of Bazel's commands."""
    return _table()["--config"].commands


def accepts(command: str, name: str) -> bool:
    """Return whether a command takes a flag. An unknown one, such as a Starlark flag, is for builds."""
    return command in (look_up(name) or _table()["--copt"]).commands


@cache
def _table() -> dict[str, FlagInfo]:
    table = {}
    accepted_by: frozenset[str] = frozenset()
    for line in Path(__file__).with_name("flags.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            accepted_by = frozenset(line.strip("[]").split())
        elif line.startswith("-"):
            table[line.rstrip("=")] = FlagInfo(line.endswith("="), accepted_by)
    return table
