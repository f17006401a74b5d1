"""Adding what a Bazel command did to the run's result."""

import os
import shutil
from pathlib import Path

from tfci.bazel import test_cases, version
from tfci.bazel.build_events import Build
from tfci.execution.context import RunContext
from tfci.jobs import repeat_command
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.runs.output_folder import COVERAGE
from tfci.util.units import format_size


def record(config: Config, plan: Plan, context: RunContext, build: Build) -> None:
    """Add a build's tests, failures and cache counts to the result, and keep the logs of what failed."""
    context.last_build = build
    result = context.result
    result.cache.add(build.cache)
    result.unanalyzed += len(build.possible_tests)
    if result.internal and build.bazel_version:
        result.internal.bazel_version = build.bazel_version
    _warn_of_surprises(plan, context, build)

    for test in build.tests.values():
        if test.status == "passed" and not test.cached and test_cases.has_flaky_cases(test):
            test.status = "flaky"
    if build.failures or build.unbuilt or any(test.status != "passed" for test in build.tests.values()):
        from tfci.execution import explanations  # A run that passes need not load the recognizers.

        explanations.explain(context, build)
    if build.coverage_report:
        _keep_coverage(context, Path(build.coverage_report), config.output)

    repeat_command.record_failures(config, plan, build, result)
    result.tests += sorted(build.tests.values(), key=lambda test: test.label)
    result.build_failures += build.failures.values()


def _warn_of_surprises(plan: Plan, context: RunContext, build: Build) -> None:
    events = context.events
    mismatch = version.mismatch(context.root, build.bazel_version)
    if mismatch and not any(warning.startswith(mismatch) for warning in events.warnings):
        events.warn(f"{mismatch} Only Bazelisk obeys that file, so use it, or an image with that version.")
    narrowing = plan.request.narrowing
    if (
        narrowing
        and repeat_command.is_in_narrowed_step(plan, context.result)
        and build.runs_tests
        and len(build.patterns) > len(narrowing.targets)
    ):
        events.warn("Bazel was given more targets than were asked for, by an rc file that tfci cannot see.")
    for test in build.tests.values():
        if any(test_cases.is_too_large(attempt.xml) for attempt in test.attempts):
            limit = format_size(test_cases.LARGEST_FILE)
            events.warn(f"The XML of {test.label} is over the limit of {limit}, so its cases are not listed.")


def _keep_coverage(context: RunContext, report: Path, output: Path) -> None:
    if not os.path.isfile(report):
        context.events.warn(f"Bazel's coverage report, {report}, is not on this machine.")
        return
    copy = output / COVERAGE
    # LCOV files add up by concatenation, so a job's second step appends.
    with context.output_files.writing(copy), report.open("rb") as source, copy.open("ab") as target:
        shutil.copyfileobj(source, target)
    context.artifacts[copy] = None
