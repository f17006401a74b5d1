"""A profile as composition sees it: assignments that know where they were written."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfci.profiles.file_specs import ConditionSpec, ProfileSpec
from tfci.profiles.locate import line_of


@dataclass(frozen=True)
class Origin:
    """A file and line, a variable or a flag. A line of TOML is looked for only when it is shown."""

    source: str
    keys: tuple[str | int, ...] = ()
    text: str = field(default="", repr=False)

    def at(self, *keys: str | int) -> "Origin":
        """Return the origin of a key inside this table."""
        return Origin(self.source, (*self.keys, *keys), self.text)

    def __str__(self) -> str:
        return f"{self.source}:{line_of(self.text, self.keys)}" if self.text else self.source


@dataclass(frozen=True)
class Condition:
    """The `if` of a [[when]] block, and where it was written."""

    spec: ConditionSpec
    origin: Origin


@dataclass(frozen=True)
class Assignment:
    """One value for one setting, before its references are expanded."""

    key: str
    value: Any
    origin: Origin
    append: bool = False
    condition: Condition | None = None
    literal: bool = False  # `${...}` in it is plain text.
    is_override: bool = False  # It is text from --set or a variable, which may be spelt as in TOML.


@dataclass(frozen=True)
class Refusal:
    """A reason to stop, if its condition holds."""

    reason: str
    condition: Condition


@dataclass
class Profile:
    """One layer of settings: a TOML or shell profile, tfci.toml's own settings, or the overrides."""

    name: str
    origin: Origin
    spec: ProfileSpec = field(default_factory=ProfileSpec.model_construct)
    assignments: list[Assignment] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    script: Path | None = None  # A shell file, whose assignments are known once bash has read it.
