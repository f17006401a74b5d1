"""Deciding from a run's result whether its commit is good, bad or untestable, as a whole and by test."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfci.bazel import arguments, downloads, exit_codes
from tfci.errors import CannotRun
from tfci.execution.repeats import missing_labels, reached_targets
from tfci.features.bisect.matching import Matcher
from tfci.features.bisect.search.model import Probe, ProbeOutcome, Sample, short
from tfci.features.bisect.spec import BisectSpec, ProbeTargets
from tfci.features.bisect.subjects.base import ProbeTask
from tfci.result import Result, StepResult, Target

# With more failing tests than this, the job is searched as a whole.
_MOST_TESTS = 1000

# As for `git bisect run`.
_SKIP = 125
_CANNOT_START = (126, 127)
# SIGHUP, SIGINT, SIGKILL and SIGTERM come from outside, and may hit any commit.
_STOPPED = (129, 130, 137, 143)
_DOWNLOAD_ERROR = re.compile(r"Error (downloading|accessing registry)|Failed to fetch registry")
_END_OF_LOG_HEADER = "-" * 77 + "\n"
_KILLED = "the kernel killed a part of it for lack of memory"
_LINES_QUOTED = 5
_LONGEST_ERROR = 1500


class ProbeJudgement(NamedTuple):
    """A probe's outcome, and the reason for it."""

    outcome: ProbeOutcome
    reason: str


class Undecidable(Exception):
    """The search must stop, because going on could only give a wrong answer."""


def judge(result: Result, spec: BisectSpec, commit: str, *, matched: bool) -> ProbeJudgement:
    """Judge a probe. Raise CannotRun if it says nothing of the commit, and Undecidable if no probe could."""
    step, code = result.failed_step, result.exit_code or 0
    if result.verdict == "passed":
        return ProbeJudgement("good", "")
    if result.lacked_memory:
        judgement = _judge_beside_kills(result, spec)
    elif result.verdict == "error" or step is None:
        raise CannotRun(result.message)
    elif step.code_is_bazels:
        judgement = _judge_bazel(code, step, spec, commit)
    elif spec.symptom == "build":
        judgement = _judge_step_beside_builds(result, step)
    else:
        judgement = _judge_command(code, step.log_tail, spec, commit)
    if judgement.outcome == "bad" and not matched:
        return ProbeJudgement("other", f"{judgement.reason}, but not with the --match text")
    return judgement


def _judge_beside_kills(result: Result, spec: BisectSpec) -> ProbeJudgement:
    """Judge a run that lacked memory. Only what failed for itself counts, and nothing shows it to be good."""
    statuses = {target.status for target in result.failures if not target.killed}
    if spec.symptom == "build" and "unbuilt" in statuses:
        return ProbeJudgement("bad", exit_codes.meaning(exit_codes.BUILD_FAILED))
    if spec.symptom != "build" and statuses and "unbuilt" not in statuses:
        return ProbeJudgement("bad", exit_codes.meaning(exit_codes.TESTS_FAILED))
    return ProbeJudgement("skip", _KILLED)


def _judge_bazel(code: int, step: StepResult, spec: BisectSpec, commit: str) -> ProbeJudgement:
    output = step.log_tail
    if code in _CANNOT_START:
        raise Undecidable(f"Bazel cannot start: {_error_line(output)}")
    reason = exit_codes.meaning(code)
    is_transient = code in exit_codes.TRANSIENT_ERRORS or downloads.bazelisk_failed(code, output)
    if is_transient or step.failed_download == "transient" or code == exit_codes.INTERRUPTED:
        raise CannotRun(
            f"The probe of {short(commit)} says nothing of the commit: {_error_line(output) or reason}",
            "Once that is fixed, go on with `tfci bisect --resume`.",
        )
    if step.failed_download and code != exit_codes.TESTS_FAILED:
        return ProbeJudgement("skip", "a download failed")  # Its file may have been there at the time.
    if code == exit_codes.BAD_COMMAND_LINE and spec.is_given_end(commit):
        raise Undecidable(f"Bazel refuses the command line at {short(commit)}: {_error_line(output)}")
    if spec.symptom == "build" and code in (exit_codes.TESTS_FAILED, exit_codes.NO_TESTS):
        return ProbeJudgement("good", "it builds")
    if spec.symptom == "build":
        is_broken_module = code == exit_codes.EXTERNAL_DEPENDENCY and not _DOWNLOAD_ERROR.search(output)
        return ProbeJudgement(
            "bad" if code == exit_codes.BUILD_FAILED or is_broken_module else "skip", reason
        )
    return ProbeJudgement("bad" if code == exit_codes.TESTS_FAILED else "skip", reason)


