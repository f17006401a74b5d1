"""How release work tells its caller what it is doing."""

from typing import Protocol


class Notices(Protocol):
    def info(self, text: str, /) -> None: ...

    def warn(self, text: str, /) -> None: ...
