"""Showing a plan, as text for a person and as JSON."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from tfci.plan import Action, Command, Step
from tfci.report.text import Line


def lines(steps: Sequence[Step]) -> Iterator[Line]:
    """Yield each step's heading and body. Empty inputs and details are left out."""
    for number, step in enumerate(steps, 1):
        as_root = ", as root" if isinstance(step, Command) and step.root and step.where == "container" else ""
        always = ", always" if step.always else ""
        yield [
            (f"{number:>2}. ", "dim"),
            (step.name, "bold"),
            (f"  ({step.where}{as_root}{always})", "dim"),
            ("  PUBLISHES" if step.publishes else "", "bold red"),
        ]
        for text in _body(step):
            yield [(f"    {text}".replace("\n", "\n    "), "")]


def document(steps: Sequence[Step]) -> dict[str, Any]:
    """Return the JSON of `--dry-run`."""
    return {"schema": 1, "steps": [_step_document(step) for step in steps]}


def _body(step: Step) -> Iterator[str]:
    if isinstance(step, Command):
        assignments = (f"{name}={shlex.quote(value)}" for name, value in step.env.items())
        yield " ".join([*assignments, shlex.join(step.argv)])
        if step.junit:
            yield f"junit: {shlex.join(step.junit)}"
        return
    for name, value in step.action.inputs(details=False).items():
        if value:
            yield f"{name}: {shlex.join(value) if isinstance(value, tuple) else value}"
    yield from (f"to: {destination}" for destination in step.action.destinations())


def _step_document(step: Step) -> dict[str, Any]:
    head = {"name": step.name, "where": step.where, "publishes": step.publishes, "always": bool(step.always)}
    if isinstance(step, Command):
        return head | {"argv": list(step.argv), "env": dict(step.env)}
    return head | _action_document(step.action)


def _action_document(action: Action) -> dict[str, Any]:
    return {
        "action": action.kind,
        "inputs": {name: _json_value(value) for name, value in action.inputs().items()},
        "destinations": action.destinations(),
    }


def _json_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_json_value(item) for item in value]
    if isinstance(value, Action):
        return _action_document(value)
    return dict(value) if isinstance(value, BaseModel) else value
