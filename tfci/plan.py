"""What a run will do, as plain data. A dry run prints the same plan that a real run follows."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Literal

from tfci.masking import UNMASKED, Masker
from tfci.request import Request, RunOptions

Where = Literal["host", "container"]
# The numbers of the `always` steps and jobs that a step is in, outermost first. It may run after a failure.
Groups = tuple[int, ...]
TESTING_VERBS = ("test", "coverage")
# Metadata for an action's fields. A dry run shows a destination as "to:", and a detail only in its JSON.
DESTINATION = {"destination": True}
DETAIL = {"detail": True}


@dataclass(frozen=True)
class CommandLine:
    """The words of a call of Bazel, and the files that must be written before it."""

    startup: Sequence[str]
    verb: str
    words: Sequence[str]
    files: Mapping[Path, str] = field(default_factory=dict)

    @property
    def argv(self) -> tuple[str, ...]:
        return ("bazel", *self.startup, self.verb, *self.words)


@dataclass(frozen=True)
class BazelCall:
    """What the runner must know of a command that is a call of Bazel."""

    verb: str
    events: Path | None = None  # The build event file, for the verbs that build.
    disk_cache: Path | None = None
    files: Mapping[Path, str] = field(default_factory=dict)  # To write first, such as a pattern file.
    profile: Path | None = None  # Bazel's profile, if it goes to the output folder.
    execution_log: Path | None = None  # The compact one, if tfci asks for it.
    stands_for: str = ""  # The verb of the job's own step, where the call only builds.


@dataclass(frozen=True)
class Command:
    """A step that runs a program. With no `argv` it has nothing to do, as when a change affects no target."""

    name: str
    argv: tuple[str, ...]
    where: Where = field(metadata=UNMASKED)
    env: Mapping[str, str] = field(default_factory=dict)
    bazel: BazelCall | None = None
    root: bool = False
    publishes: bool = False
    optional: bool = False  # It only reports, so its failure is not the job's.
    capture: str = ""  # Later steps get its output in place of {{capture}}.
    stdout: Path | None = None  # A file for its standard output, which is then not shown.
    secret: bool = False  # What it captures is masked, whatever its name.
    tap_suite: str = ""  # If it prints its checks as TAP, the name of the test that they are cases of.
    junit: tuple[str, ...] = ()  # Globs for the JUnit files that it writes.
    always: Groups = ()
    id: str = field(default="", metadata=UNMASKED)

    @property
    def line(self) -> CommandLine:
        """The parts of a call of Bazel."""
        assert self.bazel
        at = self.argv.index(self.bazel.verb)
        return CommandLine(self.argv[1:at], self.bazel.verb, self.argv[at + 1 :])


@dataclass(frozen=True)
class Action:
    """Work that tfci does itself. A subclass's fields are all the settings that the work reads."""

    kind: ClassVar[str]
    publishes: ClassVar[bool] = False
    confirms_publishing: ClassVar[bool] = False  # It asks on behalf of the steps after it.

    def inputs(self, *, details: bool = True) -> dict[str, Any]:
        """Return the fields that are not destinations, by name."""
        hidden = (DESTINATION,) if details else (DESTINATION, DETAIL)
        return {f.name: getattr(self, f.name) for f in fields(self) if f.metadata not in hidden}

    def destinations(self) -> list[str]:
        """Return the files, folders, images or addresses that the action writes to."""
        found: list[str] = []
        for value in (getattr(self, f.name) for f in fields(self) if f.metadata == DESTINATION):
            found += [value] if isinstance(value, str) else value
        return found


@dataclass(frozen=True)
class ActionStep:
    """A step that runs an action."""

    name: str
    action: Action
    where: Where = field(metadata=UNMASKED)
    publishes: bool
    always: Groups = ()
    id: str = field(default="", metadata=UNMASKED)


Step = Command | ActionStep


@dataclass(frozen=True)
class Plan:
    """The steps of one run, and what holds for all of them."""

    request: Request
    options: RunOptions
    steps: tuple[Step, ...]
    may_publish: bool
    variables: Mapping[Where, Mapping[str, str]] = field(repr=False)  # What commands get, by where they run.
    masker: Masker = field(repr=False)
    warnings: tuple[str, ...]
    fingerprint: str  # Two plans with the same one test in the same way.
    # The variables that Bazel passes on, and the flags that name outside folders, each with a marker.
    inherited: Mapping[str, str]
    folders: Mapping[str, Sequence[Path | None]]  # What the markers of those flags are hashes of.


def bazel_calls(steps: Iterable[Step]) -> list[BazelCall]:
    """Return the calls of Bazel among some steps."""
    return [step.bazel for step in steps if isinstance(step, Command) and step.bazel]


def steps_to_confirm_first(steps: Sequence[Step]) -> list[Step]:
    """Return the steps that publish, and that no earlier step asks about."""
    earlier = itertools.takewhile(
        lambda step: not (isinstance(step, ActionStep) and step.action.confirms_publishing), steps
    )
    return [step for step in earlier if step.publishes]


def runs_after(step: Step, failed: Iterable[Step]) -> bool:
    """Return whether a step runs although these have failed. A failure still ends an `always` job itself."""
    return all(step.always and other.always[: len(step.always)] != step.always for other in failed)


def is_optional(step: Step) -> bool:
    """Return whether a step only reports or publishes, and so tests nothing."""
    return step.publishes or (isinstance(step, Command) and step.optional)


def verb_of(step: Step) -> str:
    """Return a Bazel step's verb, or an empty string for another step."""
    return (step.bazel.stands_for or step.bazel.verb) if isinstance(step, Command) and step.bazel else ""


def disk_cache_of(steps: Iterable[Step]) -> Path | None:
    """Return the first disk cache that some steps use."""
    return next((call.disk_cache for call in bazel_calls(steps) if call.disk_cache), None)
