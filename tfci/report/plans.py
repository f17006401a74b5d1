"""A plan, for a person to read."""

import shlex
from collections.abc import Iterator

from tfci.plan import Command, Step
from tfci.report.text import Line


def lines(steps: tuple[Step, ...]) -> Iterator[Line]:
    for number, step in enumerate(steps, 1):
        as_root = ", as root" if isinstance(step, Command) and step.root and step.where == "container" else ""
        mark = "  PUBLISHES" if step.publishes else ""
        yield [
            (f"{number:>2}. ", "dim"),
            (step.name, "bold"),
            (f"  ({step.where}{as_root})", "dim"),
            (mark, "bold red"),
        ]
        for text in _body(step):
            yield [(f"    {text}".replace("\n", "\n    "), "")]


def _body(step: Step) -> Iterator[str]:
    if isinstance(step, Command):
        yield " ".join(
            [*(f"{name}={shlex.quote(value)}" for name, value in step.env.items()), shlex.join(step.argv)]
        )
        return
    for name, value in step.inputs.items():
        if value:
            yield f"{name}: {shlex.join(value) if isinstance(value, list | tuple) else value}"
    yield from (f"to: {destination}" for destination in step.destinations)
