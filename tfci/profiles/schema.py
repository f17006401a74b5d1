"""The JSON Schema of a profile and of tfci.toml."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from tfci.profiles.file_specs import ConditionSpec, ProfileSpec, ProjectSpec, WhenSpec
from tfci.profiles.settings import SECTIONS
from tfci.profiles.specs import JobSpec, StepSpec


def json_schema() -> dict[str, Any]:
    """Nest the models' own schemas as the TOML reader nests their tables."""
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