def _judge_step_beside_builds(result: Result, failed: StepResult) -> ProbeJudgement:
    """Judge a search for a build break in which another step failed. It is good if every build was done."""
    built = any(step.bazel_verb for step in result.steps if step.status in ("passed", "failed"))
    builds_left = any(
        step.bazel_verb in ("build", "test") for step in result.steps if step.status == "skipped"
    )
    return ProbeJudgement(
        "good" if built and not builds_left else "skip", f"'{failed.name}' failed, which is no build"
    )


def _judge_command(code: int, output: str, spec: BisectSpec, commit: str) -> ProbeJudgement:
    if code in _CANNOT_START and commit == spec.good and spec.is_given_end(commit):
        raise Undecidable(
            f"The command cannot start at the good end (exit code {code}): {_error_line(output)}"
        )
    if code > max(_CANNOT_START):
        if code not in _STOPPED and not spec.is_given_end(commit):
            return ProbeJudgement("skip", f"it crashed, with exit code {code}")
        raise Undecidable(
            f"The command ended with code {code} at {short(commit)}, as if it were killed. "
            "If a crash is what you are looking for, end the command with `|| exit 1`."
        )
    return ProbeJudgement("skip" if code == _SKIP else "bad", f"exit code {code}")


def probe_of(task: ProbeTask, whole: Sample, tests: Mapping[str, Sample], log: str) -> Probe:
    """Return the probe of one call of the job."""
    # Of several tests, one that does not build says nothing of the others.
    outcomes = {sample.outcome for sample in tests.values()}
    by_priority: tuple[ProbeOutcome, ...] = ("bad", "hang", "good")
    return Probe(
        task.commit,
        next((outcome for outcome in by_priority if outcome in outcomes), whole.outcome),
        whole.reason,
        0.0,
        log,
        runs=whole.runs,
        error=whole.error,
        is_narrowed=task.targets is not None,
        tests=tests,
        timeout=task.timeout,
    )


def probe_by_test(
    task: ProbeTask, result: Result, whole: Sample, matcher: Matcher, spec: BisectSpec, log: Path
) -> Probe:
    """Return the probe of one call, with a sample for each test that has a search, or may get one."""
    if task.targets:
        samples = _judge_targets(task.targets, result, whole, matcher, spec, log)
        return probe_of(task, whole, samples, str(log))
    probe = probe_of(task, whole, {}, str(log))
    is_by_test = spec.symptom == "test" and whole.outcome != "hang" and result.rerun_targets
    if not is_by_test or len(result.failures) > _MOST_TESTS:
        return probe
    # What failed in a later `always` step is not of the step that the searches repeat.
    in_step = set(result.rerun_targets)
    failures = (one for one in result.failures if one.label in in_step or one.status == "unbuilt")
    return replace(
        probe,
        tests={target.label: _judge_test(target, matcher, spec) for target in failures},
        step=result.rerun_step,
        later_steps=tuple(step.name for step in result.record.later_open_steps) if result.record else (),
        load_error=load_error(result),
    )


