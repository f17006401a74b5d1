"""A release and its files, once they are on this machine, and what its upload would change."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from tfci.events import Notifier
from tfci.release.file_names import is_wheel, spellings, wheel_version
from tfci.release.staging import Provenance
from tfci.system import shell
from tfci.util.findings import printable


@dataclass(frozen=True)
class ReleaseFile:
    """A downloaded file. One that was staged without a record has no provenance."""

    name: str
    path: Path
    sha256: str
    provenance: Provenance | None = None
    # What earlier passing runs built in the same way. If one of those is published, it stays.
    earlier_builds: Sequence["ReleaseFile"] = ()


@dataclass(frozen=True)
class Release:
    """The files of one version, from one commit."""

    version: str
    commit: str | None
    files: Sequence[ReleaseFile]
    # By name, other files that the staging folder leads one to expect, each with the reason.
    announced: Mapping[str, str] = field(default_factory=dict)
    missing_cells: Sequence[str] = ()  # The runs of its matrix that have not staged anything.

    @property
    def spellings(self) -> set[str]:
        """The names that a folder of this version may have."""
        return spellings(self.version).union(filter(None, (wheel_version(file.name) for file in self.files)))

    @property
    def wheels(self) -> list[ReleaseFile]:
        return [file for file in self.files if is_wheel(file.name)]


class Verb(StrEnum):
    """What happens to one file."""

    ADD = "add"
    KEEP = "keep"  # The same bytes are there.
    SEND = "send"  # The destination does not say what it has.
    UPDATE = "update"  # Other bytes are there, and are meant to change.
    DROP = "drop"  # It leaves `latest`.
    REPLACE = "replace"  # This and the next change what is published.
    DELETE = "delete"


class UploadChange(Protocol):
    """The change to a storage folder or an index. It is worked out in full before anything is written."""

    @property
    def destination(self) -> str: ...

    @property
    def verbs(self) -> Mapping[str, Verb]:
        """What happens to each file, by name."""

    @property
    def note(self) -> str:
        """What the verbs do not show, if anything."""

    def apply(self, notifier: Notifier) -> None: ...


def describe_change(change: UploadChange) -> Iterator[str]:
    """Yield the destination, and a line for each file."""
    yield printable(change.destination)
    if change.note:
        yield f"  {printable(change.note)}"
    for name, verb in change.verbs.items():
        yield f"  {verb:<8} {printable(name)}"


def conflicts_of(change: UploadChange) -> Iterator[str]:
    """Yield a sentence for each published file that would change."""
    for name, verb in change.verbs.items():
        if verb is Verb.REPLACE:
            yield f"{change.destination} has {printable(name)} with other bytes."
        elif verb is Verb.DELETE:
            yield f"{change.destination} has {printable(name)}, which is not staged and would be deleted."


def is_same_build(name: str, one: Provenance | None, other: Provenance | None) -> bool:
    """Return whether two runs meant to build the same file, so that either's bytes will do."""
    if not (one and other and one.commit) or one.dirty or other.dirty:
        return False
    if (one.commit, one.job) != (other.commit, other.job):
        return False
    if name.endswith("-none-any.whl") and set(one.profiles) != set(other.profiles):
        return True  # Each cell of a matrix builds the pure wheel, with flags of its own.
    return bool(one.inputs) and one.inputs == other.inputs


def set_option(assignment: str, words: Iterable[str]) -> str:
    """Return a --set for a list of names or globs, ready to paste. `assignment` ends with = or +=."""
    value = " ".join(word if re.fullmatch(r"[\w*.+/-]+", word) else shlex.quote(word) for word in words)
    return shell.join(["--set", assignment + value])


def option_to_trust(names: Iterable[str]) -> str:
    return set_option("upload.trust+=", names)
