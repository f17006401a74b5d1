"""The annotations of a run: each failure with its error, at its source line."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tfci.report import failures
from tfci.report.ci.host import Annotation, Level
from tfci.result import Result, Target

MOST_PER_LEVEL = 10  # GitHub keeps no more of a step's.
_FILE_AND_LINE = re.compile(r'File "([^"\n]+)", line (\d+)|([^\s:"\'(]+\.\w+|[^\s:]*BUILD):(\d+)')


def of_run(result: Result, root: Path) -> Iterator[Annotation]:
    """Yield an error for each of the first failures, and a warning for each of the first flaky tests."""
    levels: dict[Level, list[Target]] = {"error": result.failures, "warning": result.flaky_tests}
    for level, targets in levels.items():
        for group in failures.grouped(targets)[:MOST_PER_LEVEL]:
            target = group.first
            message = "\n".join(failures.description_lines(group, tail_lines=15)) or target.status
            yield Annotation(level, message, f"{target.label}: {target.status}", *location_of(target, root))
    if result.verdict != "passed" and not result.failures:
        yield Annotation("error", result.message, f"tfci {result.job}")


def location_of(target: Target, root: Path) -> tuple[str, str]:
    """Return the source line that the log names, or else the target's line in its BUILD file."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    in_log = _FILE_AND_LINE.finditer("\n".join(failures.error_lines(target, 200)))
    # A traceback's last frame is the cause.
    places = [(match[1] or match[3], match[2] or match[4]) for match in in_log][::-1]
    if target.file:
        places.insert(0, (target.file, str(target.line or 1)))
    for file, number in places:
        parts = Path(file).parts
        for tail in (parts[start:] for start in range(len(parts))):
            if ".." not in tail and tail[0] != "/" and os.path.isfile(root.joinpath(*tail)):
                return root.joinpath(*tail).relative_to(top).as_posix(), number
    package, _, name = target.label.lstrip("/").partition(":")
    for build in (root / package / "BUILD.bazel", root / package / "BUILD"):
        if os.path.isfile(build):
            numbered = enumerate(build.read_text(errors="replace").split("\n"), 1)
            line = next((number for number, text in numbered if f'name = "{name}"' in text), 1)
            return build.relative_to(top).as_posix(), str(line)
    return "", ""
