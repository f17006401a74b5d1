"""The keys of a profile and of tfci.toml that are not settings, and the JSON Schema of both files."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, StrictBool, ValidationInfo, WithJsonSchema
from pydantic.json_schema import models_json_schema

from tfci.errors import did_you_mean
from tfci.profiles.settings import SECTIONS, SETTINGS
from tfci.profiles.specs import JobSpec, StepSpec
from tfci.profiles.values import FrozenModel, as_text

FORMAT = 1
ProfileKind = Literal["python", "platform", "modifier"]
KINDS: tuple[ProfileKind, ...] = ("python", "platform", "modifier")
System = Literal["linux", "macos", "windows"]
SYSTEMS: tuple[System, ...] = ("linux", "macos", "windows")
ARCHES = ("x86_64", "arm64", "ppc64le", "s390x", "riscv64")
_ARCH_ALIASES = {"amd64": "x86_64", "x64": "x86_64", "x86": "x86_64", "aarch64": "arm64"}
# What a condition asks of a variable: that it is on or off, or that it has one of some values.
Wanted = bool | tuple[str, ...]
_SWITCHES = [key for key, setting in SETTINGS.items() if setting.form.label == "switch"]


def _parse_names(value: Any, key: str | None, choices: Sequence[str] = ()) -> list[str]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"'{key}' must be a name in quotes, or a list of them.")
    for name in names:
        if choices and name not in choices:
            advice = did_you_mean(name, choices) or f" Choose from {', '.join(choices)}."
            raise ValueError(f"'{name}' is no value for '{key}'.{advice}")
    return names


def _names(choices: Sequence[str] = ()) -> BeforeValidator:
    """Accept a list of names, or text with commas or spaces between them."""

    def validate(value: Any, info: ValidationInfo) -> list[str]:
        return _parse_names(value, info.field_name, choices)

    return BeforeValidator(validate)


def _one_of(choices: Sequence[str]) -> BeforeValidator:
    """Accept one of some names, or none."""

    def validate(value: Any, info: ValidationInfo) -> str | None:
        names = _parse_names(value, info.field_name, choices)
        if len(names) > 1:
            raise ValueError(f"'{info.field_name}' takes one value.")
        return names[0] if names else None

    return BeforeValidator(validate)


def arch_named(name: str) -> str:
    """Return tfci's spelling of an architecture."""
    return _ARCH_ALIASES.get(name.lower(), name.lower())


def _arches(value: Any, info: ValidationInfo) -> list[str]:
    names = [arch_named(name) for name in _parse_names(value, info.field_name)]
    return _parse_names(names, info.field_name, ARCHES)


def _one_arch(value: Any, info: ValidationInfo) -> str | None:
    names = _arches(value, info)
    if len(names) > 1:
        raise ValueError(f"'{info.field_name}' takes one value.")
    return names[0] if names else None


def _wanted(value: Any) -> Wanted:
    if isinstance(value, bool):
        return value
    return tuple(map(as_text, value if isinstance(value, list) else [value]))


def _file_names(value: Any, info: ValidationInfo) -> list[str]:
    """Accept a list of paths, or one path, which may hold spaces."""
    return [value] if isinstance(value, str) else _parse_names(value, info.field_name)


_TEXT_OR_LIST = WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}})
Names = Annotated[tuple[str, ...], _names(), _TEXT_OR_LIST]
_ANY_VALUE = WithJsonSchema({"type": ["string", "integer", "boolean", "array"]})
_WantedByName = dict[str, Annotated[Wanted, BeforeValidator(_wanted), _ANY_VALUE]]


class ConditionSpec(FrozenModel):
    """The `if` table of a [[when]] block or a step. It holds when each key that is given holds."""

    os: Annotated[tuple[System, ...], _names(SYSTEMS), _TEXT_OR_LIST] = Field(
        (), description="The platform's operating system is one of these."
    )
    arch: Annotated[tuple[str, ...], BeforeValidator(_arches), _TEXT_OR_LIST] = Field(
        (), description="The platform's architecture is one of these, such as `x86_64` or `arm64`."
    )
    python: Names = Field((), description="The Python version is one of these.")
    switch: Annotated[tuple[str, ...], _names(_SWITCHES), _TEXT_OR_LIST] = Field(
        (), description="All of these settings are on."
    )
    vars: _WantedByName = Field(
        {}, description="Each of these `[vars]` has one of the given values, or is on (true) or off (false)."
    )
    env: _WantedByName = Field(
        {}, description="Each of these host variables has one of the given values, or is on or off."
    )
    file: Annotated[tuple[str, ...], BeforeValidator(_file_names), _TEXT_OR_LIST] = Field(
        (), description="One of these files exists in the checkout."
    )
    contains: str = Field("", description="The file named by `file` contains this text.")
    lacks: str = Field("", description="The file named by `file` does not contain this text.")
    # The reader validates it, as further conditions.
    negated: Any = Field(None, alias="not", description="This condition, or each of a list, does not hold.")


