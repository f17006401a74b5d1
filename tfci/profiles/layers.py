"""A profile as composition sees it: assignments that know where they were written."""

import tomllib
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tfci.profiles.file_specs import ConditionSpec, ProfileSpec

_Keys = tuple[str | int, ...]
# Each line of a statement costs one parse of all of it, so very long ones end the search.
_LONGEST_STATEMENT = 300


@dataclass(frozen=True)
class Origin:
    """A file and line, a variable or a flag. A line of TOML is looked for only when it is shown."""

    source: str
    keys: _Keys = ()
    text: str = field(default="", repr=False)

    def at(self, *keys: str | int) -> "Origin":
        """Return the origin of a key inside this table."""
        return Origin(self.source, (*self.keys, *keys), self.text)

    def __str__(self) -> str:
        return f"{self.source}:{_line_of(self.text, self.keys)}" if self.text else self.source


@dataclass(frozen=True)
class Condition:
    """The `if` of a [[when]] block, and where it was written."""

    spec: ConditionSpec
    origin: Origin
    negated: tuple["Condition", ...] = ()  # None of these may hold.


@dataclass(frozen=True)
class Assignment:
    """One value for one setting, before its references are expanded."""

    key: str
    value: Any
    origin: Origin
    append: bool = False
    condition: Condition | None = None
    literal: bool = False  # `${...}` in it is plain text.
    is_override: bool = False  # It is text from --set or a variable, which may be spelt as in TOML.


@dataclass(frozen=True)
class Refusal:
    """A reason to stop, if its condition holds."""

    reason: str
    condition: Condition


@dataclass
class Profile:
    """One layer of settings: a TOML or shell profile, tfci.toml's own settings, or the overrides."""

    name: str
    origin: Origin
    spec: ProfileSpec = field(default_factory=ProfileSpec.model_construct)
    assignments: list[Assignment] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    script: Path | None = None  # A shell file, whose assignments are known once bash has read it.


def _line_of(text: str, keys: _Keys) -> int:
    """Return the line of a key, or else of the nearest table around it. tomllib does not tell."""
    lines = _lines_by_key(text)
    return next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), 1)


@cache
def _lines_by_key(text: str) -> dict[_Keys, int]:
    """Map each key to its line. A statement ends at the first line where it is valid TOML."""
    found: dict[_Keys, int] = {}
    arrays: Counter[_Keys] = Counter()
    table: _Keys = ()
    pending: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        pending.append(line)
        statement = "\n".join(pending).strip()
        if (parsed := _parse_toml(statement)) is None:
            if len(pending) > _LONGEST_STATEMENT:
                break
            # Inside an array, this line may have finished an item.
            so_far = _parse_toml(f"{statement}\n]")
            if so_far and (items := _leaf(so_far)[1]):
                found.setdefault((*table, *_leaf(so_far)[0], len(items) - 1), number)
            continue
        keys = _leaf(parsed)[0]
        if statement.startswith("["):
            table = ()
            for depth, key in enumerate(keys, 1):
                table = (*table, key)
                if depth == len(keys) and statement.startswith("[["):
                    arrays[table] += 1
                if arrays[table]:
                    table = (*table, arrays[table] - 1)
            keys = ()
        path = (*table, *keys)
        for length in range(1, len(path) + 1):
            found.setdefault(path[:length], number - len(pending) + 1)
        pending = []
    return found


def _parse_toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _leaf(value: Any) -> tuple[_Keys, Any]:
    keys: list[str] = []
    while isinstance(value, dict) and len(value) == 1:
        [(key, value)] = value.items()
        keys.append(key)
    return tuple(keys), value
