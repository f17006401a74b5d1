"""What a Python version, as Bazel's rules spell it, is called in wheel tags and as a program."""

import re
from typing import NamedTuple, Self

from tfci.errors import UsageError

_FREE_THREADED = ("t", "-ft", "-freethreaded", "-nogil")


class CPython(NamedTuple):
    """A minor version of CPython."""

    major: int
    minor: int
    is_free_threaded: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d)\.(\d{1,2})(?:\.\d+)?(t|-[a-z]+)?", text)
        if not match:
            raise UsageError(f"'{text}' is not a Python version.", "Write 3.11, or 3.14t if free-threaded.")
        return cls(int(match[1]), int(match[2]), match[3] in _FREE_THREADED)

    @property
    def tag(self) -> str:
        return f"cp{self.major}{self.minor}"

    @property
    def abi(self) -> str:
        return self.tag + self._flags

    @property
    def program(self) -> str:
        return f"python{self.major}.{self.minor}{self._flags}"

    @property
    def _flags(self) -> str:
        return "t" if self.is_free_threaded else ""
