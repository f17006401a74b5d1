"""The CI hosts that fold a job's log, and keeping a build's output from giving them commands."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal, NamedTuple

from tfci.report.text import plain

Level = Literal["error", "warning", "notice"]
_MOST_HELD = 1024

_SUMMARY_ROOM = 900 * 1024  # GitHub drops a summary over 1 MiB whole.
# GitHub's runner trims all of Unicode's spaces from a line before it looks for `::`.
_SPACES = rb"[\t\v\f \x1c-\x1f\x80-\xff]*+"

# Buildkite looks for a header after it has taken out the colours.
_COLOURS = rb"(?:\x1b\[[\d;]*m)*+"
_SIGN = rb"[-+~^]" + _COLOURS
_HEADER = _COLOURS + rb"(?:%s){3}[^!-~]" % _SIGN
_UNFINISHED_HEADER = _COLOURS + rb"(?:%s){0,3}" % _SIGN

# It renders the log as a terminal would. Moving the cursor could overwrite a header, or put one together.
# Other escapes add images, links and timestamps, or swallow all that follows.
_SEQUENCE = rb"\x1b\[[0-?]{0,64}+"
_NOT_A_COLOUR = re.compile(rb"\x1b(?!\[[\d;]{0,64}m)(\[[0-?]{0,64}+[@-~])?")
_UNFINISHED_CONTROL = re.compile(rb"(?:%s|\x1b|\r)\Z" % _SEQUENCE)
_LONGEST_CONTROL = 66
_CONTROLS = bytes(code for code in range(32) if code not in b"\t\n\x1b")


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


@cache
def host_of(_fd: int) -> CiHost:
    """Return the host that reads a file descriptor. Each stream has its own, for its unfinished line."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        return GitHub()
    if os.environ.get("GITLAB_CI") == "true":
        return GitLab()
    if os.environ.get("BUILDKITE") == "true":
        return Buildkite()
    return NO_HOST


class GitHub(CiHost):
    """Writes workflow commands. Inside a section they are stopped, so a build's `::` can stay as it is."""

    def __init__(self) -> None:
        self._commands = _LeadingMarkers(_SPACES + b"::", unfinished=_SPACES + b":?", line_ends=b"\r\n")
        # This older form is also how the runner marks up the stored log, so stopping does not cover it.
        self._tags = _InlineMarkers(b"##[")
        self._token = ""

    def escape(self, chunk: bytes) -> bytes:
        return self._tags.feed(chunk if self._token else self._commands.feed(chunk))

    def escape_json(self, document: str) -> str:
        return document.replace("##[", r"##\u005b")

    def begin_section(self, title: str) -> str:
        return self._command("group", title) + self._stop()

    def end_section(self, *, failed: bool) -> str:
        return self._resume() + self._command("endgroup")

    def annotate(self, annotations: Iterable[Annotation]) -> str:
        commands = "".join(
            self._command(one.level, one.message, title=one.title, file=one.file, line=one.line)
            for one in annotations
        )
        return self._resume() + commands + self._stop() if self._token else commands

    def add_summary(self, blocks: Iterable[str]) -> None:
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with open(path, "ab") as file:
                for block in (f"{plain(block)}\n\n".encode() for block in blocks):
                    if file.tell() + len(block) > _SUMMARY_ROOM:
                        file.write(b"The rest is in the output folder.\n\n")
                        break
                    file.write(block)

    def set_outputs(self, values: Mapping[str, str]) -> None:
        if path := os.environ.get("GITHUB_OUTPUT"):
            with open(path, "a", encoding="utf-8", errors="replace") as file:
                for name, value in values.items():
                    end = os.urandom(16).hex()
                    file.write(f"{name}<<{end}\n{value}\n{end}\n" if "\n" in value else f"{name}={value}\n")

    def _command(self, name: str, message: str = "", **properties: str) -> str:
        pairs = ",".join(
            f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
            for key, value in properties.items()
            if value
        )
        line = f"::{name}{' ' if pairs else ''}{pairs}::{_escaped(message)}\n"
        return self._tags.escape(line.encode()).decode()

    def _stop(self) -> str:
        self._token = os.urandom(16).hex()
        return f"::stop-commands::{self._token}\n"

    def _resume(self) -> str:
        token, self._token = self._token, ""
        return f"::{token}::\n"


