"""What the release actions of one run hand on to each other."""

from dataclasses import dataclass, field
from pathlib import Path

from tfci.errors import UsageError


@dataclass
class ReleaseState:
    """The wheels that a run has collected, and the version that it is uploading."""

    wheels: list[Path] = field(default_factory=list)
    latest_wheels: list[Path] = field(default_factory=list)  # Those of the latest build.
    staged_version: str = ""

    def require_latest_wheels(self) -> list[Path]:
        """Return the wheels of the latest build, or raise if there are none."""
        if not self.latest_wheels:
            raise UsageError(
                "This run has collected no wheel.", "Put the action collect-wheels before this step."
            )
        return self.latest_wheels
