"""The interface of a CI host."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

Level = Literal["error", "warning", "notice"]


class Annotation(NamedTuple):
    """A message for a host to show outside the log, and the source line that it is about."""

    level: Level
    message: str
    title: str = ""
    file: str = ""
    line: str = ""


class CiHost:
    """The base class of a host. It has no feature, so a subclass overrides those that it has.

    A method that returns markers returns whole lines, which the caller must write at once, and unescaped.
    """

    unfolds_failures = False  # Otherwise a section stays folded, however it ends.

    def escape(self, chunk: bytes) -> bytes:
        """Return the next piece of the log, with no marker that works. A few bytes may wait for a newline."""
        return chunk

    def escape_json(self, document: str) -> str:
        """Return JSON of the same value, with no marker that works."""
        return document

    def begin_section(self, title: str) -> str:
        """Return the markers that start a folded section. The title is one plain line."""
        return ""

    def end_section(self, *, failed: bool) -> str:
        """Return the markers that end a section."""
        return ""

    def begin_unfolded(self, title: str) -> str:
        """Return the markers that keep what follows out of the section before."""
        return ""

    def annotate(self, annotations: Iterable[Annotation]) -> str:
        """Return the markers that make annotations."""
        return ""

    def add_summary(self, blocks: Iterable[str]) -> None:
        """Add blocks of HTML to the job's own page."""

    def set_outputs(self, values: Mapping[str, str]) -> None:
        """Hand values to the job's later steps."""


NO_HOST = CiHost()
