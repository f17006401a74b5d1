"""Reading TOML profiles and a project's tfci.toml. Problems are collected, not raised."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tfci.errors import UsageError, did_you_mean
from tfci.profiles.file_specs import FORMAT, ConditionSpec, ProfileSpec, ProjectSpec, WhenSpec
from tfci.profiles.layers import Assignment, Condition, Origin, Profile, Refusal
from tfci.profiles.settings import FREE_SECTIONS, KEY_OF_VARIABLE, SECTIONS, SETTINGS
from tfci.profiles.values import VARIABLE_NAME
from tfci.util.files import read_text

Model = TypeVar("Model", bound=BaseModel)
MAX_DEPTH = 16
# The resolver validates these, once their references are expanded.
_SETTINGS_TABLES = (*SECTIONS, *FREE_SECTIONS, "append")
# By the type of pydantic's error.
_EXPECTED = {
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "dict_type": "a table",
    "list_type": "a list of tables; write [[when]]",
}
# What a web page or a word processor leaves in a text, and the cure, by Unicode category.
_PASTED = {
    "Zs": ("a non-breaking or other special space", "Type a plain space there."),
    **dict.fromkeys(("Cf", "Zl", "Zp"), ("an invisible, zero-width character", "Type the line again.")),
    **dict.fromkeys(("Pi", "Pf"), ("a curly quote", "Use straight quotes.")),
    "Pd": ("a typographic dash", "Type a plain hyphen there."),
}


@dataclass(frozen=True)
class Table:
    """A TOML table that records what is wrong with it and goes on, so that all problems show at once."""

    data: dict[str, Any]
    origin: Origin
    problems: list[str]

    def add_problem(self, key: str, message: str) -> None:
        self.problems.append(f"{self.origin.at(key)}: {message}{_pasted_character(key)}")

    def validate(self, model: type[Model], ignored: tuple[str, ...] = ()) -> Model:
        """Validate all keys but the `ignored` ones. A key that is wrong takes its default."""
        given = {key: value for key, value in self.data.items() if key not in ignored}
        try:
            return model.model_validate(given)
        except ValidationError as error:
            known = [*(field.alias or name for name, field in model.model_fields.items()), *ignored]
            for details in error.errors():
                key = str(details["loc"][0])
                self.add_problem(key, _describe(key, details, known))
                given.pop(key, None)
        return model.model_validate(given)

    def table(self, key: str) -> "Table":
        """Return an inner table, which is empty if the key is absent or holds something else."""
        data = self.data.get(key, {})
        if not isinstance(data, dict):
            self.add_problem(key, f"'{key}' must be a table.")
            data = {}
        return Table(data, self.origin.at(key), self.problems)

    def tables(self, key: str) -> dict[str, "Table"]:
        """Return the tables inside an inner table, by name."""
        outer = self.table(key)
        return {name: outer.table(name) for name in outer.data}


@dataclass
class Project:
    """The content of tfci.toml."""

    settings: Profile
    spec: ProjectSpec = field(default_factory=ProjectSpec.model_construct)
    profiles: dict[str, Table] = field(default_factory=dict)
    jobs: dict[str, Table] = field(default_factory=dict)


def _describe(key: str, details: ErrorDetails, known: list[str]) -> str:
    if details["type"] == "extra_forbidden":
        return _unknown_key(key, known)
    if details["type"] in _EXPECTED:
        return f"'{key}' must be {_EXPECTED[details['type']]}."
    return details["msg"].removeprefix("Value error, ")


def _unknown_key(key: str, known: list[str]) -> str:
    if key in KEY_OF_VARIABLE:
        return f"unknown key '{key}'. In TOML that variable is '{KEY_OF_VARIABLE[key]}'."
    return f"unknown key '{key}'.{did_you_mean(key, known) or did_you_mean(key, SETTINGS)}"


def read_table(path: Path, problems: list[str]) -> Table:
    """Parse a TOML file. One that cannot be used gives an empty table."""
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
        problems.append(f"{path}:{_syntax_problem(text, error)}")
    table = Table(data, Origin(str(path), text=text), problems)
    version = data.get("format", FORMAT)
    if type(version) is not int:
        table.add_problem("format", "'format' must be a whole number.")
    elif version != FORMAT:
        table.add_problem("format", f"this tfci reads format {FORMAT}, not {version}. Upgrade tfci.")
        data.clear()
    return table


def _syntax_problem(text: str, error: ValueError) -> str:
    """Return a syntax error's line number and message, with its cause if that is a slip of copy and paste."""
    lines = text.rstrip("\n").split("\n")
    place = re.search(r"at line (\d+), column (\d+)", str(error))
    number, column = (min(int(place[1]), len(lines)), int(place[2])) if place else (len(lines), 0)
    if str(error).startswith('Expected "\'"'):  # The parser sought the closing quote to the file's end.
        number = text.count("\n", 0, text.rindex("'")) + 1
    line = lines[number - 1]
    problem = f"{number}: this is not valid TOML: {error}."
    if line.lstrip().startswith(("```", "~~~")):
        return f"{problem} That line is a Markdown code fence. Delete it."
    # A curly quote that should have closed a text is before the place at which the parser gave up.
    return problem + (_pasted_character(line[column - 1 : column]) or _pasted_character(line))


