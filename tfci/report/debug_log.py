"""Where the debug log goes: to standard error under `--verbose`, and to a file after a crash."""

import logging
import os
import shlex
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tfci.masking import Masker
from tfci.report.screen import STDERR, Screen
from tfci.system import machine
from tfci.util import log

_LIBRARIES = ("tfci", "click", "docker", "pydantic", "rich")
_recent_calls: deque[str] = deque(maxlen=200)


class _Handler(logging.Handler):
    def __init__(self, screen: Screen | None) -> None:
        super().__init__()
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        _recent_calls.append(record.getMessage())
        if self._screen:
            self._screen.say(f"tfci: {_one_line(record.getMessage())}", "dim")


def reset() -> None:
    """Forget the calls and the secrets of an earlier command in this process, and stop logging."""
    log.masker = Masker()
    log.logger.handlers = []
    _recent_calls.clear()


def start(*, verbose: bool) -> None:
    """Keep the latest calls for a crash log, and with `verbose`, show each as it ends."""
    log.logger.setLevel(logging.DEBUG)
    log.logger.propagate = False  # A library may give the root logger a handler, which would not mask.
    log.logger.handlers = [_Handler(Screen(STDERR) if verbose else None)]
    if verbose:
        learn_process_secrets()


def learn_process_secrets() -> None:
    """Teach the log's masker the secrets in tfci's own environment and command line."""
    # `--set export.MY_TOKEN=x` holds a secret as `--export.MY_TOKEN=x` would.
    flags = (f"--{word}" if "=" in word and not word.startswith("-") else word for word in sys.argv)
    finder = log.masker.finder
    log.masker.add([*finder.in_variables(os.environ), *finder.in_arguments(flags)])


def crash_report(error: BaseException) -> str:
    """Return the masked text of a crash log: versions, the command, the latest calls and the traceback."""
    import traceback

    calls = "\n".join(map(_one_line, _recent_calls))
    trace = "".join(traceback.format_exception(error))
    log.masker.add(log.masker.finder.in_script(trace))
    sections = [
        "\n".join(_versions()),
        f"Command: {shlex.join(['tfci', *sys.argv[1:]])}",
        f"Latest calls:\n{calls}",
        trace,
    ]
    return log.masker.text("\n\n".join(sections))


def write_crash_log(text: str) -> Path:
    """Write a crash log that only the user can read, and return its path."""
    from datetime import UTC, datetime

    from tfci.workspace.checkout import state_home

    folder = state_home() / "crashes"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    path = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{os.getpid()}.log"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
    return path


def _one_line(message: str) -> str:
    """Mask a message, and escape its line breaks, so that no CI host reads a part of it as a command."""
    from tfci.util.findings import printable

    return printable(log.masker.text(message))


def _versions() -> Iterator[str]:
    from importlib import metadata

    for name in _LIBRARIES:
        try:
            yield f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            yield f"{name} is not installed"
    yield machine.description()
