"""Turning assignments into values. A reference means a setting's final value, whatever the order."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from tfci.errors import did_you_mean
from tfci.profiles import overrides
from tfci.profiles.file_specs import ConditionSpec, Wanted
from tfci.profiles.layers import Assignment, Condition, Origin
from tfci.profiles.settings import FREE_SECTIONS, SECTIONS, SETTINGS, Settings, setting
from tfci.profiles.specs import JobSpec, NamedLimit, StepSpec, VersionField
from tfci.profiles.toml_reader import Table, read_condition
from tfci.profiles.values import (
    UNSET_MARKER,
    VARS_PREFIX,
    VarValue,
    is_off,
    is_var,
    split_words,
    unset_marker,
    validate_var,
)
from tfci.util.units import today
from tfci.workspace.checkout import Checkout

MAX_EXPANSION = 1024 * 1024
MAX_REFERENCE_DEPTH = 32
_TOKEN = re.compile(r"\$\$\{|\$\{(?P<name>[^{}:]*)(?::-(?P<fallback>(?:[^{}]|\{[^{}]*\})*))?\}|\$\{")
_SPLIT = "[@]"  # As in `${env.FLAGS[@]}`, which gives a list each word of the variable.
_RECORD_KEYS = {
    field.alias or name
    for model in (JobSpec, NamedLimit, StepSpec, VersionField)
    for name, field in model.model_fields.items()
}


@dataclass(frozen=True)
class ConditionFacts:
    """What conditions and references read, besides the settings."""

    checkout: Checkout
    system: str
    arch: str
    environ: Mapping[str, str]


@dataclass(frozen=True)
class SettingChange:
    """An assignment that applied, with its validated value. `env --explain` shows these."""

    origin: Origin
    append: bool
    value: Any


class Resolver:
    """Evaluates each setting on demand, and collects the problems that it meets."""

    def __init__(
        self, assignments: Iterable[Assignment], facts: ConditionFacts, rerun_date: str = ""
    ) -> None:
        self._facts = facts
        self._rerun_date = rerun_date
        self._assignments: dict[str, list[Assignment]] = defaultdict(list)
        for assignment in assignments:
            self._assignments[assignment.key].append(assignment)
        self._values: dict[str, Any] = {"host.checkout": facts.checkout.root}
        self._resolving: list[str] = []
        self._budget = MAX_EXPANSION
        self.changes: dict[str, list[SettingChange]] = defaultdict(list)
        self.problems: list[str] = []
        # The `[vars]` that references and conditions name, each with a place that needs it to be declared.
        self.vars_read: dict[str, Origin | None] = {}
        self._nightly_date = ""

    def settings(self) -> Settings:
        """Evaluate every setting. Call it after the jobs, whose references can give a nightly its date."""
        sections: dict[str, Any] = {name: {} for name in (*SECTIONS, *FREE_SECTIONS)}
        for key in ("host.checkout", *self._assignments):
            section, _, name = key.partition(".")
            sections[section][name] = self.value(key)
        if self._nightly_date:
            sections["version"]["date"] = self._nightly_date
        # Each value was validated where it was assigned.
        built = {name: model.model_construct(**sections[name]) for name, model in SECTIONS.items()}
        # To many programs, an empty variable is not the same as none.
        for section in FREE_SECTIONS:
            values = sections[section].items()
            built[section] = {name: value for name, value in values if self.changes[f"{section}.{name}"]}
        return Settings.model_construct(**built)

    def job(self, table: Table) -> JobSpec:
        """Return a job, with its references expanded and only the steps whose conditions hold."""
        spec = JobSpec.model_validate(self.expand(table.data, table.origin))
        return spec.model_copy(update={"steps": self._chosen(spec.steps, table.origin.at("steps"))})

    def _chosen(self, steps: Sequence[StepSpec], origin: Origin) -> tuple[StepSpec, ...]:
        """Return the steps whose conditions hold, without those conditions."""
        chosen = []
        for index, step in enumerate(steps):
            table = Table(step.condition or {}, origin.at(index, "if"), self.problems)
            if step.condition is None or self.holds(read_condition(table)):
                chosen.append(step.model_copy(update={"condition": None}))
        return tuple(chosen)

    def value(self, key: str) -> Any:
        """Return the final value of one setting."""
        if key in self._values:
            return self._values[key]
        if key in self._resolving or len(self._resolving) > MAX_REFERENCE_DEPTH:
            raise ValueError(self._describe_cycle(key))
        self._resolving.append(key)
        value = () if self._is_list(key) else setting(key).default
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
            self.changes[key].append(SettingChange(assignment.origin, assignment.append, own))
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
        self.vars_read |= {VARS_PREFIX + name: condition.origin for name in condition.spec.vars}
        negated = [self.holds(one) for one in condition.negated]  # First, to find misspelt names in them.
        return _condition_holds(condition.spec, self._facts, self.value) and not any(negated)

    def _is_list(self, key: str) -> bool:
        if is_var(key):
            # It is a list of words if any file gives it a list.
            return any(isinstance(one.value, list) for one in self._assignments.get(key, ()))
        return setting(key).form.is_list

    def _evaluate(self, assignment: Assignment) -> Any:
        key, value = assignment.key, assignment.value
        if assignment.is_override:
            value = overrides.value_of(assignment, is_list=self._is_list(key))
        elif not assignment.literal:
            # Split first, so that a reference with a space in its value stays one word.
            splits = isinstance(value, str) and self._is_list(key) and setting(key).form.style != "json"
            value = self.expand(split_words(value) if splits else value, assignment.origin)
        value = self._validate(assignment, value)
        if isinstance(value, tuple) and value and isinstance(value[0], StepSpec):
            return self._chosen(value, assignment.origin)
        return value

    def _validate(self, assignment: Assignment, value: Any) -> Any:
        section, _, name = assignment.key.partition(".")
        if section == "vars":
            is_list = self._is_list(assignment.key)
            if assignment.append and not is_list:
                raise ValueError("it is not a list, so nothing can be appended")
            return validate_var(value, is_list=is_list)
        if section != "export":
            return getattr(SECTIONS[section].model_validate({name: value}), name)
        if not isinstance(value, str) or "\0" in value:
            raise ValueError("a variable's value is text in quotes, with no NUL")
        return value

    def _check_unused(self, assignment: Assignment) -> None:
        """Check an assignment whose condition does not hold, as far as that needs no values."""
        references = [match for match in _TOKEN.finditer(str(assignment.value)) if match["name"] is not None]
        for match in references:
            self._note_reference(match, assignment.origin)
        if not references:
            self._validate(assignment, assignment.value)

    def expand(self, value: Any, origin: Origin) -> Any:
        """Replace the references in a value. An item that is only a reference to a list is spliced in."""
        if isinstance(value, str):
            return _TOKEN.sub(lambda match: self._replace(match, origin), value)
        if isinstance(value, dict):
            return {key: self.expand(item, origin.at(key)) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        items: list[Any] = []
        for index, item in enumerate(value):
            name = item[2:-1] if isinstance(item, str) and item[:2] + item[-1:] == "${}" else ""
            if self._is_list(name):
                items += self._spend(self.value(name))
            elif name.partition(":-")[0].endswith(_SPLIT):
                items += self.expand(item, origin.at(index)).split()
            else:
                items.append(self.expand(item, origin.at(index)))
        return items

    def _replace(self, match: re.Match[str], origin: Origin) -> str:
        name = match["name"]
        if name is None:
            if match[0] == "${":
                raise ValueError("a reference is not closed; write ${KEY}, or $${ for a plain ${")
            return "${"
        self._note_reference(match, origin)
        name = name.removesuffix(_SPLIT)
        text = self._text_of(name)
        if match["fallback"] is not None and (not text or (is_var(name) and UNSET_MARKER.search(text))):
            text = self.expand(match["fallback"], origin)
        elif not text and not self._may_be_empty(name):
            text = unset_marker(name)
        return str(self._spend(text))

    def _text_of(self, name: str) -> str:
        if name == "commit":
            return self._facts.checkout.commit or ""
        if name.startswith("env."):
            return self._facts.environ.get(name.removeprefix("env."), "")
        if name == "version.date" and not self.value(name) and self.value("version.nightly"):
            self._nightly_date = self._rerun_date or today()
            return self._nightly_date
        return setting(name).form.render(self.value(name))

    def _may_be_empty(self, name: str) -> bool:
        """Return whether an empty text is a reference's value, and does not mean that it is unset."""
        if is_var(name):
            return bool(self.changes.get(name)) or self._is_list(name)
        return name in SETTINGS and self.value(name) in (False, ())

    def _note_reference(self, match: re.Match[str], origin: Origin) -> None:
        """Raise if a reference names nothing. Whether one of `[vars]` is declared is checked later."""
        name = match["name"]
        if (
            name not in SETTINGS
            and name != "commit"
            and not re.fullmatch(r"vars\.\w+|env\.\w+(\[@\])?", name)
        ):
            known = [*SETTINGS, "commit", *filter(is_var, self._assignments)]
            advice = did_you_mean(name, known) or (
                " For one of the host's variables, write ${env.NAME}; to leave it to a shell, write $${."
            )
            raise ValueError(f"unknown reference '${{{name}}}'.{advice}")
        if is_var(name):
            self.vars_read[name] = self.vars_read.get(name) or (origin if match["fallback"] is None else None)

    def _spend(self, value: Any) -> Any:
        """Count a value against the limit on expansion."""
        self._budget -= len(str(value))
        if self._budget < 0:
            raise ValueError(f"references expand past the limit of {MAX_EXPANSION // 1024} KiB")
        return value


