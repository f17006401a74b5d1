"""Deciding whether the `if` of a [[when]] block or of a step holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tfci.profiles import project_vars
from tfci.profiles.file_specs import ConditionSpec, Wanted
from tfci.profiles.values import UNSET_MARKER, is_off
from tfci.workspace.checkout import Checkout


@dataclass(frozen=True)
class ConditionFacts:
    """What conditions and references read, besides the settings."""

    checkout: Checkout
    system: str
    arch: str
    environ: Mapping[str, str]


def holds(spec: ConditionSpec, facts: ConditionFacts, value_of: Callable[[str], Any]) -> bool:
    """Return whether every key of a condition holds. `value_of` gives a setting's or variable's value."""
    # Read first, so that a misspelt name is found on every platform.
    values = {name: value_of(project_vars.PREFIX + name) for name in spec.vars}
    if spec.os and facts.system not in spec.os:
        return False
    if spec.arch and facts.arch not in spec.arch:
        return False
    if spec.python and value_of("python.version") not in spec.python:
        return False
    if not all(map(value_of, spec.switch)):
        return False
    if not all(_matches(values[name], wanted) for name, wanted in spec.vars.items()):
        return False
    if not all(_matches(facts.environ.get(name, ""), wanted) for name, wanted in spec.env.items()):
        return False
    if not spec.file:
        return True
    texts = (text for text in map(facts.checkout.text, spec.file) if text is not None)
    return any(spec.contains in text and not (spec.lacks and spec.lacks in text) for text in texts)


def _matches(value: project_vars.Value, wanted: Wanted) -> bool:
    words = [UNSET_MARKER.sub("", word) for word in ([value] if isinstance(value, str) else value)]
    if isinstance(wanted, bool):
        return wanted != all(map(is_off, words))
    return any(word in wanted for word in words)
