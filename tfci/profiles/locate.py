"""Finding the line on which a TOML key stands, which tomllib does not tell."""

import tomllib
from collections import Counter
from functools import cache
from typing import Any

Keys = tuple[str | int, ...]
# Each line of a statement costs one parse of all of it, so very long ones end the search.
_LONGEST_STATEMENT = 300


def line_of(text: str, keys: Keys) -> int:
    """Return the line of a key, or else of the nearest table around it."""
    lines = _lines(text)
    return next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), 1)


@cache
def _lines(text: str) -> dict[Keys, int]:
    """Map each key to its line. A statement ends at the first line where it is valid TOML."""
    found: dict[Keys, int] = {}
    arrays: Counter[Keys] = Counter()
    table: Keys = ()
    pending: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        pending.append(line)
        statement = "\n".join(pending).strip()
        if (parsed := _parse(statement)) is None:
            if len(pending) > _LONGEST_STATEMENT:
                break
            # Inside an array, this line may have finished an item.
            so_far = _parse(f"{statement}\n]")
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


def _parse(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _leaf(value: Any) -> tuple[Keys, Any]:
    keys: list[str] = []
    while isinstance(value, dict) and len(value) == 1:
        [(key, value)] = value.items()
        keys.append(key)
    return tuple(keys), value
