"""Learning secrets from the flags that Bazel prints, before that output is shown.

`--announce_rc` prints every rc file that Bazel has read. tfci cannot read them all beforehand: one may be in
the image, or be written by an earlier step.
"""

import re

from tfci.masking import heuristics
from tfci.masking.escapes import without_escapes
from tfci.masking.masker import Masker
from tfci.masking.search import find_all

# What comes before flags, in "'build' options: ", "Reading 'startup' options from FILE: " and "Found
# applicable config definition".
_LIST_MARKERS = (b"' options", b"config definition ")
# A header flag counts in any line.
_HEADER_MARKERS = (b"_header=", b"_header ")
# A flag's name, its value, and the next word if that is no flag or target.
_FLAG = r"""(?<![\w-])--(\w++)[= ]["']?(?!--)([^\s"']++)(?= (?![-/@:])([^\s"']++)|)"""
_LONGEST_NAME = 32  # Of a flag that ends in a marker.
_LONGEST_LINE = 1 << 20
_MOST_SECRETS = 1000  # Each new one makes the masker start afresh.


class Announcements:
    """Holds back the rest of a line that lists flags, until the masker has learnt their secrets."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._learnt: set[str] = set()
        self._sent = b""  # The end of the current line, as far as it has been passed on.
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Take a chunk, and return the output that may be masked now."""
        if self._held and b"\n" not in chunk and len(self._held) < _LONGEST_LINE:
            self._held += chunk
            return b""
        data, sent = b"".join([self._sent, self._held, chunk]), len(self._sent)
        cut, line_end = len(data), 0
        # All output is read once for each marker, so these two share a first look.
        markers = _LIST_MARKERS + _HEADER_MARKERS if b"_header" in data else _LIST_MARKERS
        for start, end in sorted(find_all(data, markers)):
            if start < line_end:
                continue
            line_start = data.rfind(b"\n", line_end, start) + 1
            start = max(line_end, line_start, start - _LONGEST_NAME)
            line_end = data.find(b"\n", end) + 1
            if not line_end and len(data) - start < _LONGEST_LINE:
                cut = max(start, sent)
                break
            line_end = line_end or len(data)
            self._learn(data[start:line_end])
        self._sent = data[max(0, cut - 2 * _LONGEST_NAME) : cut].rpartition(b"\n")[2]
        self._held = bytearray(data[cut:])
        return data[sent:cut]

    def finish(self) -> bytes:
        """Return what was held back."""
        held = bytes(self._held)
        if held:
            self._learn(self._sent + held)
        self._sent, self._held = b"", bytearray()
        return held

    def _learn(self, line: bytes) -> None:
        text = without_escapes(line.decode(errors="surrogateescape")).rstrip()
        if len(self._learnt) > _MOST_SECRETS or "--" not in text:
            return
        found = set(self._masker.finder.in_arguments(_flags(text)))
        if new := {secret for secret in found - self._learnt if not heuristics.is_reference(secret)}:
            self._learnt |= new
            self._masker.add(new)


def _flags(text: str) -> list[str]:
    """Return the flags in a line. Bazel prints no quotes, so a value with spaces has no certain end."""
    flags = []
    for name, value, following in re.findall(_FLAG, text):
        is_scheme = re.fullmatch(r"[\w.-]+=[A-Za-z]+", value) and heuristics.is_secret_name(
            value.partition("=")[0]
        )
        whole = f"{value} {following}" if is_scheme and following else value
        flags.append(f"--{name}={whole.removesuffix(',')}")
    return flags
