"""Adding what a Bazel command did to the run's result."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments, downloads, exit_codes, test_cases, version
from tfci.bazel.build_events import Build
from tfci.execution.context import BazelTimes, RunContext
from tfci.jobs.builder import BUILDING_VERBS
from tfci.jobs.repeat_command import repeat_command
from tfci.plan import TESTING_VERBS, Plan, verb_of
from tfci.profiles.config import Config
from tfci.record import FAILING, StepRecord
from tfci.request import Mode, StepTargets, Subset, kind_of, number_of, step_id
from tfci.result import Result
from tfci.runs.output_folder import COVERAGE
from tfci.util.units import format_size


def record(config: Config, plan: Plan, context: RunContext, build: Build) -> None:
    """Add a build's tests, failures and cache counts to the result, and keep the logs of what failed."""
    if context.last_build is None:
        context.began_cold = context.is_cold(build)
    context.last_build = build
    result = context.result
    result.cache.add(build.cache)
    result.unanalyzed += len(build.possible_tests)
    if build.bazel_version:
        context.record.inputs = replace(context.record.inputs, bazel_version=build.bazel_version)
    step = next(
        own
        for own, shown in zip(context.record.steps, result.steps, strict=True)
        if shown.status == "running"
    )
    _warn_of_surprises(context, step, build)
    _note_failed_downloads(context, build)

    for test in build.tests.values():
        if test.status == "passed" and not test.cached and test_cases.has_flaky_cases(test):
            test.status = "flaky"
    if build.failures or build.unbuilt or any(test.status != "passed" for test in build.tests.values()):
        from tfci.execution import explanations  # A run that passes need not load the recognizers.

        explanations.explain(context, build)
    if build.coverage_report:
        _keep_coverage(context, Path(build.coverage_report), config.output)

    _record_failures(step, build)
    # A later failure is in an `always` step, and the result tells only of the first.
    if not any(one.status == "failed" for one in result.steps):
        _offer_reruns(config, plan, result, step, build)
    result.tests += sorted(build.tests.values(), key=lambda test: test.label)
    result.build_failures += build.failures.values()
    if not plan.options.is_probe:
        _record_times(context, build)


def _note_failed_downloads(context: RunContext, build: Build) -> None:
    """Mark the step, and learn the secrets in the URLs before Bazel's errors are quoted."""
    step = next(step for step in context.result.steps if step.status == "running")
    failed = downloads.failures(step.bazel_verb, exit_codes.BUILD_FAILED, build.fetches, context.events.tail)
    if failed and not build.succeeded:
        step.failed_download = "transient" if downloads.are_transient(failed) else "lasting"
        masker = context.events.masker
        masker.add(masker.finder.in_arguments(url for download in failed for url in download.causes))


def _record_times(context: RunContext, build: Build) -> None:
    from tfci.execution import traces  # It was loaded with the page, while Bazel ran.

    step = next(step for step in context.result.steps if step.status == "running")
    trace = traces.set_aside(context, build)
    times = BazelTimes(step, trace, build.seconds, build.analysis_seconds, build.cache, build.near_timeout)
    context.bazel_times.append(times)


def _record_failures(step: StepRecord, build: Build) -> None:
    """Note which of a step's targets must still pass."""
    tests = {test.label for test in build.tests.values() if test.status in FAILING} | build.possible_tests
    step.failed |= StepTargets(tuple(sorted(tests)), tuple(sorted(build.unbuilt.keys() - tests)))
    step.is_cut_short = build.is_cut_short or not step.failed


def _offer_reruns(config: Config, plan: Plan, result: Result, step: StepRecord, build: Build) -> None:
    """Name the failed targets in the result, and give each the command that runs only it."""
    verbs = [verb for verb in map(verb_of, plan.steps) if verb in BUILDING_VERBS]
    is_first = step.id == step_id("main", 1)
    tests = step.failed.tests
    # `bazel test` fails when it has no test, so other targets are built. That needs a job with one build.
    others = step.failed.others if tests or (is_first and len(verbs) == 1) else ()
    if kind_of(step.id) == "main" and build.runs_tests and not build.succeeded:
        result.rerun_step = number_of(step.id) - 1
    if tests or others:
        result.rerun_targets = [*tests, *others]
        result.rerun_mode = plan.request.mode if tests else "build"
    # With several test steps, a filter may keep the target out of one, and Bazel would fail that step.
    if is_first and sum(verb in TESTING_VERBS for verb in verbs) <= 1:
        modes: dict[str, Mode] = dict.fromkeys(others if len(verbs) == 1 else (), "build")
        _add_repeat_commands(config, plan, build, modes | dict.fromkeys(tests, plan.request.mode))


def _add_repeat_commands(config: Config, plan: Plan, build: Build, modes: Mapping[str, Mode]) -> None:
    """Give each failed target the command that runs only it, or else a requested target that needs it."""
    needed_by = {cause: label for label in reversed(list(modes)) for cause in build.unbuilt.get(label, ())}
    # Narrowing drops the patterns anyway, and there may be thousands.
    flags = tuple(arguments.without_targets(plan.request.arguments))
    request = replace(plan.request, arguments=flags, rerun=None, affected=None)
    failed = [*build.failures.values(), *(test for test in build.tests.values() if test.status in FAILING)]
    for target in (target for target in failed if not target.needs):
        if label := target.label if target.label in modes else needed_by.get(target.label):
            again = replace(request, subset=Subset(only=(label,)), mode=modes[label])
            target.repeat = repeat_command(config, again, allow_publishing=plan.may_publish)


def _warn_of_surprises(context: RunContext, step: StepRecord, build: Build) -> None:
    events = context.events
    mismatch = version.mismatch(context.root, build.bazel_version)
    if mismatch and not any(warning.startswith(mismatch) for warning in events.warnings):
        events.warn(f"{mismatch} Only Bazelisk obeys that file, so use it, or an image with that version.")
    if build.runs_tests and 0 < len(step.asked.labels) < len(build.patterns):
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
