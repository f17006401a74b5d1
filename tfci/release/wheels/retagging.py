"""Making copies of one wheel under other tags."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfci.errors import CannotRun, UsageError
from tfci.release.wheels.archive import open_wheel

_PART = r"\w+(?:\.\w+)*"


def retag(wheel: Path, tags: Sequence[str], into: Path) -> list[Path]:
    """Write a wheel for each full tag, with WHEEL and RECORD to match. The original stays."""
    for tag in tags:
        if not re.fullmatch(f"{_PART}-{_PART}-{_PART}", tag, re.ASCII):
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
