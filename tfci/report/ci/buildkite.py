"""Buildkite's log groups: https://buildkite.com/docs/pipelines/configure/managing-log-output"""

import re

from tfci.report.ci.escaping import LeadingMarkers
from tfci.report.ci.host import CiHost

# Buildkite looks for a header after it has taken out the colours.
_COLOURS = rb"(?:\x1b\[[\d;]*m)*+"
_SIGN = rb"[-+~^]" + _COLOURS
_HEADER = _COLOURS + rb"(?:%s){3}[^!-~]" % _SIGN
_UNFINISHED_HEADER = _COLOURS + rb"(?:%s){0,3}" % _SIGN

# The log is rendered as on a terminal. Moving the cursor could overwrite a header, or put one together.
# Other escapes add images, links and timestamps, or swallow all that follows.
_SEQUENCE = rb"\x1b\[[0-?]{0,64}+"
_NOT_A_COLOUR = re.compile(rb"\x1b(?!\[[\d;]{0,64}m)(\[[0-?]{0,64}+[@-~])?")
_UNFINISHED_CONTROL = re.compile(rb"(?:%s|\x1b|\r)\Z" % _SEQUENCE)
_LONGEST_CONTROL = 66
_CONTROLS = bytes(code for code in range(32) if code not in b"\t\n\x1b")


class Buildkite(CiHost):
    """Folds a job's log. A group has no end: it lasts until the next header."""

    unfolds_failures = True

    def __init__(self) -> None:
        self._headers = LeadingMarkers(_HEADER, unfinished=_UNFINISHED_HEADER)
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
