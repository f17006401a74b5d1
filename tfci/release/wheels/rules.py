"""The checks and limits that a wheel must pass."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from pathlib import Path

from tfci.errors import UsageError, did_you_mean
from tfci.util.units import format_size, parse_size

CHECKS = ("size", "integrity", "metadata", "platform")


@dataclass(frozen=True)
class Growth:
    """How much larger than its baseline a wheel may be: a percentage, or bytes."""

    amount: Decimal
    percent: bool

    @classmethod
    def parse(cls, text: str) -> "Growth":
        if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%", text.strip()):
            return cls(Decimal(match[1]), percent=True)
        try:
            return cls(Decimal(parse_size(text)), percent=False)
        except ValueError:
            raise ValueError(f"'{text}' is neither a percentage nor a size; write 2% or 5M") from None

    def allowed(self, baseline: int) -> int:
        """Return the bytes by which a wheel of the baseline's size may grow."""
        return int(self.amount * baseline / 100 if self.percent else self.amount)

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else format_size(int(self.amount))


@dataclass(frozen=True)
class Rules:
    """Which checks run on a wheel, and their limits."""

    checks: Sequence[str] = CHECKS
    size_limit: int | None = None
    # Globs on the file name, for when there is no size_limit. The first match wins.
    limits_by_name: Sequence[tuple[str, int]] = ()
    # Where the limit was set, for the message of a wheel that is over it.
    limit_origin: str = ""
    # A policy that a Linux wheel must meet besides its own tags.
    platform: str | None = None
    # Libraries for auditwheel to ignore.
    excludes: Sequence[str] = ()
    # PyPI's rules, the Python tag and the growth are judged whenever these are set, whatever `checks` holds.
    for_pypi: bool = False
    python: str | None = None
    baseline: Path | None = None
    max_growth: Growth | None = None
    # Makes it an error, not a skip, when this machine cannot run a check that applies.
    must_run: bool = False

    def __post_init__(self) -> None:
        for name in self.checks:
            if name not in CHECKS:
                raise UsageError(
                    f"There is no wheel check '{name}'.{did_you_mean(name, CHECKS)}",
                    f"The checks are {', '.join(CHECKS)}.",
                )
        if self.max_growth and not self.baseline:
            raise UsageError("A limit on growth needs a wheel to compare with.", "Add --baseline OLD.whl.")

    def limit_for(self, name: str) -> int | None:
        """Return the size limit for a wheel's file name, if one applies."""
        if self.size_limit is not None:
            return self.size_limit
        return next((limit for glob, limit in self.limits_by_name if fnmatchcase(name, glob)), None)
