"""The summary at the end of a run: what failed, why, and how to run just that again."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from tfci import output_folder
from tfci.report.text import Line, counted, last_lines, short_path
from tfci.result import Result, StepResult, Target
from tfci.units import format_duration, format_size

_STYLES = {
    "passed": "green",
    "flaky": "yellow",
    "skipped": "dim",
    "interrupted": "yellow",
    "stopped": "yellow",
}
_SLOW_SECONDS = 1


def style_of(status: str) -> str:
    return _STYLES.get(status, "red")


def step_heading(step: StepResult) -> list[Line]:
    """Return the lines that announce a step."""
    command: list[Line] = [[(f"$ {shlex.join(step.argv)}", "dim")]] if step.argv else []
    return [[("==> ", "bold cyan"), (step.name, "bold")], *command]


def details(result: Result, output: Path) -> list[Line]:
    """Return each failed or flaky target with the end of its log, then the run's figures and files."""
    notable = [*result.failures, *result.flaky_tests]
    log_lines = 8 if len(notable) <= 5 else 3
    lines: list[Line] = [[]]
    for target in notable:
        lines += _target(target, log_lines)
    rows = [*facts(result), *_files(result, output)]
    return [*lines, *([(f"{name:<9}", "dim"), (text, "")] for name, text in rows)]


def verdict(result: Result) -> list[Line]:
    """Return the last lines of a run: its verdict and its message."""
    word = (result.verdict.upper(), f"bold {style_of(result.verdict)}")
    first: Line = [word, (f" {headline(result)}", "")]
    return [first, *([(line, "")] for line in result.message.splitlines())]


def headline(result: Result) -> str:
    """Describe the run in one line."""
    narrowed = f", only {counted(len(result.only), 'target')}," if result.only else ""
    profiles = f" ({','.join(result.profiles)})" if result.profiles else ""
    code = f", exit code {result.exit_code}" if result.exit_code else ""
    return f"{result.job}{profiles}{narrowed} in {format_duration(result.seconds)}{code}"


def facts(result: Result) -> Iterator[tuple[str, str]]:
    """Yield the labelled figures and links that every report shows."""
    if result.tests:
        cached = sum(test.cached for test in result.tests)
        counts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items())
        yield "Tests", counts + (f" ({cached:,} cached)" if cached else "")
    ran = [test for test in result.tests if not test.cached and test.seconds >= _SLOW_SECONDS]
    if slowest := sorted(ran, key=lambda test: -test.seconds)[:3]:
        yield "Slowest", ", ".join(f"{test.label} {format_duration(test.seconds)}" for test in slowest)
    cache = result.cache
    if total := cache.hits + cache.executed:
        hits = {"local": cache.local_hits, "disk": cache.disk_hits, "remote": cache.remote_hits}
        sources = ", ".join(f"{count:,} {name}" for name, count in hits.items() if count)
        share = f"{100 * cache.hits // total}% of {counted(total, 'action')}"
        yield "Cache", f"{share} ({sources})" if sources else share
    for link in (link for step in result.steps for link in step.links):
        yield "Results", link


def _target(target: Target, log_lines: int) -> Iterator[Line]:
    yield [(f"{target.status.upper():<8} ", f"bold {style_of(target.status)}"), (target.label, "bold")]
    if target.status != "flaky":
        for line in last_lines(target.log_tail, log_lines):
            yield [("  | ", "dim"), (line, "")]
    if target.log:
        yield [("  log    ", "dim"), (short_path(target.log), "")]
    if target.repeat:
        yield [("  repeat ", "dim"), (target.repeat, "")]
    yield []


def _files(result: Result, output: Path) -> Iterator[tuple[str, str]]:
    for artifact in result.artifacts:
        limit = f" of {format_size(artifact.limit)}" if artifact.limit else ""
        yield "Artifact", f"{short_path(artifact.path)} ({format_size(artifact.size)}{limit})"
    for report in (output / output_folder.PAGE, output / output_folder.LOG):
        if report.exists():
            yield "Report", short_path(report)
            break
    if result.rerun_targets:
        words = ["tfci", "run", "--failed"]
        if moved := [flag for flag in result.overrides if flag.startswith("output.dir=")]:
            words += ["--set", moved[-1]]
        yield "Again", shlex.join(words)
    elif result.verdict != "passed":
        yield "Again", result.repeat
