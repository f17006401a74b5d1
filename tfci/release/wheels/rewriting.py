"""Making new wheels from built ones: copies under other tags, and repairs by auditwheel."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed, CommandFailed, UsageError
from tfci.executor import BoundExecutor
from tfci.release.wheels.archive import Malformed, open_wheel
from tfci.release.wheels.binaries import binary_problems, find_binaries
from tfci.release.wheels.metadata import FileName

_TAG_PART = r"\w+(?:\.\w+)*"


def retag(wheel: Path, tags: Sequence[str], into: Path) -> list[Path]:
    """Write a wheel for each full tag, with WHEEL and RECORD to match. The original stays."""
    for tag in tags:
        if not re.fullmatch(f"{_TAG_PART}-{_TAG_PART}-{_TAG_PART}", tag, re.ASCII):
            raise UsageError(
                f"'{tag}' is not a wheel tag.", "Write PYTHON-ABI-PLATFORM: cp311-cp311-win_amd64."
            )
    try:
        with open_wheel(wheel):
            into.mkdir(parents=True, exist_ok=True)
        return [_retag_one(wheel, tag, into) for tag in dict.fromkeys(tags)]
    except OSError as error:
        raise CannotRun(
            f"Cannot write wheels to {into}: {error}.", "Check its rights and free space."
        ) from error


def _retag_one(wheel: Path, tag: str, into: Path) -> Path:
    python, abi, platform = tag.split("-")
    options = [f"--python-tag={python}", f"--abi-tag={abi}", f"--platform-tag={platform}"]
    # `wheel tags` writes beside its input, which may be in Bazel's read-only output.
    with tempfile.TemporaryDirectory(prefix=".retag-", dir=into) as scratch:
        copy = shutil.copyfile(wheel, Path(scratch, wheel.name))
        done = subprocess.run(
            [sys.executable, "-P", "-m", "wheel", "tags", "--remove", *options, str(copy.absolute())],
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise UsageError(
                f"Cannot retag {wheel}: {cause}", "`tfci wheel check` shows what is wrong with it."
            )
        (made,) = Path(scratch).iterdir()
        return made.replace(into / made.name)


def is_pure(wheel: Path) -> bool:
    """Return whether a wheel has neither a binary nor a tag for auditwheel to repair."""
    try:
        with open_wheel(wheel) as archive:
            tags = FileName.of(wheel).tags
            if all(tag.platform == "any" for tag in tags):
                return not binary_problems(archive, tags)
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
