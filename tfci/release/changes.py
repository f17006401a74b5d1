"""What an upload would change in one destination. It is worked out in full before anything is written."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Protocol

from tfci.events import Notifier
from tfci.util.findings import printable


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
    """The change to a storage folder or to a package index."""

    @property
    def destination(self) -> str: ...

    @property
    def verbs(self) -> Mapping[str, Verb]:
        """What happens to each file, by name."""

    @property
    def note(self) -> str:
        """What the verbs do not show, if anything."""

    def apply(self, notifier: Notifier) -> None: ...


def lines(change: UploadChange) -> Iterator[str]:
    """Yield the destination, and a line for each file."""
    yield printable(change.destination)
    if change.note:
        yield f"  {printable(change.note)}"
    for name, verb in change.verbs.items():
        yield f"  {verb:<8} {printable(name)}"


def conflicts(change: UploadChange) -> Iterator[str]:
    """Yield a sentence for each published file that would change."""
    for name, verb in change.verbs.items():
        if verb is Verb.REPLACE:
            yield f"{change.destination} has {printable(name)} with other bytes."
        elif verb is Verb.DELETE:
            yield f"{change.destination} has {printable(name)}, which is not staged and would be deleted."
