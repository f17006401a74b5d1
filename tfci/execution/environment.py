"""The variables of a run's commands: the plan's, and those that are known only as the run goes."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfci import log
from tfci.errors import UsageError
from tfci.plan import Where
from tfci.profiles.specs import VersionField
from tfci.release import versions


class Environment:
    """Adds the current version and the captured output of earlier steps to a plan's variables."""

    def __init__(
        self, planned: Mapping[Where, Mapping[str, str]], root: Path, version_fields: Sequence[VersionField]
    ) -> None:
        self._planned = planned
        self._root = root
        self.version_fields = version_fields
        self._captured: dict[str, str] = {}

    def variables(self, where: Where, *, with_version: bool = True) -> dict[str, str]:
        """Return the variables to add to a command's environment."""
        variables = dict(self._planned[where])
        if with_version and self.version_fields:
            with contextlib.suppress(UsageError):  # Only a step that changes the version depends on it.
                variables |= versions.variables(self._root, self.version_fields)
        return {name: self.fill(value) for name, value in variables.items()}

    @property
    def has_captures(self) -> bool:
        return bool(self._captured)

    def capture(self, name: str, value: str) -> None:
        """Make `{{name}}` stand for a value in later commands."""
        self._captured[name] = value
        # It may be a token, and only the debug log shows commands with their placeholders filled.
        log.masker.add([value])

    def fill(self, text: str) -> str:
        """Replace each `{{NAME}}` that a step has captured."""
        return re.sub(r"\{\{(\w+)\}\}", lambda match: self._captured.get(match[1], match[0]), text)