def _condition_holds(spec: ConditionSpec, facts: ConditionFacts, value_of: Callable[[str], Any]) -> bool:
    """Return whether every key of a condition holds. `value_of` gives a setting's or variable's value."""
    # Read first, so that a misspelt name is found on every platform.
    values = {name: value_of(VARS_PREFIX + name) for name in spec.vars}
    if spec.os and facts.system not in spec.os:
        return False
    if spec.arch and facts.arch not in spec.arch:
        return False
    if spec.python and value_of("python.version") not in spec.python:
        return False
    if not all(map(value_of, spec.switch)):
        return False
    if not all(_is_wanted(values[name], wanted) for name, wanted in spec.vars.items()):
        return False
    if not all(_is_wanted(facts.environ.get(name, ""), wanted) for name, wanted in spec.env.items()):
        return False
    if not spec.file:
        return True
    texts = (text for text in map(facts.checkout.text, spec.file) if text is not None)
    return any(spec.contains in text and not (spec.lacks and spec.lacks in text) for text in texts)


def _is_wanted(value: VarValue, wanted: Wanted) -> bool:
    words = [UNSET_MARKER.sub("", word) for word in ([value] if isinstance(value, str) else value)]
    if isinstance(wanted, bool):
        return wanted != all(map(is_off, words))
    return any(word in wanted for word in words)


def describe_errors(error: ValueError, origin: Origin, what: str, depth: int = 1) -> list[str]:
    """Return a line for each problem. `depth` is how much of pydantic's location `origin` covers."""
    if not isinstance(error, ValidationError):
        return [f"{origin}: {what}: {_sentence(str(error))}"]
    lines = []
    items = error.errors()
    for item in items:
        if item["type"] == "too_short" and len(items) > 1:
            continue  # pydantic counts only the items that are valid.
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            message = f"unknown key '{item['loc'][-1]}'.{did_you_mean(str(item['loc'][-1]), _RECORD_KEYS)}"
        elif item["type"] == "missing":
            message = f"'{item['loc'][-1]}' is missing"
        elif item["type"] == "tuple_type":
            message = f"{item['input']!r} is not a list"
        elif item["type"] == "too_short":
            message = f"'{item['loc'][-1]}' is empty"
        elif item["type"] == "dict_type":
            message = f"{item['input']!r} is not a table"
        elif unset := UNSET_MARKER.search(message):
            message = f"{unset[1]} is not set; give it a fallback, as in ${{{unset[1]}:-VALUE}}"
        lines.append(f"{origin.at(*item['loc'][depth:])}: {what}: {_sentence(message)}")
    return lines


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
