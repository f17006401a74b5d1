"""The JSON Schema of a profile and of tfci.toml."""

from typing import Any

from pydantic.json_schema import models_json_schema

from tfci.profiles.layers import KINDS, SYSTEMS
from tfci.profiles.records import JobSpec
from tfci.profiles.settings import SECTIONS
from tfci.profiles.toml_reader import FORMAT

_TEXT = {"type": "string"}
_NAMES = {"type": ["string", "array"], "items": _TEXT}


def json_schema() -> dict[str, Any]:
    models = [*SECTIONS.values(), JobSpec]
    references, definitions = models_json_schema([(model, "validation") for model in models])
    sections = {name: references[model, "validation"] for name, model in SECTIONS.items()}
    body = sections | {"append": _table(sections), "export": _each(_TEXT)}
    condition = dict.fromkeys(("os", "python", "switch", "file"), _NAMES) | dict.fromkeys(
        ("contains", "lacks"), _TEXT
    )
    when = _table(body | {"if": _table(condition), "refuse": _TEXT}) | {"required": ["if"]}
    profile = body | dict.fromkeys(("extends", "conflicts", "replaced_by"), _NAMES)
    profile |= dict.fromkeys(("description", "needs_config"), _TEXT)
    profile |= {
        "kind": {"enum": KINDS},
        "os": {"enum": SYSTEMS},
    }
    profile |= {"publishes": {"type": "boolean"}, "final": {"type": "boolean"}}
    profile |= {"format": {"const": FORMAT}, "when": {"type": "array", "items": when}}
    project = {
        "base": {"enum": ["tensorflow", "none"]},
        "default_profiles": _NAMES,
        "profiles": _each(_table(profile)),
        "jobs": _each(references[JobSpec, "validation"]),
    }
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A tfci profile, or tfci.toml",
    }
    return head | _table(profile | project) | definitions


def _table(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _each(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": schema}
