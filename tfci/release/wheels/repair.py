"""Repairing wheels with auditwheel, which copies the shared libraries that they need into them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed, CommandFailed, UsageError
from tfci.executor import BoundExecutor
from tfci.release.wheels.archive import Malformed, open_wheel
from tfci.release.wheels.binaries import find_binaries
from tfci.release.wheels.contents import content_problems
from tfci.release.wheels.metadata import FileName


def is_pure(wheel: Path) -> bool:
    """Return whether a wheel has neither a binary nor a tag for auditwheel to repair."""
    try:
        with open_wheel(wheel) as archive:
            tags = FileName.of(wheel).tags
            if all(tag.platform == "any" for tag in tags):
                return not content_problems(archive, tags)
            return not any(tag.platform.startswith("linux_") for tag in tags) and not any(
                find_binaries(archive)
            )
    except (Malformed, UsageError) as error:  # The build made this file, not the user.
        raise CheckFailed(f"Cannot repair {wheel.name}: {error}") from None


def repair(
    commands: BoundExecutor, wheels: Sequence[Path], into: Path, *, platform: str, excludes: Sequence[str]
) -> list[Path]:
    """Write a repaired copy of each wheel, and return the copies.

    The commands must run where the build did, to find its libraries. `into` must be empty, because
    the name of a repaired wheel cannot be predicted.
    """
    commands = replace(commands, env={**commands.env, **commands.executor.tool_variables(commands.env)})
    auditwheel = _find_auditwheel(commands)
    options = ["--plat", platform]
    for library in excludes:
        options += ["--exclude", library]
    for wheel in wheels:
        try:
            commands.check("auditwheel repair", *auditwheel, "repair", *options, "-w", str(into), str(wheel))
        except CommandFailed:
            commands.run(*auditwheel, "show", str(wheel))  # This names the symbols that are in the way.
            raise
    repaired = sorted(into.glob("*.whl"))
    if len(repaired) != len(wheels):
        raise CheckFailed(
            f"auditwheel made {len(repaired)} wheels of {len(wheels)}.", "Its output in the log may say why."
        )
    return repaired


def _find_auditwheel(commands: BoundExecutor) -> tuple[str, ...]:
    """Return the words that start auditwheel. The manylinux images have it only as a program."""
    quietly = replace(commands, sink=lambda _: None)
    for words in ((commands.executor.python, "-m", "auditwheel"), ("auditwheel",)):
        if quietly.run(*words, "--version") == 0:
            return words
    raise CannotRun(
        f"There is no auditwheel {commands.executor.location}, as a program or as a module.",
        "Install auditwheel and patchelf there, or turn wheel.audit off.",
    )
