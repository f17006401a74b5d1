"""What a run's result says about its commit."""

import re
from pathlib import Path
from typing import Literal

from tfci.bazel import exit_codes
from tfci.bisect.journal import Hunt
from tfci.errors import CannotRun
from tfci.events import Listener
from tfci.masking import without_escapes
from tfci.result import Result

Judgement = tuple[Literal["good", "bad", "skip", "other"], str]
_SKIP = 125
_CANNOT_START = (126, 127)
_LONGEST_LINE = 1 << 20


class NoAnswer(Exception):
    """Going on could only give a wrong answer."""


class Matcher(Listener):
    """Looks for --match in what commands print, a line at a time, and never in tfci's own lines."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._rest = b""
        self.found = not pattern

    def output(self, chunk: bytes) -> None:
        if not self.found:
            lines, _, rest = (self._rest + chunk).rpartition(b"\n")
            self._rest = rest[-_LONGEST_LINE:]
            self.found = bool(lines and self._pattern.search(without_escapes(lines.decode(errors="replace"))))

    def run_finished(self, result: Result) -> None:
        self.output(b"\n")
        for log in (Path(target.log) for target in result.failures if target.log):
            with log.open("rb") as file:
                while not self.found and (chunk := file.read(_LONGEST_LINE)):
                    self.output(chunk)
            self.output(b"\n")


def judge(result: Result, hunt: Hunt, commit: str, *, matched: bool) -> Judgement:
    step, code = result.failed_step, result.exit_code or 0
    if result.verdict == "passed":
        return "good", ""
    if result.verdict == "error" or step is None:
        raise CannotRun(result.message)
    if step.code_is_bazels and code not in _CANNOT_START:
        outcome, reason = _of_bazel(code, step.log_end, hunt, commit)
    elif hunt.symptom == "build":
        built = any(one.bazel_verb for one in result.steps if one.status in ("passed", "failed"))
        more = any(one.bazel_verb in ("build", "test") for one in result.steps if one.status == "skipped")
        outcome, reason = "good" if built and not more else "skip", f"'{step.name}' failed, which is no build"
    else:
        outcome, reason = _of_command(code, step.log_end, hunt, commit)
    if step.code_is_bazels and code in _CANNOT_START:
        raise NoAnswer(f"Bazel cannot start: {_last_line(step.log_end)}")
    if outcome == "bad" and not matched:
        return "other", f"{reason}, but not with the --match text"
    return outcome, reason


def _of_bazel(code: int, output: str, hunt: Hunt, commit: str) -> Judgement:
    reason = exit_codes.meaning(code)
    if code in (exit_codes.INTERRUPTED, *exit_codes.PASSING_TROUBLE) or exit_codes.download_failed(
        code, output
    ):
        raise CannotRun(
            f"The probe of {commit[:12]} says nothing of the commit: {_last_line(output) or reason}"
        )
    if code == exit_codes.BAD_COMMAND_LINE and commit in (hunt.good, hunt.bad):
        raise NoAnswer(f"Bazel refuses the command line at {commit[:12]}: {_last_line(output)}")
    if hunt.symptom == "build":
        if code in (exit_codes.TESTS_FAILED, exit_codes.NO_TESTS):
            return "good", "it builds"
        return "bad" if code == exit_codes.BUILD_FAILED else "skip", reason
    return "bad" if code == exit_codes.TESTS_FAILED else "skip", reason


def _of_command(code: int, output: str, hunt: Hunt, commit: str) -> Judgement:
    if code in _CANNOT_START and commit == hunt.good:
        raise NoAnswer(f"The command cannot start at the good end (exit code {code}): {_last_line(output)}")
    if code > _CANNOT_START[-1]:
        raise NoAnswer(
            f"The command ended with code {code} at {commit[:12]}, as if it were killed. "
            "If a crash is what you hunt, end the command with `|| exit 1`."
        )
    return "skip" if code == _SKIP else "bad", f"exit code {code}"


def _last_line(output: str) -> str:
    lines = output.strip().split("\n")
    return next((line for line in lines if line.startswith("ERROR")), lines[-1])[:300]