def _escaped(text: str) -> str:
    return plain(text).replace("%", "%25").replace("\n", "%0A")


class GitLab(CiHost):
    """Folds a job's log. GitLab has no way to pause its markers, and finds them anywhere in a line.

    See https://docs.gitlab.com/ci/jobs/job_logs/
    """

    def __init__(self) -> None:
        self._markers = _InlineMarkers(b"section_start:", b"section_end:")
        self._section = ""

    def escape(self, chunk: bytes) -> bytes:
        return self._markers.feed(chunk)

    def escape_json(self, document: str) -> str:
        return re.sub("(?<=section)_(?=start:|end:)", r"\\u005f", document)

    def begin_section(self, title: str) -> str:
        # Sections of one name fold together, and a job may call tfci several times.
        self._section = f"tfci_{os.urandom(8).hex()}"
        header = self._markers.escape(title.encode()).decode()
        return f"{_marker('start', f'{self._section}[collapsed=true]')}{header}\n"

    def end_section(self, *, failed: bool) -> str:
        return f"{_marker('end', self._section)}\n"


def _marker(action: str, section: str) -> str:
    return f"\x1b[0Ksection_{action}:{int(time.time())}:{section}\r\x1b[0K"


class Buildkite(CiHost):
    """Folds a job's log. A group has no end: it lasts until the next header.

    See https://buildkite.com/docs/pipelines/configure/managing-log-output
    """

    unfolds_failures = True

    def __init__(self) -> None:
        self._headers = _LeadingMarkers(_HEADER, unfinished=_UNFINISHED_HEADER)
        self._held = b""

    def escape(self, chunk: bytes) -> bytes:
        text = self._held + chunk
        unfinished = _UNFINISHED_CONTROL.search(text, max(len(text) - _LONGEST_CONTROL, 0))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return self._headers.feed(_text_and_colours(text[:cut]))

    def begin_section(self, title: str) -> str:
        return f"--- {title}\n"

    def end_section(self, *, failed: bool) -> str:
        return "^^^ +++\n" if failed else ""

    def begin_unfolded(self, title: str) -> str:
        return f"+++ {title}\n"


def _text_and_colours(text: bytes) -> bytes:
    """Remove all that controls a terminal, but for colours. A carriage return starts a new line."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\x1b" in text:
        text = _NOT_A_COLOUR.sub(b"", text)
    return text.translate(None, _CONTROLS)


class _InlineMarkers:
    """Breaks markers that count anywhere in a line, before their last byte. So nothing is held back."""

    def __init__(self, *markers: bytes) -> None:
        self._markers = markers
        self._longest = max(map(len, markers))
        self._written = b""

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return it escaped."""
        text = self.escape(self._written + chunk)
        start, self._written = len(self._written), text[-self._longest :]
        return text[start:]

    def escape(self, text: bytes) -> bytes:
        """Escape a text that is whole."""
        for marker in self._markers:
            text = text.replace(marker, marker[:-1] + b"\\" + marker[-1:])
        return text


class _LeadingMarkers:
    """Breaks markers that count at the start of a line, in front of the line."""

    def __init__(self, marker: bytes, *, unfinished: bytes, line_ends: bytes = b"\n") -> None:
        """`marker` is a pattern, and `unfinished` one for each start of a line that may yet become it."""
        self._before_marker = re.compile(b"([%s])(?=%s)" % (line_ends, marker))
        self._unfinished = re.compile(unfinished)
        self._line_ends = line_ends
        # An unfinished start, after the line end that has been written already. Empty further into a line.
        self._held = b"\n"

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return what is known to be harmless."""
        text, written = self._held + chunk, len(self._held[:1])
        self._held = rest = b""
        start = max(map(text.rfind, self._line_ends)) + 1
        if start and self._unfinished.fullmatch(text, start):
            text, line = text[:start], text[start:]
            if len(line) <= _MOST_HELD:
                self._held = b"\n" + line
            else:
                rest = b"\\" + line
        return self._before_marker.sub(rb"\1\\", text)[written:] + rest