class WhenSpec(FrozenModel):
    """A [[when]] block, whose settings apply only if its condition holds."""

    condition: dict[str, Any] = Field({}, alias="if")
    refuse: str = Field("", description="If the condition holds, stop with this message.")


class _FileSpec(FrozenModel):
    # The reader checks this before any other key, since a later format may have other keys.
    format: Annotated[Any, WithJsonSchema({"const": FORMAT})] = Field(
        FORMAT, description="The version of the file's format."
    )
    when: list[Any] = Field([])


class ProfileSpec(_FileSpec):
    """A profile: a named group of settings."""

    description: str = Field("", description="What the profile is for, as `tfci profiles list` shows it.")
    kind: Annotated[ProfileKind | None, _one_of(KINDS)] = Field(
        None, description="Where the profile sorts in a list. A list has one Python and one platform."
    )
    os: Annotated[System | None, _one_of(SYSTEMS)] = Field(
        None, description="The operating system of a platform profile. The default is the host's."
    )
    arch: Annotated[str | None, BeforeValidator(_one_arch)] = Field(
        None, description="The architecture that a platform profile builds for. The default is the host's."
    )
    extends: Names = Field((), description="The profiles to apply before this one.")
    conflicts: Names = Field((), description="The profiles that may not be in the same list as this one.")
    needs_config: str = Field("", description="A Bazel config that .bazelrc must define.")
    publishes: StrictBool = Field(True, description="If false, a run with this profile publishes nothing.")
    final: StrictBool = Field(False, description="If true, the profile applies after tfci.toml's settings.")
    replaced_by: Annotated[tuple[str, ...] | None, _names(), _TEXT_OR_LIST] = Field(
        None, description="The profiles that take this one's place under `any` and `bisect`."
    )


class ProjectSpec(_FileSpec):
    """A project's tfci.toml."""

    base: Annotated[Literal["tensorflow", "none"] | None, _one_of(("tensorflow", "none"))] = Field(
        None, description="The defaults under every list. It is `tensorflow` where ci/official exists."
    )
    reads_scripts: StrictBool = Field(
        True, description="If false, ci/official's scripts are not read. `init --from-shell` writes that."
    )
    default_profiles: Names = Field((), description="The list to use when neither -p nor $TFCI gives one.")
    # Each entry is validated when it is used.
    profiles: dict[str, Any] = Field({})
    jobs: dict[str, Any] = Field({})


def json_schema() -> dict[str, Any]:
    """Return the files' schema, which nests the models' own as the TOML reader nests their tables."""
    models = [*SECTIONS.values(), JobSpec]
    references, definitions = models_json_schema([(model, "validation") for model in models])
    sections = {name: references[model, "validation"] for name, model in SECTIONS.items()}
    appendable = sections | {"vars": _table_of({"type": ["string", "integer", "boolean", "array"]})}
    settings = appendable | {"append": _table(appendable), "export": _table_of({"type": "string"})}

    condition = _table(_keys(ConditionSpec))
    definitions["$defs"][StepSpec.__name__]["properties"]["if"] |= condition
    when = _table(settings | _keys(WhenSpec) | {"if": condition}) | {"required": ["if"]}
    body = settings | {"when": {"type": "array", "items": when}}
    profile = _keys(ProfileSpec) | body
    project = _keys(ProjectSpec) | body
    project["profiles"] = _table_of(_table(profile))
    project["jobs"] = _table_of(references[JobSpec, "validation"])
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A tfci profile, or tfci.toml",
    }
    return head | _table(profile | project) | definitions


def _keys(model: type[BaseModel]) -> dict[str, Any]:
    return dict(model.model_json_schema()["properties"])


def _table(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _table_of(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": schema}
