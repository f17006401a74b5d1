"""Turning assignments into values. A reference means the final value, so order and overrides just work."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from tfci.checkout import Checkout
from tfci.errors import did_you_mean
from tfci.profiles.layers import Assignment, Condition, Origin
from tfci.profiles.records import JobSpec, NamedLimit, StepSpec, VersionField
from tfci.profiles.settings import SECTIONS, SETTINGS, Settings, setting
from tfci.profiles.values import GAP, gap, split_words

MAX_EXPANSION = 1024 * 1024
MAX_REFERENCE_DEPTH = 32
_TOKEN = re.compile(r"\$\$\{|\$\{(?P<name>[^{}:]*)(?::-(?P<fallback>(?:[^{}]|\{[^{}]*\})*))?\}|\$\{")
_RECORD_KEYS = {
    name for model in (JobSpec, NamedLimit, StepSpec, VersionField) for name in model.model_fields
}


@dataclass(frozen=True)
class Change:
    origin: Origin
    append: bool
    value: Any


class Resolver:
    def __init__(
        self, assignments: Iterable[Assignment], checkout: Checkout, system: str, environ: Mapping[str, str]
    ) -> None:
        self._checkout, self._system, self._environ = checkout, system, environ
        self._assignments: dict[str, list[Assignment]] = defaultdict(list)
        for assignment in assignments:
            self._assignments[assignment.key].append(assignment)
        self._values: dict[str, Any] = {"host.checkout": checkout.root}
        self._resolving: list[str] = []
        self._room = MAX_EXPANSION
        self.history: dict[str, list[Change]] = defaultdict(list)
        self.problems: list[str] = []

    def settings(self) -> Settings:
        sections: dict[str, Any] = {name: {} for name in (*SECTIONS, "export")}
        for key in ("host.checkout", *self._assignments):
            section, _, name = key.partition(".")
            sections[section][name] = self.value(key)
        # Each value was validated where it was assigned.
        built = {name: model.model_construct(**sections[name]) for name, model in SECTIONS.items()}
        # To many programs, an empty variable is not the same as none.
        export = {name: text for name, text in sections["export"].items() if self.history[f"export.{name}"]}
        return Settings.model_construct(**built, export=export)

    def value(self, key: str) -> Any:
        if key in self._values:
            return self._values[key]
        if key in self._resolving or len(self._resolving) > MAX_REFERENCE_DEPTH:
            raise ValueError(self._cycle(key))
        self._resolving.append(key)
        value = setting(key).default
        for assignment in self._assignments.get(key, ()):
            try:
                if not self.holds(assignment.condition):
                    self._check_unused(assignment)
                    continue
                own = self._evaluate(assignment)
            except ValueError as error:
                self.problems += explain(error, assignment.origin, key)
                continue
            value = (*value, *own) if assignment.append else own
            self.history[key].append(Change(assignment.origin, assignment.append, own))
        self._values[self._resolving.pop()] = value
        return value

    def _cycle(self, key: str) -> str:
        if key not in self._resolving:
            return f"references go deeper than the limit of {MAX_REFERENCE_DEPTH}"
        trail = " -> ".join([*self._resolving[self._resolving.index(key) :], key])
        return f"references form a cycle: {trail}" + ("; use [append]" if self._resolving[-1] == key else "")

    def holds(self, condition: Condition | None) -> bool:
        if condition is None:
            return True
        if condition.os and self._system not in condition.os:
            return False
        if condition.python and self.value("python.version") not in condition.python:
            return False
        if not all(map(self.value, condition.switch)):
            return False
        texts = (text for text in map(self._checkout.text, condition.files) if text is not None)
        fits = (
            condition.contains in text and not (condition.lacks and condition.lacks in text) for text in texts
        )
        return not condition.files or any(fits)

    def _evaluate(self, assignment: Assignment) -> Any:
        value = assignment.value
        if not assignment.literal:
            # Split first, so that a reference with a space in its value stays one word.
            splits = isinstance(value, str) and setting(assignment.key).form.spelling == "words"
            value = self.expand(split_words(value) if splits else value)
        return _validate(assignment.key, value)

    def _check_unused(self, assignment: Assignment) -> None:
        """A block for another platform is checked too, as far as that needs no values."""
        references = [m["name"] for m in _TOKEN.finditer(str(assignment.value)) if m["name"] is not None]
        for name in references:
            _check_reference(name)
        if not references:
            _validate(assignment.key, assignment.value)

    def expand(self, value: Any) -> Any:
        if isinstance(value, str):
            return _TOKEN.sub(self._replace, value)
        if isinstance(value, dict):
            return {key: self.expand(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        items: list[Any] = []
        for item in value:
            name = item[2:-1] if isinstance(item, str) and item[:2] + item[-1:] == "${}" else ""
            if name in SETTINGS and SETTINGS[name].form.is_list:
                items += self._spend(self.value(name))
            else:
                items.append(self.expand(item))
        return items

    def _replace(self, match: re.Match[str]) -> str:
        name = match["name"]
        if name is None:
            if match[0] == "${":
                raise ValueError("a reference is not closed; write ${KEY}, or $${ for a plain ${")
            return "${"
        _check_reference(name)
        if name == "commit":
            text = self._checkout.commit or ""
        elif name.startswith("env."):
            text = self._environ.get(name.removeprefix("env."), "")
        else:
            text = SETTINGS[name].form.spell(self.value(name))
        if not text and match["fallback"] is not None:
            text = self.expand(match["fallback"])
        elif not text and not (name in SETTINGS and self.value(name) in (False, ())):
            text = gap(name)
        return str(self._spend(text))

    def _spend(self, value: Any) -> Any:
        self._room -= len(str(value))
        if self._room < 0:
            raise ValueError(f"references expand past the limit of {MAX_EXPANSION // 1024} KiB")
        return value


def _check_reference(name: str) -> None:
    if name not in SETTINGS and name != "commit" and not re.fullmatch(r"env\.\w+", name):
        advice = did_you_mean(name, [*SETTINGS, "commit"]) or (
            " For one of the host's variables, write ${env.NAME}; to leave it to a shell, write $${."
        )
        raise ValueError(f"unknown reference '${{{name}}}'.{advice}")


def _validate(key: str, value: Any) -> Any:
    section, _, name = key.partition(".")
    if section != "export":
        return getattr(SECTIONS[section].model_validate({name: value}), name)
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("a variable's value is text in quotes, with no NUL")
    return value


def explain(error: ValueError, origin: Origin, what: str, depth: int = 1) -> list[str]:
    """A line for each mistake. `depth` is how much of pydantic's location `origin` already covers."""
    if not isinstance(error, ValidationError):
        return [f"{origin}: {what}: {_sentence(str(error))}"]
    lines = []
    for item in error.errors():
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            message = f"unknown key '{item['loc'][-1]}'.{did_you_mean(str(item['loc'][-1]), _RECORD_KEYS)}"
        elif item["type"] == "missing":
            message = f"'{item['loc'][-1]}' is missing"
        elif item["type"] == "tuple_type":
            message = f"{item['input']!r} is not a list"
        elif unset := GAP.search(message):
            message = f"{unset[1]} is not set; give it a fallback, as in ${{{unset[1]}:-VALUE}}"
        lines.append(f"{origin.at(*item['loc'][depth:])}: {what}: {_sentence(message)}")
    return lines


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