def _pasted_character(text: str) -> str:
    """Return a sentence to append about the first character that only looks right, or an empty string."""
    for character in text:
        if not character.isascii() and (found := _PASTED.get(unicodedata.category(character))):
            name = f"U+{ord(character):04X} {unicodedata.name(character)}"
            return f" It has {found[0]} ({name}). {found[1]}"
    return ""


def _check_depth(value: Any, levels_left: int) -> None:
    if isinstance(value, dict | list):
        if not levels_left:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels_left - 1)


def read_profile(name: str, table: Table) -> Profile:
    """Turn a file's table, or one of tfci.toml's, into a profile."""
    profile = Profile(name, table.origin, table.validate(ProfileSpec, _SETTINGS_TABLES))
    _read_settings(table, profile.spec.when, profile)
    return profile


def read_project(path: Path, problems: list[str]) -> Project:
    """Read tfci.toml. A checkout need not have one."""
    settings = Profile(path.name, Origin(str(path)))
    if not path.exists():
        return Project(settings)
    table = read_table(path, problems)
    project = Project(
        settings,
        table.validate(ProjectSpec, _SETTINGS_TABLES),
        table.tables("profiles"),
        table.tables("jobs"),
    )
    _read_settings(table, project.spec.when, settings)
    return project


def _read_settings(table: Table, when_blocks: list[Any], profile: Profile) -> None:
    profile.assignments += _assignments(table, None)
    for index, data in enumerate(when_blocks):
        origin = table.origin.at("when", index)
        if not isinstance(data, dict) or not data.get("if"):
            table.problems.append(f"{origin}: each [[when]] needs an 'if' table.")
            continue
        block = Table(data, origin, table.problems)
        when = block.validate(WhenSpec, _SETTINGS_TABLES)
        condition = read_condition(Table(when.condition, origin.at("if"), table.problems))
        profile.assignments += _assignments(block, condition)
        if when.refuse:
            profile.refusals.append(Refusal(when.refuse, condition))


def read_condition(table: Table) -> Condition:
    """Validate the `if` table of a [[when]] block or a step."""
    spec = table.validate(ConditionSpec)
    if (spec.contains or spec.lacks) and "file" not in table.data:
        table.add_problem("file", "'contains' and 'lacks' need a 'file'.")
    negated = []
    if spec.negated is not None:
        for data in spec.negated if isinstance(spec.negated, list) else [spec.negated]:
            if data and isinstance(data, dict):
                negated.append(read_condition(Table(data, table.origin.at("not"), table.problems)))
            else:
                table.add_problem("not", "'not' must be a table of conditions, or a list of such tables.")
    return Condition(spec, table.origin, tuple(negated))


def _assignments(body: Table, condition: Condition | None) -> list[Assignment]:
    appended = body.table("append")
    for name in appended.data:
        if name not in (*SECTIONS, "vars"):
            appended.add_problem(name, _unknown_key(name, list(SECTIONS)))
    found = []
    for table, appends in ((body, False), (appended, True)):
        for section_name in (name for name in table.data if name in SECTIONS or name in FREE_SECTIONS):
            section = table.table(section_name)
            for name, value in section.data.items():
                key = f"{section_name}.{name}"
                if problem := _key_problem(key, appends):
                    section.add_problem(name, problem)
                else:
                    found.append(Assignment(key, value, section.origin.at(name), appends, condition))
    return found


def _key_problem(key: str, appends: bool) -> str | None:
    section, _, name = key.partition(".")
    if section == "export" and name in KEY_OF_VARIABLE:
        return f"{name} is the setting '{KEY_OF_VARIABLE[name]}'; set that."
    if section in FREE_SECTIONS:
        return (
            None
            if VARIABLE_NAME.fullmatch(name)
            else f"'{name}' is not the name of a variable. Use letters, digits and _."
        )
    if key not in SETTINGS:
        return f"unknown key '{key}'.{did_you_mean(key, SETTINGS)}"
    if appends and not SETTINGS[key].form.is_list:
        return f"'{key}' is not a list, so nothing can be appended."
    return None
