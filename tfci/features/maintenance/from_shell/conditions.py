"""The `if` tables of converted profiles, and how they combine."""

from functools import reduce
from typing import Any

from tfci.profiles.file_specs import SYSTEMS

# Its keys are dotted, as in `env.CI`. Each value is a list: of names, or for `not`, of further tables.
If = dict[str, list[Any]]
ALWAYS: If = {"os": list(SYSTEMS)}


def on_systems(systems: list[str]) -> If:
    """Return the condition for some systems. An empty list would mean any."""
    return {"os": systems} if systems else {"not": [ALWAYS]}


def negation(condition: If) -> If:
    if list(condition) == ["os"]:
        return on_systems([system for system in SYSTEMS if system not in condition["os"]])
    if list(condition) == ["not"] and len(condition["not"]) == 1:
        return dict(condition["not"][0])
    return {"not": [condition]}


def all_of(*conditions: If) -> If:
    return reduce(_both, conditions, {})


def any_of(*conditions: If) -> If:
    [key, *others] = {key for condition in conditions for key in condition}
    if len(conditions) == 1:
        return conditions[0]
    if others or key in ("not", "switch"):
        return {"not": [{"not": list(conditions)}]}
    return {key: list(dict.fromkeys(value for condition in conditions for value in condition[key]))}


def _both(first: If, second: If) -> If:
    joined = dict(first)
    for key, values in second.items():
        if key in ("not", "switch") or key not in joined:
            joined[key] = [*joined.get(key, ()), *values]
        elif shared := [value for value in values if value in joined[key]]:
            joined[key] = shared
        else:
            return on_systems([])
    return joined