def _judge_targets(
    targets: ProbeTargets, result: Result, whole: Sample, matcher: Matcher, spec: BisectSpec, log: Path
) -> dict[str, Sample]:
    """Judge each target of a narrowed run."""
    if spec.symptom == "build" and result.failed_step and result.failed_step.failed_download:
        return dict.fromkeys(targets.labels, whole)
    reported = {target.label: target for target in (*result.build_failures, *result.tests)}
    missing, is_usable = missing_labels(log), reached_targets(result)
    had_no_tests = result.exit_code == exit_codes.NO_TESTS
    samples = {}
    for label in targets.labels:
        target = None if label in missing else reported.get(label)
        if target and (is_usable or target.status in ("passed", "failed")):
            samples[label] = _judge_test(target, matcher, spec)
        elif result.lacked_memory and label not in missing:
            samples[label] = Sample("skip", _KILLED)
            if target and target.status != "skipped":
                samples[label] = _judge_test(target, matcher, spec)
        elif label in missing or (is_usable and whole.outcome != "skip") or had_no_tests:
            samples[label] = _judge_absent(label, spec, is_missing=label in missing, runs=whole.runs)
        elif whole.outcome == "hang" or spec.symptom == "build":
            samples[label] = whole
        else:
            samples[label] = Sample("skip", whole.reason, error=whole.error)
    return samples


def _judge_test(target: Target, matcher: Matcher, spec: BisectSpec) -> Sample:
    seen, error = target.test_runs(), _error_of(target)
    if target.killed:
        return Sample("skip", _KILLED, error=error)
    if seen.status == "unbuilt":
        outcome: ProbeOutcome = "bad" if matcher.found else "other"
        reason = exit_codes.meaning(exit_codes.BUILD_FAILED)
        return Sample(outcome if spec.symptom == "build" else "skip", reason, error=error)
    if spec.symptom == "build":
        return Sample("good", "it builds")
    if not seen.runs:
        return Sample("skip", "it did not run")
    passes, failures = seen.runs - seen.failed_runs, matcher.matching_runs(target)
    if failures:
        reason = "it timed out" if seen.status == "timeout" else "the test failed"
        return Sample("bad", reason, failures + passes, passes, error)
    if passes:
        return Sample("good", runs=passes)
    return Sample("other", "it failed, but not with the --match text", seen.runs, error=error)


def _judge_absent(label: str, spec: BisectSpec, *, is_missing: bool, runs: int) -> Sample:
    """Judge a target that a run did not report. A job passes without it, unless it was named."""
    if is_missing and label in arguments.split(spec.request.arguments)[1]:
        return Sample("skip", f"it has no {label}; --with adds files to every probe")
    return Sample("good", runs=runs, is_missing=is_missing)


def first_error(result: Result) -> str:
    """Return the first real error of a run that failed."""
    if error := next(filter(None, map(_error_of, result.failures)), ""):
        return error
    step = result.failed_step
    if step is None:
        return ""
    if step.code_is_bazels:
        return _error_line(step.log_tail)
    return "\n".join(line[:300] for line in step.log_tail.strip().split("\n")[-_LINES_QUOTED:])


def load_error(result: Result) -> str:
    """Describe a failure of the build that no target accounts for, as of a package that does not load."""
    if result.exit_code != exit_codes.BUILD_FAILED or not (result.record and result.record.is_cut_short):
        return ""
    argv = result.failed_step.argv if result.failed_step else []
    has_unbuilt = any(target.status == "unbuilt" for target in result.failures)
    if has_unbuilt and not {"-k", "--keep_going"} & set(argv):
        return ""  # That target is what cut it short.
    return result.message or exit_codes.meaning(exit_codes.BUILD_FAILED)


def _error_of(target: Target) -> str:
    text = target.error or next((case.message for case in target.failed_cases), "")
    log = target.log_tail.rpartition(_END_OF_LOG_HEADER)[2]
    return (text or "\n".join(log.strip().split("\n")[-_LINES_QUOTED:]))[:_LONGEST_ERROR]


def _error_line(output: str) -> str:
    """Return Bazel's first error, or else the last line."""
    lines = output.strip().split("\n")
    return next((line for line in lines if line.startswith("ERROR")), lines[-1])[:300]
