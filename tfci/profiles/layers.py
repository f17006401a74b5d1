"""What every source of settings comes down to: assignments that know where they were written."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tfci.profiles.locate import line_of

Kind = Literal["python", "platform", "modifier"]
KINDS: tuple[Kind, ...] = ("python", "platform", "modifier")
SYSTEMS = ("linux", "macos", "windows")


@dataclass(frozen=True)
class Origin:
    """A file and line, a variable or a flag. A line of TOML is looked for only when it is shown."""

    source: str
    keys: tuple[str | int, ...] = ()
    text: str = field(default="", repr=False)

    def at(self, *keys: str | int) -> "Origin":
        return Origin(self.source, (*self.keys, *keys), self.text)

    def __str__(self) -> str:
        return f"{self.source}:{line_of(self.text, self.keys)}" if self.text else self.source


@dataclass(frozen=True)
class Condition:
    """Holds when each part that is given holds."""

    origin: Origin
    os: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    switch: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # any one will do
    contains: str = ""
    lacks: str = ""


@dataclass(frozen=True)
class Assignment:
    key: str
    value: Any
    origin: Origin
    append: bool = False
    condition: Condition | None = None
    literal: bool = False  # `${...}` in it is plain text


@dataclass(frozen=True)
class Refusal:
    reason: str
    condition: Condition


@dataclass
class Profile:
    name: str
    origin: Origin
    description: str = ""
    kind: Kind | None = None
    os: str | None = None
    extends: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    needs_config: str = ""
    forbids_publishing: bool = False
    final: bool = False  # applies after the project file
    replaced_by: tuple[str, ...] | None = None
    assignments: list[Assignment] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    script: Path | None = None  # a shell file, whose assignments are known once bash has read it
