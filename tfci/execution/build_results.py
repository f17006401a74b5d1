"""Adding what a Bazel command, or a command that prints TAP, did to the run's result."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from tfci.bazel import messages, test_xml, version
from tfci.bazel.build_events import Build
from tfci.diagnostics.scanner import Scanner
from tfci.execution import explanations
from tfci.execution.context import RunContext
from tfci.jobs import rerun
from tfci.output_folder import COVERAGE
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.result import Case, Target
from tfci.units import format_size


def record(config: Config, plan: Plan, context: RunContext, build: Build) -> None:
    """Add a build's tests, failures and cache counts to the result, and keep the logs of what failed."""
    context.last_build = build
    result, scanner = context.result, Scanner(context.root, plan.masker)
    result.cache.add(build.cache)
    result.unanalyzed += len(build.possible_tests)
    _warn_of_surprises(plan, context, build)

    notable = [test for test in build.tests.values() if test.status not in ("passed", "skipped")]
    wanted = {target.label: target.log for target in notable}
    for test in notable:
        explanations.explain_test(test, scanner)
    missing = [test for test in notable if not context.kept_files.keep(test)]
    if missing:
        context.events.warn(
            f"The logs of {len(missing):,} of the failed tests are not on this machine, such as "
            f"{wanted[missing[0].label]}. Bazel did not download them, or keeps its output in a folder "
            "that only the container sees."
        )
    for failure in build.failures.values():
        context.kept_files.keep(failure)
    explanations.explain_unbuilt(build, scanner)
    if build.coverage_report:
        _keep_coverage(context, Path(build.coverage_report), config.output)

    rerun.record_failures(config, plan, build, result)
    result.tests += sorted(build.tests.values(), key=lambda test: test.label)
    result.build_failures += build.failures.values()


def unexplained_error(context: RunContext) -> str:
    """Return Bazel's first error that belongs to no target, such as one in a BUILD or MODULE.bazel file."""
    build = context.last_build
    scanner = Scanner(context.root, context.events.masker)
    errors = build.other_errors if build else []
    if not (build and build.complete):
        errors = [error for error in messages.errors(context.events.tail) if not messages.subject(error)]
    explained = [target.error for target in context.result.failures[:100] if target.error]
    for error in errors:
        text = scanner.bazel_message(error).text
        if not any(known in text or text in known for known in explained):
            return text
    return ""


def record_cases(context: RunContext, suite: str, cases: Sequence[Case]) -> None:
    """Add a test that is no Bazel target, such as a bats file."""
    if not cases:
        return
    failed = any(case.failures for case in cases)
    test = Target(suite, "failed" if failed else "passed", seconds=sum(case.seconds for case in cases))
    test.cases = list(cases)
    explanations.explain_cases(test, Scanner(context.root, context.events.masker))
    context.result.tests.append(test)


def _warn_of_surprises(plan: Plan, context: RunContext, build: Build) -> None:
    events = context.events
    mismatch = version.mismatch(context.root, build.bazel_version)
    if mismatch and not any(warning.startswith(mismatch) for warning in events.warnings):
        events.warn(f"{mismatch} Only Bazelisk obeys that file, so use it, or an image with that version.")
    narrowing = plan.request.narrowing
    if narrowing and build.runs_tests and len(build.patterns) > len(narrowing.targets):
        events.warn("Bazel was given more targets than were asked for, by an rc file that tfci cannot see.")
    for test in build.tests.values():
        if any(test_xml.is_too_large(attempt.xml) for attempt in test.attempts):
            limit = format_size(test_xml.LARGEST_FILE)
            events.warn(f"The XML of {test.label} is over the limit of {limit}, so its cases are not listed.")


def _keep_coverage(context: RunContext, report: Path, output: Path) -> None:
    if not os.path.isfile(report):
        context.events.warn(f"Bazel's coverage report, {report}, is not on this machine.")
        return
    copy = output / COVERAGE
    # LCOV files add up by concatenation, so a job's second step appends.
    with report.open("rb") as source, copy.open("ab" if copy in context.artifacts else "wb") as target:
        shutil.copyfileobj(source, target)
    context.artifacts[copy] = None
