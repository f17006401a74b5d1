"""Making the plan for a request."""

import shlex
from pathlib import Path

from tfci.errors import UsageError
from tfci.jobs import custom, publishing, registry
from tfci.jobs.builder import Builder
from tfci.jobs.container import container_steps
from tfci.jobs.validation import validate
from tfci.jobs.variables import exported_variables
from tfci.plan import Command, Plan, Step, bazel_calls, disk_cache_of
from tfci.profiles.config import Config
from tfci.request import ANY, DEFAULT_OPTIONS, Narrowing, Program, Request, RunOptions

# A job is narrowed at its steps with the first of these verbs that it has.
_NARROWABLE_VERBS = ("test", "coverage", "build")


def make_plan(config: Config, request: Request, options: RunOptions = DEFAULT_OPTIONS) -> Plan:
    """Return the plan for a request, or raise every reason that it cannot run."""
    masker = config.new_masker(request.words)
    may_publish = publishing.may_publish(config, request, options)
    builder = Builder(config, request, options, may_publish=may_publish)

    job = registry.function_of(config, request.job)
    steps = list(job(builder))
    if request.narrowing:
        steps = _narrow(builder, job, steps, request.narrowing)
    # A single program only needs somewhere to run: no set-up steps, and no push of the image.
    is_job = not isinstance(request.job, Program)
    setup = list(custom.from_specs(builder, config.settings.host.setup)) if is_job else []
    if any(step.where == "container" for step in steps):
        steps = [*container_steps(builder, disk_cache_of([*setup, *steps]), push=is_job), *steps]
    steps = [*setup, *steps]
    if not may_publish:
        steps = [step for step in steps if not step.publishes]

    validate(builder, steps)
    variables = exported_variables(config, may_publish=may_publish)
    warnings = (*config.warnings, *dict.fromkeys(builder.warnings))
    return Plan(request, options, tuple(steps), may_publish, variables, masker, warnings)


def _narrow(
    builder: Builder, job: registry.JobFunction, steps: list[Step], narrowing: Narrowing
) -> list[Step]:
    """Plan the job again, with the narrowing's targets in place of its own."""
    name = builder.request.job.name
    verbs = {call.verb for call in bazel_calls(steps)}
    verb = next((verb for verb in _NARROWABLE_VERBS if verb in verbs), None)
    if verb is None:
        raise UsageError(f"The job '{name}' builds and tests nothing that --only could narrow.")
    positions = [
        index
        for index, step in enumerate(steps)
        if isinstance(step, Command) and step.bazel and step.bazel.verb == verb
    ]
    left_out: set[int] = set()
    if narrowing.step is not None:
        if narrowing.step >= len(positions):
            raise UsageError(f"The job '{name}' no longer has the step that failed.", "Run it whole.")
        left_out = set(positions) - {positions[narrowing.step]}
    narrowing_builder = Builder(
        builder.config, builder.request, builder.options, may_publish=builder.may_publish, narrowed_verb=verb
    )
    return [step for index, step in enumerate(job(narrowing_builder)) if index not in left_out]


def share_disk_cache(config: Config) -> tuple[tuple[str, ...], tuple[Path, ...]]:
    """Return the overrides and mounts with which a run in another folder uses this config's disk cache."""
    builder = Builder(config, Request(ANY), DEFAULT_OPTIONS, may_publish=False)
    cache = disk_cache_of([builder.build("", "build")])
    if cache is None:
        return (), ()
    return (f"bazel.args+={shlex.quote(f'--disk_cache={cache}')}",), (cache,)
