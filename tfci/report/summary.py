"""The summary at the end of a run: what failed, why, and how to run just that again."""

import os
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.record import BAZEL_STEPS, RunRecord
from tfci.report import causes, failures
from tfci.report.failures import FailureGroup
from tfci.report.text import Line, counted, short_path, unstyled
from tfci.request import kind_of
from tfci.result import MemoryUse, Result, StepResult, Target
from tfci.runs import output_folder
from tfci.util.units import format_duration, format_size

_STYLES = {
    "passed": "green",
    "culprit": "green",
    "flaky": "yellow",
    "running": "yellow",
    "skipped": "dim",
    "interrupted": "yellow",
    "stopped": "yellow",
}
_SLOW_SECONDS = 1
_COLUMNS = 120
_ROWS_IN_FULL = 55
_GROUPS_IN_BRIEF = 10
_TAIL_LINES = 8
_CASES_NAMED = 20
_LONGEST_COMMAND = 600


def style_of(status: str) -> str:
    return _STYLES.get(status, "red")


def step_heading(step: StepResult) -> list[Line]:
    """Return the lines that announce a step."""
    command: list[Line] = [[(f"$ {shlex.join(step.argv)}", "dim")]] if step.argv else []
    return [[("==> ", "bold cyan"), (step.name, "bold")], *command]


def details(result: Result, output: Path, *, name: str = "") -> list[Line]:
    """Return as many failures as fit a screen or two, then the run's figures, files and next commands."""
    lines: list[Line] = [[], *_failures(failures.grouped([*result.failures, *result.flaky_tests]))]
    rows = [*facts(result), *_files(result, output), *next_commands(result, name=name)]
    return [*lines, *([(f"{label:<9}", "dim"), (text, "")] for label, text in rows)]


def verdict(result: Result) -> list[Line]:
    """Return the last lines of a run: its verdict and its message."""
    word = (result.verdict.upper(), f"bold {style_of(result.verdict)}")
    first: Line = [word, (f" {headline(result)}", "")]
    return [first, *([(line, "")] for line in result.message.splitlines())]


def headline(result: Result) -> str:
    """Describe the run in one line."""
    narrowed = f", only {counted(len(result.only), 'target')}," if result.only else ""
    if result.shard:
        narrowed = f", shard {result.shard},"
    profiles = f" ({','.join(result.profiles)})" if result.profiles else ""
    code = f", exit code {result.exit_code}" if result.exit_code else ""
    return f"{result.job}{profiles}{narrowed} in {format_duration(result.seconds)}{code}"


def facts(result: Result) -> Iterator[tuple[str, str]]:
    """Yield the labelled figures and links that every report shows."""
    if result.tests or result.unanalyzed:
        cached = sum(test.cached for test in result.tests)
        counts = [f"{count:,} {status}" for status, count in result.counts.items()]
        if result.unanalyzed:
            counts.insert(0, f"{counted(result.unanalyzed, 'target')} failed analysis")
        yield "Tests", ", ".join(counts) + (f" ({cached:,} cached)" if cached else "")
    if affected := result.affected:
        left_out = f"{counted(affected.left_out, 'test')} left out"
        yield "Affected", f"{'everything' if affected.everything else left_out}. {affected.reason}"
    ran = [test for test in result.tests if not test.cached and test.seconds >= _SLOW_SECONDS]
    if slowest := sorted(ran, key=lambda test: -test.seconds)[:3]:
        yield "Slowest", ", ".join(f"{test.label} {format_duration(test.seconds)}" for test in slowest)
    cache = result.cache
    if total := cache.hits + cache.executed:
        hits = {"local": cache.local_hits, "disk": cache.disk_hits, "remote": cache.remote_hits}
        sources = ", ".join(f"{count:,} {name}" for name, count in hits.items() if count)
        share = f"{100 * cache.hits // total}% of {counted(total, 'action')}"
        yield "Cache", f"{share} ({sources})" if sources else share
    if result.rebuild and (surprise := causes.surprise(result.rebuild)):
        yield "Rebuilt", f"{surprise}. `tfci explain` has more."
    if result.memory:
        yield "Memory", _memory(result.memory)
    if kept := result.cache_dir:
        yield (
            "Kept",
            f"{format_size(kept.size)} in cache.dir, {'' if kept.worth_saving else 'not '}worth saving",
        )
    if cache.remote_runs:
        yield "Remote", f"{counted(cache.remote_runs, 'action')} ran on remote workers"
    for link in (link for step in result.steps for link in step.links):
        yield "Results", link
    # The run's message tells only of the first failure.
    for step in result.steps:
        if step.status == "failed" and step is not result.failed_step:
            code = f", with exit code {step.exit_code}" if step.exit_code else ""
            yield "Also", f"the step '{step.name}' failed{code}"


