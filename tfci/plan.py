"""What a job will do, as plain data. A dry run prints the very plan that a real run follows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Where = Literal["host", "container"]


@dataclass(frozen=True)
class Request:
    """The job that was asked for, apart from its settings."""

    job: str
    arguments: tuple[str, ...] = ()
    mode: str = "test"
    only: tuple[str, ...] = ()
    only_step: int | None = None  # of several test steps, the one to narrow; the others are left out
    script: str = ""
    version: str = ""
    last_flags: tuple[str, ...] = ()  # for Bazel, after all others
    leaves_nothing: bool = False  # stop what its commands left running in the background
    keep_image: bool = False  # pull only an image that is missing


@dataclass(frozen=True)
class BazelCall:
    verb: str
    events: Path | None = None
    disk_cache: Path | None = None


@dataclass(frozen=True)
class Command:
    name: str
    argv: tuple[str, ...]
    where: Where
    env: Mapping[str, str] = field(default_factory=dict)
    bazel: BazelCall | None = None
    root: bool = False
    publishes: bool = False
    optional: bool = False  # it only reports, so its failure is not the job's
    capture: str = ""  # later steps get its output in place of {{capture}}


@dataclass(frozen=True)
class Action:
    """Work that tfci does itself. Its function gets the destinations, then the inputs by name."""

    name: str
    action: str
    where: Where = "host"
    inputs: Mapping[str, Any] = field(default_factory=dict)
    destinations: tuple[str, ...] = ()
    publishes: bool = False


Step = Command | Action


@dataclass(frozen=True)
class Plan:
    request: Request
    steps: tuple[Step, ...]

    @property
    def bazel_calls(self) -> list[BazelCall]:
        return [step.bazel for step in self.steps if isinstance(step, Command) and step.bazel]

    @property
    def disk_cache(self) -> Path | None:
        return next((call.disk_cache for call in self.bazel_calls if call.disk_cache), None)


def describe(step: Step) -> dict[str, Any]:
    """A step as `--dry-run --format json` gives it."""
    head = {"name": step.name, "where": step.where, "publishes": step.publishes}
    if isinstance(step, Command):
        return head | {"argv": list(step.argv), "env": dict(step.env)}
    return head | {
        "action": step.action,
        "inputs": dict(step.inputs),
        "destinations": list(step.destinations),
    }
