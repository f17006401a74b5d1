"""The debug log of the calls that tfci makes. `--verbose` shows it, and a crash log ends with it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tfci.masking import Masker

logger = logging.getLogger("tfci")
# A log or a crash outlives any one run, so this learns the secrets of every run of the command.
masker = Masker()


@dataclass
class Call:
    """A call that is being timed. The caller sets the exit code, if there is one."""

    exit_code: int | None = None


@contextmanager
def timed(description: str) -> Iterator[Call]:
    """Log a call when it ends, with its duration and outcome."""
    call, started = Call(), time.monotonic()
    outcome = "failed"
    try:
        yield call
        outcome = "ok" if call.exit_code is None else f"exit {call.exit_code}"
    finally:
        logger.debug("%8.3fs  %-8s %s", time.monotonic() - started, outcome, description)
