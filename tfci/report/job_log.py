"""A CI job's log: folded sections, what must be seen outside them, and each failure at its source line."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfci.events import Listener
from tfci.report import failures, job_summary, summary
from tfci.report.ci import Annotation, Level
from tfci.report.screen import Screen
from tfci.report.terminal import Messages, Terminal, warning_line
from tfci.report.text import Line, last_lines, plain
from tfci.result import Result, StepResult, Target

_TAIL_LINES = 30

MOST_PER_LEVEL = 10  # GitHub keeps no more of a step's.
_FILE_AND_LINE = re.compile(r'File "([^"\n]+)", line (\d+)|([^\s:"\'(]+\.\w+|[^\s:]*BUILD):(\d+)')


class JobLog(Messages):
    """Shows messages, and folds them into sections. Without a CI host there are no sections."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self._is_folded = False
        # On Buildkite, even what follows a section's end is folded with it.
        self._may_be_hidden = False
        self._folded_warnings: list[str] = []

    def warn(self, text: str, /) -> None:
        if markers := self.screen.host.annotate([Annotation("warning", text)]):
            self.screen.markers(markers)
            return
        super().warn(text)
        if self._may_be_hidden:
            self._folded_warnings.append(text)

    def begin_section(self, title: str) -> None:
        """Fold what follows under a title."""
        self.end_section()
        if self.screen.is_job_log:
            self.screen.end_line()  # First, since a host may escape text differently inside a section.
            self.screen.markers(self.screen.host.begin_section(_one_line(title)))
            self._is_folded = self._may_be_hidden = True

    def end_section(self, *, failed: bool = False) -> None:
        """End the section, if there is one."""
        if self._is_folded:
            self.screen.end_line()
            self.screen.markers(self.screen.host.end_section(failed=failed))
            self._is_folded = False

    def begin_unfolded(self, title: str) -> None:
        """Keep what follows in sight, and start it with the warnings that were folded away."""
        self.end_section()
        self.screen.markers(self.screen.host.begin_unfolded(_one_line(title)))
        self.screen.lines(map(warning_line, self._folded_warnings))
        self._folded_warnings.clear()
        self._may_be_hidden = False

    def annotate(self, found: Iterable[Annotation]) -> None:
        """Make annotations, on a host that has them."""
        self.screen.markers(self.screen.host.annotate(found))

    def set_verdict(self, verdict: str, exit_code: int | None, output: Path) -> None:
        """Hand the outcome to the job's later steps, on a host that can."""
        self.screen.host.set_outputs(
            {"verdict": verdict, "exit-code": str(exit_code), "output-dir": str(output)}
        )


class FoldedRun(Terminal):
    """Shows a run with a section for each step, and hands its result to the host."""

    def __init__(self, screen: Screen, output: Path, root: Path, *, has_triage: bool = False) -> None:
        super().__init__(screen, output)
        self._log = JobLog(screen)
        self._root, self._has_triage = root, has_triage

    def step_started(self, step: StepResult) -> None:
        self._log.begin_section(step.name)
        super().step_started(step)

    def warn(self, text: str, /) -> None:
        self._log.warn(text)

    def step_finished(self, step: StepResult) -> None:
        failed = step.status in ("failed", "stopped")
        self._log.end_section(failed=failed)
        if failed and not self.screen.host.unfolds_failures:
            self.screen.lines(_last_output(step))

    def run_finished(self, result: Result) -> None:
        self._log.begin_unfolded(f"{result.verdict.capitalize()}: {summary.headline(result)}")
        # All on one stream, since a host may put the lines of two in any order.
        self.screen.lines([*summary.details(result, self.folder), *summary.verdict(result)])
        # A triage may yet excuse the failures, and nothing takes an annotation back.
        if not (self._has_triage and result.verdict == "failed"):
            self._log.annotate(annotations_of(result, self._root))
            self.screen.host.add_summary(job_summary.of_run(result))
        self._log.set_verdict(result.verdict, result.exit_code, self.folder)


class Outline(Listener):
    """Fills the section of a probe or a trial with its steps, and the last output of one that fails.

    The whole output of every probe could pass the host's limit for a log, which would cut off the answer.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def step_started(self, step: StepResult) -> None:
        if self._screen.is_job_log:
            self._screen.lines(summary.step_heading(step))

    def step_finished(self, step: StepResult) -> None:
        if self._screen.is_job_log:
            self._screen.lines(_last_output(step))


def _last_output(step: StepResult) -> list[Line]:
    tail: list[Line] = [[("  | ", "dim"), (line, "")] for line in last_lines(step.log_tail, _TAIL_LINES)]
    return [[(f"The last output of '{step.name}':", "bold")], *tail] if tail else []


def _one_line(title: str) -> str:
    return " ".join(plain(title).split())


def annotations_of(result: Result, root: Path) -> Iterator[Annotation]:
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
            numbered = enumerate(build.read_text(encoding="utf-8", errors="replace").split("\n"), 1)
            line = next((number for number, text in numbered if f'name = "{name}"' in text), 1)
            return build.relative_to(top).as_posix(), str(line)
    return "", ""
