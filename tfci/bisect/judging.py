"""Deciding from a run's result whether its commit is good, bad or untestable."""

import re
from pathlib import Path
from typing import NamedTuple

from tfci.bazel import exit_codes
from tfci.bisect.result import ProbeOutcome
from tfci.bisect.spec import BisectSpec
from tfci.errors import CannotRun
from tfci.events import Listener
from tfci.masking import without_escapes
from tfci.result import Result, StepResult

# As for `git bisect run`.
_SKIP = 125
_CANNOT_START = (126, 127)
_LONGEST_LINE = 1 << 20


class Judgement(NamedTuple):
    """A probe's outcome, and the reason for it."""

    outcome: ProbeOutcome
    reason: str


class Undecidable(Exception):
    """The search must stop, because going on could only give a wrong answer."""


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


def judge(result: Result, spec: BisectSpec, commit: str, *, matched: bool) -> Judgement:
    """Judge a probe. Raise CannotRun if it says nothing of the commit, and Undecidable if no probe could."""
    step, code = result.failed_step, result.exit_code or 0
    if result.verdict == "passed":
        return Judgement("good", "")
    if result.verdict == "error" or step is None:
        raise CannotRun(result.message)
    if step.code_is_bazels:
        judgement = _judge_bazel(code, step.log_tail, spec, commit)
    elif spec.symptom == "build":
        judgement = _judge_step_beside_builds(result, step)
    else:
        judgement = _judge_command(code, step.log_tail, spec, commit)
    if judgement.outcome == "bad" and not matched:
        return Judgement("other", f"{judgement.reason}, but not with the --match text")
    return judgement


def _judge_bazel(code: int, output: str, spec: BisectSpec, commit: str) -> Judgement:
    if code in _CANNOT_START:
        raise Undecidable(f"Bazel cannot start: {_error_line(output)}")
    reason = exit_codes.meaning(code)
    is_transient = code in exit_codes.TRANSIENT_ERRORS or exit_codes.download_failed(code, output)
    if is_transient or code == exit_codes.INTERRUPTED:
        raise CannotRun(
            f"The probe of {commit[:12]} says nothing of the commit: {_error_line(output) or reason}"
        )
    if code == exit_codes.BAD_COMMAND_LINE and commit in (spec.good, spec.bad):
        raise Undecidable(f"Bazel refuses the command line at {commit[:12]}: {_error_line(output)}")
    if spec.symptom == "build" and code in (exit_codes.TESTS_FAILED, exit_codes.NO_TESTS):
        return Judgement("good", "it builds")
    bad_code = exit_codes.BUILD_FAILED if spec.symptom == "build" else exit_codes.TESTS_FAILED
    return Judgement("bad" if code == bad_code else "skip", reason)


def _judge_step_beside_builds(result: Result, failed: StepResult) -> Judgement:
    """Judge a search for a build break in which another step failed. It is good if every build was done."""
    built = any(step.bazel_verb for step in result.steps if step.status in ("passed", "failed"))
    builds_left = any(
        step.bazel_verb in ("build", "test") for step in result.steps if step.status == "skipped"
    )
    return Judgement(
        "good" if built and not builds_left else "skip", f"'{failed.name}' failed, which is no build"
    )


def _judge_command(code: int, output: str, spec: BisectSpec, commit: str) -> Judgement:
    if code in _CANNOT_START and commit == spec.good:
        raise Undecidable(
            f"The command cannot start at the good end (exit code {code}): {_error_line(output)}"
        )
    if code > max(_CANNOT_START):
        raise Undecidable(
            f"The command ended with code {code} at {commit[:12]}, as if it were killed. "
            "If a crash is what you are looking for, end the command with `|| exit 1`."
        )
    return Judgement("skip" if code == _SKIP else "bad", f"exit code {code}")


def _error_line(output: str) -> str:
    """Return Bazel's first error, or else the last line."""
    lines = output.strip().split("\n")
    return next((line for line in lines if line.startswith("ERROR")), lines[-1])[:300]
