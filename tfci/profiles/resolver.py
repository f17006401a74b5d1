"""Turning assignments into values. A reference means a setting's final value, whatever the order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from tfci.errors import did_you_mean
from tfci.profiles.layers import Assignment, Condition, Origin
from tfci.profiles.settings import SECTIONS, SETTINGS, Settings, setting
from tfci.profiles.specs import JobSpec, NamedLimit, StepSpec, VersionField
from tfci.profiles.values import UNSET_MARKER, split_words, unset_marker
from tfci.workspace.checkout import Checkout

MAX_EXPANSION = 1024 * 1024
MAX_REFERENCE_DEPTH = 32
_TOKEN = re.compile(r"\$\$\{|\$\{(?P<name>[^{}:]*)(?::-(?P<fallback>(?:[^{}]|\{[^{}]*\})*))?\}|\$\{")
_RECORD_KEYS = {
    name for model in (JobSpec, NamedLimit, StepSpec, VersionField) for name in model.model_fields
}


@dataclass(frozen=True)
class Change:
    """An assignment that applied, with its validated value. `env --explain` shows these."""

    origin: Origin
    append: bool
    value: Any


class Resolver:
    """Evaluates each setting on demand, and collects the problems that it meets."""

    def __init__(
        self, assignments: Iterable[Assignment], checkout: Checkout, system: str, environ: Mapping[str, str]
    ) -> None:
        self._checkout, self._system, self._environ = checkout, system, environ
        self._assignments: dict[str, list[Assignment]] = defaultdict(list)
        for assignment in assignments:
            self._assignments[assignment.key].append(assignment)
        self._values: dict[str, Any] = {"host.checkout": checkout.root}
        self._resolving: list[str] = []
        self._budget = MAX_EXPANSION
        self.changes: dict[str, list[Change]] = defaultdict(list)
        self.problems: list[str] = []

    def settings(self) -> Settings:
        """Evaluate every setting."""
        sections: dict[str, Any] = {name: {} for name in (*SECTIONS, "export")}
        for key in ("host.checkout", *self._assignments):
            section, _, name = key.partition(".")
            sections[section][name] = self.value(key)
        # Each value was validated where it was assigned.
        built = {name: model.model_construct(**sections[name]) for name, model in SECTIONS.items()}
        # To many programs, an empty variable is not the same as none.
        export = {name: text for name, text in sections["export"].items() if self.changes[f"export.{name}"]}
        return Settings.model_construct(**built, export=export)

    def value(self, key: str) -> Any:
        """Return the final value of one setting."""
        if key in self._values:
            return self._values[key]
        if key in self._resolving or len(self._resolving) > MAX_REFERENCE_DEPTH:
            raise ValueError(self._describe_cycle(key))
        self._resolving.append(key)
        value = setting(key).default
        for assignment in self._assignments.get(key, ()):
            try:
                if not self.holds(assignment.condition):
                    self._check_unused(assignment)
                    continue
                own = self._evaluate(assignment)
            except ValueError as error:
                self.problems += describe_errors(error, assignment.origin, key)
                continue
            value = (*value, *own) if assignment.append else own
            self.changes[key].append(Change(assignment.origin, assignment.append, own))
        self._values[self._resolving.pop()] = value
        return value

    def _describe_cycle(self, key: str) -> str:
        if key not in self._resolving:
            return f"references go deeper than the limit of {MAX_REFERENCE_DEPTH}"
        trail = " -> ".join([*self._resolving[self._resolving.index(key) :], key])
        advice = "; use [append]" if self._resolving[-1] == key else ""
        return f"references form a cycle: {trail}{advice}"

    def holds(self, condition: Condition | None) -> bool:
        """Return whether a condition holds. No condition always does."""
        if condition is None:
            return True
        spec = condition.spec
        if spec.os and self._system not in spec.os:
            return False
        if spec.python and self.value("python.version") not in spec.python:
            return False
        if not all(map(self.value, spec.switch)):
            return False
        if not spec.file:
            return True
        texts = (text for text in map(self._checkout.text, spec.file) if text is not None)
        return any(spec.contains in text and not (spec.lacks and spec.lacks in text) for text in texts)

    def _evaluate(self, assignment: Assignment) -> Any:
        value = assignment.value
        if not assignment.literal:
            # Split first, so that a reference with a space in its value stays one word.
            splits = isinstance(value, str) and setting(assignment.key).form.style == "words"
            value = self.expand(split_words(value) if splits else value)
        return _validate(assignment.key, value)

    def _check_unused(self, assignment: Assignment) -> None:
        """Check an assignment whose condition does not hold, as far as that needs no values."""
        references = [m["name"] for m in _TOKEN.finditer(str(assignment.value)) if m["name"] is not None]
        for name in references:
            _check_reference(name)
        if not references:
            _validate(assignment.key, assignment.value)

    def expand(self, value: Any) -> Any:
        """Replace the references in a value. An item that is only a reference to a list is spliced in."""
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
            text = SETTINGS[name].form.render(self.value(name))
        if not text and match["fallback"] is not None:
            text = self.expand(match["fallback"])
        elif not text and not (name in SETTINGS and self.value(name) in (False, ())):
            text = unset_marker(name)
        return str(self._spend(text))

    def _spend(self, value: Any) -> Any:
        """Count a value against the limit on expansion."""
        self._budget -= len(str(value))
        if self._budget < 0:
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


def describe_errors(error: ValueError, origin: Origin, what: str, depth: int = 1) -> list[str]:
    """Return a line for each problem. `depth` is how much of pydantic's location `origin` covers."""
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
        elif unset := UNSET_MARKER.search(message):
            message = f"{unset[1]} is not set; give it a fallback, as in ${{{unset[1]}:-VALUE}}"
        lines.append(f"{origin.at(*item['loc'][depth:])}: {what}: {_sentence(message)}")
    return lines


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
