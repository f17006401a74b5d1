"""Making the plan for a request."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.arguments import last_value
from tfci.errors import UsageError
from tfci.jobs import actions, bazel_flags, fingerprint, inherited, publishing, registry
from tfci.jobs.builder import Builder, JobFunction, Steps
from tfci.jobs.caches import Caches
from tfci.jobs.validation import validate
from tfci.jobs.variables import exported_variables, path_in_container
from tfci.masking import Finder, Masker
from tfci.plan import (
    TESTING_VERBS,
    BazelCall,
    Command,
    Plan,
    Step,
    disk_cache_of,
    narrowable_steps,
    steps_with,
    verb_of,
)
from tfci.profiles.config import Config
from tfci.request import ANY, DEFAULT_OPTIONS, Narrowing, Program, Request, Rerun, RunOptions, StepTargets


def make_plan(config: Config, request: Request, options: RunOptions = DEFAULT_OPTIONS) -> Plan:
    """Return the plan for a request, or raise every reason that it cannot run."""
    masker = config.new_masker(request.words)
    may_publish = publishing.may_publish(config, request, options)
    builder = Builder(config, request, options, may_publish=may_publish)

    job = registry.function_of(config, request.job)
    steps = list(job(builder))
    masker.add(_secrets_in(config, masker.finder, steps))
    identity = _fingerprint(builder, job, steps, masker)
    passed_on = inherited.of_steps(config, steps, masker)
    if request.narrowing:
        steps = _narrow(builder, job, steps)
    elif request.affected:
        for targets in request.affected.steps:
            steps[targets.position] = _only_affected(builder, job, steps[targets.position], targets)
    if request.rerun:
        steps = _steps_to_rerun(request.rerun, steps)
    # A single program only needs somewhere to run: no set-up steps, and no push of the image.
    is_job = not isinstance(request.job, Program)
    setup = list(registry.own_jobs(config).setup(builder, request.job.name)) if is_job else []
    masker.add(_secrets_in(config, masker.finder, setup))
    if any(step.where == "container" for step in steps):
        steps = list(_in_container(builder, steps, push=is_job))
    steps = [*setup, *steps]
    if not may_publish:
        steps = [step for step in steps if not step.publishes]

    validate(builder, steps)
    variables = exported_variables(config, may_publish=may_publish)
    warnings = (*config.warnings, *dict.fromkeys(builder.warnings))
    return Plan(request, options, tuple(steps), may_publish, variables, masker, warnings, identity, passed_on)


def job_steps(config: Config, request: Request) -> list[Step]:
    """Return a job's own steps, for a run that does not publish. StepTargets count in these."""
    builder = Builder(config, request, DEFAULT_OPTIONS, may_publish=False)
    return list(registry.function_of(config, request.job)(builder))


def _fingerprint(builder: Builder, job: JobFunction, steps: Sequence[Step], masker: Masker) -> str:
    """Return the whole job's fingerprint. The flags with which tfci repeats tests are no part of it."""
    if builder.options.extra_bazel_flags:
        options = replace(builder.options, extra_bazel_flags=())
        steps = list(job(Builder(builder.config, builder.request, options, may_publish=builder.may_publish)))
    return fingerprint.of_steps(builder.config, steps, masker)


def _narrow(builder: Builder, job: JobFunction, whole: list[Step]) -> list[Step]:
    """Plan the job again, with the narrowing's targets in place of its own."""
    request = builder.request
    positions = rerun_candidates(request.rerun, whole)
    if not positions:
        raise UsageError(f"The job '{request.job.name}' builds and tests nothing that --only could narrow.")
    verb = verb_of(whole[positions[0]])
    narrowing_builder = Builder(
        builder.config, request, builder.options, may_publish=builder.may_publish, narrowed_verb=verb
    )
    narrowed = list(job(narrowing_builder))
    if request.rerun is None or request.rerun.step is None:
        return narrowed
    chosen = positions[request.rerun.step : request.rerun.step + 1]
    return [narrowed[index] if index in chosen else step for index, step in enumerate(whole)]


def _only_affected(builder: Builder, job: JobFunction, whole: Step, targets: StepTargets) -> Step:
    """Plan one step again with its affected targets. It keeps its place among the job's test steps."""
    verb, labels = verb_of(whole), (*targets.tests, *targets.others)
    if not labels:
        return Command(f"{whole.name}: nothing is affected", (), "host", bazel=BazelCall(verb))
    # `bazel test` fails when it has no test.
    request = replace(builder.request, narrowing=Narrowing(labels), rerun=Rerun(build_only=not targets.tests))
    narrowing_builder = Builder(
        builder.config, request, builder.options, may_publish=False, narrowed_verb=verb
    )
    step = list(job(narrowing_builder))[targets.position]
    assert isinstance(step, Command)
    assert step.bazel
    return replace(step, bazel=replace(step.bazel, stands_for=verb))


