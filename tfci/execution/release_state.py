"""What the release actions of one run hand on to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tfci.errors import UsageError
from tfci.plan import Action
from tfci.profiles.specs import VersionField
from tfci.release.versions import Version

if TYPE_CHECKING:
    from tfci.release.changes import Change
    from tfci.release.release import Release


@dataclass(frozen=True)
class Bump:
    """The nightly that a run made of the checkout."""

    version: Version
    date: str
    fields: Sequence[VersionField]


@dataclass
class ReleaseState:
    """The wheels that a run has collected, or the release that it is uploading."""

    bump: Bump | None = None
    wheels: list[Path] = field(default_factory=list)
    latest_wheels: list[Path] = field(default_factory=list)  # Those of the latest build.
    # The files that differed from the commit at the start, by more than a nightly's bump.
    uncommitted: list[str] | None = None
    hidden_edits: set[str] = field(default_factory=set)  # Those that git's status did not show then.
    has_source_changes: bool = False
    matrix: Sequence[tuple[str, ...]] = ()  # The profiles of each cell of its matrix that stages files.
    staged_to: set[str] = field(default_factory=set)
    staged: "Release | None" = None
    changes: "dict[Action, Change]" = field(default_factory=dict)  # By the action that makes each.

    def require_latest_wheels(self) -> list[Path]:
        """Return the wheels of the latest build, or raise if there are none."""
        if not self.latest_wheels:
            raise UsageError(
                "This run has collected no wheel.", "Put the action collect-wheels before this step."
            )
        return self.latest_wheels
