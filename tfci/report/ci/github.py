"""GitHub Actions' groups, annotations, job summary and step outputs."""

import os
from collections.abc import Iterable, Mapping

from tfci.report.ci.escaping import InlineMarkers, LeadingMarkers
from tfci.report.ci.host import Annotation, CiHost
from tfci.report.text import plain

_SUMMARY_ROOM = 900 * 1024  # GitHub drops a summary over 1 MiB whole.
# The runner trims all of Unicode's spaces from a line before it looks for `::`.
_SPACES = rb"[\t\v\f \x1c-\x1f\x80-\xff]*+"


class GitHub(CiHost):
    """Writes workflow commands. Inside a section they are stopped, so a build's `::` can stay as it is."""

    def __init__(self) -> None:
        self._commands = LeadingMarkers(_SPACES + b"::", unfinished=_SPACES + b":?", line_ends=b"\r\n")
        # This older form is also how the runner marks up the stored log, so stopping does not cover it.
        self._tags = InlineMarkers(b"##[")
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
