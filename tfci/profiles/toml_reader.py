"""Reading TOML profiles and a project's tfci.toml. Mistakes are collected, not raised."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfci.errors import UsageError, did_you_mean
from tfci.files import read_text
from tfci.profiles.layers import KINDS, SYSTEMS, Assignment, Condition, Origin, Profile, Refusal
from tfci.profiles.settings import KEY_OF_VARIABLE, SECTIONS, SETTINGS

FORMAT = 1
MAX_DEPTH = 16
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_BODY_KEYS = (*SECTIONS, "export", "append")
_PROFILE_KEYS = (
    "description",
    "kind",
    "os",
    "extends",
    "conflicts",
    "needs_config",
    "publishes",
    "final",
    "replaced_by",
)
_PROJECT_KEYS = ("base", "default_profiles", "profiles", "jobs")
_CONDITION_KEYS = ("os", "python", "switch", "file", "contains", "lacks")


@dataclass
class Project:
    settings: Profile
    base: str | None = None
    default_profiles: tuple[str, ...] = ()
    profiles: dict[str, "Table"] = field(default_factory=dict)
    jobs: dict[str, "Table"] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """A TOML table whose getters note what is wrong and go on with a harmless value."""

    data: dict[str, Any]
    origin: Origin
    problems: list[str]

    def complain(self, key: str, message: str) -> None:
        self.problems.append(f"{self.origin.at(key)}: {message}")

    def allow(self, known: Iterable[str]) -> None:
        known = list(known)
        for key in self.data:
            if key not in known:
                advice = did_you_mean(key, known) or did_you_mean(key, SETTINGS)
                if key in KEY_OF_VARIABLE:
                    advice = f" In TOML that variable is '{KEY_OF_VARIABLE[key]}'."
                self.complain(key, f"unknown key '{key}'.{advice}")

    def get(self, key: str, default: Any, what: str) -> Any:
        value = self.data.get(key, default)
        if type(value) is type(default):
            return value
        self.complain(key, f"'{key}' must be {what}.")
        return default

    def text(self, key: str) -> str:
        return str(self.get(key, "", "text in quotes"))

    def names(self, key: str, choices: Iterable[str] = ()) -> tuple[str, ...]:
        value = self.data.get(key, [])
        names = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            self.complain(key, f"'{key}' must be a name in quotes, or a list of them.")
            return ()
        choices = list(choices)
        for name in (wrong := [name for name in names if choices and name not in choices]):
            advice = did_you_mean(name, choices) or f" Choose from {', '.join(choices)}."
            self.complain(key, f"'{name}' is no value for '{key}'.{advice}")
        return tuple(name for name in names if name not in wrong)

    def choice(self, key: str, choices: Iterable[str]) -> Any:
        chosen = self.names(key, choices)
        if len(chosen) > 1:
            self.complain(key, f"'{key}' takes one value.")
        return chosen[0] if chosen else None

    def table(self, key: str) -> "Table":
        return Table(self.get(key, {}, "a table"), self.origin.at(key), self.problems)

    def tables(self, key: str) -> dict[str, "Table"]:
        outer = self.table(key)
        return {name: outer.table(name) for name in outer.data}


def read_table(path: Path, problems: list[str]) -> Table:
    data: dict[str, Any] = {}
    text = ""
    try:
        text = read_text(path)
        # tomllib takes quadratic time over a key with thousands of dots.
        if re.search(r"""(?m)^[ \t\[]*(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){17}""", text):
            raise RecursionError
        parsed = tomllib.loads(text)
        _check_depth(parsed, MAX_DEPTH)
        data = parsed
    except UsageError as error:
        problems.append(error.message)
    except RecursionError:
        problems.append(f"{path}: this is nested deeper than the limit of {MAX_DEPTH} levels.")
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        problems.append(
            f"{path}:{line[1] if line else len(text.splitlines())}: this is not valid TOML: {error}."
        )
    table = Table(data, Origin(str(path), text=text), problems)
    if table.get("format", FORMAT, "a whole number") != FORMAT:
        table.complain("format", f"this tfci reads format {FORMAT}, not {data['format']}. Upgrade tfci.")
        data.clear()
    return table


def _check_depth(value: Any, room: int) -> None:
    if isinstance(value, dict | list):
        if not room:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, room - 1)


def read_profile(name: str, table: Table) -> Profile:
    table.allow((*_PROFILE_KEYS, *_BODY_KEYS, "when", "format"))
    profile = Profile(
        name,
        table.origin,
        description=table.text("description"),
        kind=table.choice("kind", KINDS),
        os=table.choice("os", SYSTEMS),
        extends=table.names("extends"),
        conflicts=table.names("conflicts"),
        needs_config=table.text("needs_config"),
        forbids_publishing=not table.get("publishes", True, "true or false"),
        final=table.get("final", False, "true or false"),
        replaced_by=table.names("replaced_by") if "replaced_by" in table.data else None,
    )
    _read_settings(table, profile)
    return profile


def read_project(path: Path, problems: list[str]) -> Project:
    project = Project(Profile(path.name, Origin(str(path))))
    if path.exists():
        table = read_table(path, problems)
        table.allow((*_PROJECT_KEYS, *_BODY_KEYS, "when", "format"))
        project.base = table.choice("base", ("tensorflow", "none"))
        project.default_profiles = table.names("default_profiles")
        project.profiles = table.tables("profiles")
        project.jobs = table.tables("jobs")
        _read_settings(table, project.settings)
    return project


def _read_settings(table: Table, profile: Profile) -> None:
    profile.assignments += _assignments(table, None)
    for index, data in enumerate(table.get("when", [], "a list of tables; write [[when]]")):
        if not isinstance(data, dict) or not data.get("if"):
            table.problems.append(f"{table.origin.at('when', index)}: each [[when]] needs an 'if' table.")
            continue
        block = Table(data, table.origin.at("when", index), table.problems)
        block.allow((*_BODY_KEYS, "if", "refuse"))
        condition = _condition(block.table("if"))
        profile.assignments += _assignments(block, condition)
        if reason := block.text("refuse"):
            profile.refusals.append(Refusal(reason, condition))


def _condition(table: Table) -> Condition:
    table.allow(_CONDITION_KEYS)
    if "file" not in table.data and table.data.keys() & {"contains", "lacks"}:
        table.complain("file", "'contains' and 'lacks' need a 'file'.")
    switches = [key for key, setting in SETTINGS.items() if setting.form.label == "switch"]
    return Condition(
        table.origin,
        os=table.names("os", SYSTEMS),
        python=table.names("python"),
        switch=table.names("switch", switches),
        files=(table.text("file"),) if isinstance(table.data.get("file"), str) else table.names("file"),
        contains=table.text("contains"),
        lacks=table.text("lacks"),
    )


def _assignments(body: Table, condition: Condition | None) -> list[Assignment]:
    appended = body.table("append")
    appended.allow(SECTIONS)
    found = []
    for table in (body, appended):
        for section_name in (name for name in table.data if name in SECTIONS or name == "export"):
            section = table.table(section_name)
            for name, value in section.data.items():
                key = f"{section_name}.{name}"
                if problem := _key_problem(key, table is appended):
                    section.complain(name, problem)
                else:
                    found.append(
                        Assignment(key, value, section.origin.at(name), table is appended, condition)
                    )
    return found


def _key_problem(key: str, appends: bool) -> str | None:
    section, _, name = key.partition(".")
    if section == "export":
        if name in KEY_OF_VARIABLE:
            return f"{name} is the setting '{KEY_OF_VARIABLE[name]}'; set that."
        return None if VARIABLE_NAME.fullmatch(name) else f"'{name}' is not the name of a variable."
    if key not in SETTINGS:
        return f"unknown key '{key}'.{did_you_mean(key, SETTINGS)}"
    return (
        f"'{key}' is not a list, so nothing can be appended."
        if appends and not SETTINGS[key].form.is_list
        else None
    )
