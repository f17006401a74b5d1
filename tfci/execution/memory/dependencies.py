"""The errors of dependencies that are built apart.

A dependency that is named is built whole, and in the top configuration. The step may need neither. So such
an error is held back, and stands as soon as a later call makes the same output.
"""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfci.bazel.build_events import Build, FailedAction
from tfci.execution.context import RunContext
from tfci.execution.memory.victims import Victims
from tfci.result import Target


class HeldErrors:
    """The actions of one step that have failed for themselves, and that it may not need."""

    def __init__(self, context: RunContext, events: Path | None) -> None:
        self._context, self._events = context, events
        self.labels: set[str] = set()  # With those that could not even be analysed.
        self._held: dict[FailedAction, str] = {}  # Each with what Bazel printed of it.
        self._standing: dict[FailedAction, str] = {}

    @property
    def flags(self) -> list[str]:
        """The flags by which a call tells of the actions that pass, too."""
        return ["--build_event_publish_all_actions"] if self._held else []

    def hold(self, build: Build, found: Victims) -> None:
        """Take all but the victims out of the failures of a call that has named a dependency."""
        for action in build.failed_actions:
            if action not in found.actions:
                copy = action._replace(log=self._copy_of(action.log))
                self._held[copy] = build.messages.get(action.label, "")
                self.labels.add(action.label)
        killed = {action.label for action in found.actions}
        self.labels.update(build.failures.keys() - killed)
        build.failures = {label: one for label, one in build.failures.items() if label in killed}
        build.failed_actions = list(found.actions)

    def follow(self, build: Build) -> None:
        """Let an error stand if a later call has made its output, or if the call's events cannot tell."""
        if not (self._held and self._events):
            return
        made = set(_outputs_made(self._events)) if build.complete else None
        for action in list(self._held):
            if made is None or action.output in made:
                self._standing[action] = self._held.pop(action)

    def release(self, build: Build) -> None:
        """Add the errors that stand to a call's build."""
        for action, printed in self._standing.items():
            label = action.label
            build.failed_actions.append(action)
            build.failures[label] = Target(label, "unbuilt", log=action.log or None)
            build.action_logs.setdefault(label, {})[action.output] = action.log
            build.messages[label] = printed
            # Nothing tells which of the step's targets needed it.
            build.succeeded, build.is_cut_short = False, True
        self._standing = {}

    def _copy_of(self, log: str) -> str:
        """Copy a log, since the next call writes over it."""
        if not os.path.isfile(log):
            return ""
        return str(shutil.copyfile(log, self._context.new_folder("memory") / "stderr"))


def _outputs_made(events: Path) -> Iterator[str]:
    """Yield the first output of each action that has passed."""
    with events.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if '"actionCompleted"' in line and line.endswith("\n"):
                event = json.loads(line)
                if event.get("action", {}).get("success"):
                    yield event["id"]["actionCompleted"].get("primaryOutput", "")
