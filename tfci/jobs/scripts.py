"""The jobs that are one script or one command."""

import os
from dataclasses import replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.jobs.builder import Builder, Steps


def script(builder: Builder, name: str) -> Steps:
    """Run a script with the request's arguments."""
    root = builder.config.checkout.root
    path = root / name
    if not path.is_file():
        raise UsageError(f"There is no script {path}.")
    if builder.where == "container" and not path.is_relative_to(root):
        raise UsageError(f"The container cannot see {path}.", "Move it into the checkout, or add no_docker.")
    step = builder.command(path.name, *_interpreter(builder, path), str(path), *builder.take_arguments())
    # A script sees the publishing switches, and may act on them.
    settings = builder.settings
    switch_is_on = settings.staging.enable or settings.upload.storage or settings.upload.index
    yield replace(step, publishes=builder.may_publish and switch_is_on)


def _interpreter(builder: Builder, path: Path) -> list[str]:
    """Return the words that must precede a script, which are none if it is executable."""
    if os.access(path, os.X_OK):
        return []
    first_line = (builder.config.checkout.text(str(path)) or "").partition("\n")[0]
    return first_line[2:].split() if first_line.startswith("#!") else ["sh"]


def shell_command(builder: Builder, text: str) -> Steps:
    yield builder.command("the command", "sh", "-c", text)


def program(builder: Builder, name: str) -> Steps:
    yield builder.command(name, name, *builder.take_arguments())