def _steps_to_rerun(rerun: Rerun, steps: list[Step]) -> list[Step]:
    """Leave out the test steps that passed before the one that failed."""
    if rerun.step is None:
        return steps
    positions = rerun_candidates(rerun, steps)
    if rerun.step >= len(positions):
        raise UsageError("The job no longer has the step that failed.", "Run it whole.")
    at = positions[rerun.step]
    earlier = [step for step in steps[:at] if verb_of(step) not in TESTING_VERBS]
    later = steps[at + 1 :]
    return [*earlier, steps[at], *(_clean_up_steps(later) if rerun.stops_after_step else later)]


def _clean_up_steps(steps: Sequence[Step]) -> list[Step]:
    """Return the `always` steps, apart from the groups that build or test."""
    testing = {
        step.always[:1]
        for step in steps
        if isinstance(step, Command) and (step.junit or verb_of(step) in ("build", *TESTING_VERBS))
    }
    return [step for step in steps if step.always and step.always[:1] not in testing]


def rerun_candidates(rerun: Rerun | None, steps: Sequence[Step]) -> list[int]:
    """Return the positions of the steps that a narrowing may be for."""
    return steps_with(steps, "build") if rerun and rerun.counts_builds else narrowable_steps(steps)


def share_disk_cache(config: Config) -> tuple[tuple[str, ...], tuple[Path, ...]]:
    """Return the overrides and mounts with which a run in another folder uses this config's disk cache."""
    builder = Builder(config, Request(ANY), DEFAULT_OPTIONS, may_publish=False)
    cache = disk_cache_of([builder.build("", "build")])
    if cache is None:
        return (), ()
    return (f"bazel.args+={shlex.quote(f'--disk_cache={cache}')}",), (cache,)


def _secrets_in(config: Config, finder: Finder, steps: Iterable[Step]) -> Iterator[str]:
    """Yield the secrets in the commands' own variables, and in the headers that their Bazel configs send."""
    for step in steps:
        if not isinstance(step, Command):
            continue
        yield from finder.in_variables(step.env)
        if step.bazel and step.bazel.verb in step.argv:
            verb = step.bazel.verb
            flags = arguments.parse(config.rc.flags_in_force(verb, step.argv[step.argv.index(verb) + 1 :]))
            yield from finder.in_arguments(arguments.words_of(one for one in flags if "header" in one.name))


def _in_container(builder: Builder, steps: Sequence[Step], *, push: bool) -> Steps:
    """Get the image, start a container that sees the run's folders and caches, and run some steps."""
    config, docker = builder.config, builder.settings.docker
    yield from _image_steps(builder, push=push)
    folders = (config.output, *builder.options.mounts)
    caches = Caches(config, steps, folders)
    whole = (one for one in (*folders, *caches.disk_caches) if one not in caches.split_disk_caches)
    output = bazel_flags.own_output_folder(config)
    start = actions.StartContainer(
        image=builder.required_text("docker.image"),
        arguments=docker.args,
        package_lists=docker.packages,
        as_root=docker.root,
        folders=tuple(map(str, whole)),
        disk_caches=tuple(map(str, caches.split_disk_caches)),
        home_rc=caches.home_rc(),
        bazel_output=str(output) if output and not bazel_flags.is_mounted(config, output) else None,
        shared_output_base=bazel_flags.shared_output_base(config),
        has_output_user_root=bool(last_value(config.rc.startup_flags(), "--output_user_root")),
    )
    yield builder.action("start the container", start)
    yield from map(caches.with_salt, steps)


def _image_steps(builder: Builder, *, push: bool) -> Steps:
    """Get the image as the settings say."""
    docker, keep_image = builder.settings.docker, builder.options.keep_image
    image = builder.required_text("docker.image")
    if "PATH" in builder.settings.export and path_in_container(builder.config) is None:
        builder.warnings.append(
            "A shell profile replaces PATH, which has no effect in the container. "
            'To extend the image\'s, write PATH="$PATH:FOLDER".'
        )
    if docker.pull:
        pull = actions.PullImage(
            image=image, only_if_missing=keep_image, may_fail=docker.rebuild, backoff=docker.pull_backoff
        )
        yield builder.action("pull the image", pull)
    if docker.rebuild:
        arguments = builder.required_words("docker.rebuild_args")
        build = actions.BuildImage(image=image, arguments=arguments, only_if_missing=keep_image)
        yield builder.action("build the image", build)
        if docker.push and push:
            yield builder.action(
                "push the image", actions.PushImage(image=image, backoff=docker.pull_backoff)
            )
