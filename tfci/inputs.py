"""What a run's result depended on, apart from the code."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Inputs:
    """A pass says something of a failure only if both runs had the same of these.

    A run may end before it learns its image or Bazel's version, and those are then empty. The variables are
    None where they were not recorded.
    """

    fingerprint: str  # Of the settings, the steps and Bazel's flags.
    variables: Mapping[str, str] | None  # As `jobs/inherited.py` gives them.
    mentioned_variables: Mapping[str, str] | None
    image: str = ""
    bazel_version: str = ""

    def changes_since(self, earlier: "Inputs") -> list[str]:
        """Return a sentence for each way in which these are known to differ from an earlier run's."""
        changes = _variable_changes(earlier.variables, self.variables)
        changes += _variable_changes(earlier.mentioned_variables, self.mentioned_variables)
        if self.fingerprint != earlier.fingerprint:
            changes.append("Bazel's rc files have changed since that run, and give it other flags.")
        if self.image and earlier.image and self.image != earlier.image:
            changes.append("The image has changed since that run.")
        if self.bazel_version and earlier.bazel_version and self.bazel_version != earlier.bazel_version:
            changes.append(f"Bazel was {earlier.bazel_version} in that run, and is now {self.bazel_version}.")
        return list(dict.fromkeys(changes))


def _variable_changes(before: Mapping[str, str] | None, now: Mapping[str, str] | None) -> list[str]:
    if before is None or now is None:
        return []
    changes = []
    for name in sorted(before.keys() | now.keys()):
        if name not in now:
            changes.append(f"The variable {name} was set in that run, and is not now.")
        elif name not in before:
            changes.append(f"The variable {name} is set now, and was not in that run.")
        elif before[name] != now[name]:
            changes.append(f"The variable {name} had another value in that run.")
    return changes