def _memory(use: MemoryUse) -> str:
    limit = format_size(use.limit) if use.limit else "the memory"
    jobs = counted(use.jobs, "job")
    if not use.kills:
        return f"as few as {jobs} at once, since {limit} was too little for an earlier run"
    names = list(dict.fromkeys(kill.label or kill.action for kill in use.kills))
    text = f"{limit} was too little, and the kernel killed {failures.some_of(names, len(names), 3)}"
    if use.retries:
        text += f". Retried in {counted(use.retries, 'more call')} of Bazel, with as few as {jobs} at once"
    return text


def next_commands(result: Result, *, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the labelled commands that take a red run further. With a `name`, it need not be the latest."""
    record = result.record
    which = f" --from {name or result.id}" if name or (record and record.matrix) else ""
    if result.rerun_targets:
        yield "Again", f"tfci run --failed{which}"
        if result.commit:
            yield "Triage", f"tfci triage{which}"
            yield "Bisect", f"tfci bisect --failed{which}"
    elif result.verdict != "passed" and record and record.kind == "import":
        yield "Again", f"tfci run{which}"  # Its own command would run a stranger's words unasked.
    elif result.verdict != "passed" and result.repeat:
        yield "Again", abridged(result.repeat)
    if record and record.is_ci and record.kind == "run" and result.verdict != "passed":
        yield "Locally", _command_for_artifact(record)


def _command_for_artifact(record: RunRecord) -> str:
    """Return the command that repeats a CI run on a machine that has downloaded its output folder."""
    failed = " --failed" if any(kind_of(step) in BAZEL_STEPS for step in record.left_open) else ""
    cells = record.matrix.cells if record.matrix else ()
    own = (
        output_folder.cell_name(cell) for cell, profiles in cells if profiles == record.invocation.profiles
    )
    return f"tfci run{failed} --from {'/'.join(['artifact.zip', *own])}"


def _failures(groups: Sequence[FailureGroup]) -> Iterator[Line]:
    """Yield the first groups in full, then the gist of the next few, then the number that is left."""
    rows = shown = 0
    for group in groups:
        lines = list(_group(group))
        rows += sum(1 + len(unstyled([line])) // _COLUMNS for line in lines)
        if shown and rows > _ROWS_IN_FULL:
            break
        yield from lines
        shown += 1
    brief = groups[shown : shown + _GROUPS_IN_BRIEF]
    for group in brief:
        others = len(group.targets) + len(group.blocked) - 1
        yield [*_title(group.first), (f" and {others:,} more" if others else "", "")]
        if gist := failures.gist(group.first):
            yield [("  | ", "dim"), (gist[:_COLUMNS], "")]
    if brief:
        left = sum(len(group.targets) + len(group.blocked) for group in groups[shown + len(brief) :])
        more = f"{counted(left, 'more target')} failed. " if left else ""
        yield [(f"{more}The report has every error.", "dim")]
        yield []


def _group(group: FailureGroup) -> Iterator[Line]:
    target = group.first
    yield _title(target)
    if target.status != "flaky":
        for line in failures.error_lines(target, _TAIL_LINES):
            yield [("  | ", "dim"), (line, "")]
    if count := target.failed_case_count:
        names = f"{count:,} failed: {failures.case_names(target, _CASES_NAMED)}"
        for index, line in enumerate(textwrap.wrap(names, _COLUMNS - 10, break_on_hyphens=False)):
            yield _row("" if index else "cases", line)
    if others := group.targets[1:]:
        yield _row(
            "same", f"{len(group.targets):,} targets have this error; also {failures.labels(others, 3)}"
        )
    if group.blocked:
        yield _row("blocks", f"{counted(len(group.blocked), 'target')}: {failures.labels(group.blocked, 3)}")
    if target.log:
        yield _row("log", short_path(target.log))
    if target.outputs:
        yield _row("files", short_path(os.path.commonpath(target.outputs)))
    if target.repeat:
        yield _row("repeat", abridged(target.repeat))
    yield []


def _title(target: Target) -> Line:
    status = (f"{target.status.upper():<8} ", f"bold {style_of(target.status)}")
    return [status, (target.label, "bold"), (f"  in {target.spread}" if target.spread else "", "")]


def _row(name: str, text: str) -> Line:
    return [(f"  {name:<7}", "dim"), (text, "")]


def abridged(command: str) -> str:
    """Return a command, or a pointer to the report if it is too long for the summary."""
    return (
        command if len(command) <= _LONGEST_COMMAND else "The command is long, so it is only in the report."
    )


def _files(result: Result, output: Path) -> Iterator[tuple[str, str]]:
    for artifact in result.artifacts:
        limit = f" of {format_size(artifact.limit)}" if artifact.limit else ""
        yield "Artifact", f"{short_path(artifact.path)} ({format_size(artifact.size)}{limit})"
    for report in (output / output_folder.PAGE, output / output_folder.LOG):
        if report.exists():
            yield "Report", short_path(report)
            break
