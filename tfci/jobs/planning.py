"""Making the plan for a request."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tfci.bazel import arguments
from tfci.bazel.arguments import last_value
from tfci.errors import UsageError
from tfci.jobs import (
    actions,
    bazel_flags,
    docker_args,
    fingerprint,
    inherited,
    inner_cache,
    outside_folders,
    publishing,
    registry,
    sharding,
)
from tfci.jobs.builder import Builder, JobFunction, Steps
from tfci.jobs.caches import Caches
from tfci.jobs.outside_folders import NamedFolder
from tfci.jobs.validation import container_refusal, validate
from tfci.jobs.variables import exported_variables, path_in_container
from tfci.masking import Finder, Masker
from tfci.plan import (
    TESTING_VERBS,
    BazelCall,
    Command,
    Plan,
    Step,
    bazel_calls,
    disk_cache_of,
    is_optional,
    verb_of,
)
from tfci.profiles.config import Config
from tfci.request import (
    ANY,
    DEFAULT_OPTIONS,
    Program,
    Request,
    RunOptions,
    StepKind,
    StepTargets,
    Subset,
    step_id,
)

_NO_CACHES = ("--nocache_test_results", "--disk_cache=", "--noremote_accept_cached")


def make_plan(config: Config, request: Request, options: RunOptions = DEFAULT_OPTIONS) -> Plan:
    """Return the plan for a request, or raise every reason that it cannot run."""
    masker = config.new_masker(request.words)
    may_publish = publishing.may_publish(config, request, options)
    if request.affected and request.affected.unseen:
        # The suffix gives the outputs another folder, of which a warm output base remembers nothing.
        flags = (*_NO_CACHES, f"--platform_suffix={request.affected.unseen}")
        options = replace(options, extra_bazel_flags=(*options.extra_bazel_flags, *flags))
    builder = Builder(config, request, options, may_publish=may_publish)

    job = registry.function_of(config, request.job)
    steps = _with_ids(list(job(builder)))
    masker.add(_secrets_in(config, masker.finder, steps))
    identity = _fingerprint(builder, job, steps, masker)
    # A single program only needs somewhere to run: no set-up steps, no push of the image, and no record.
    is_job = not isinstance(request.job, Program)
    outside = outside_folders.of_steps(config, steps)
    folders = outside_folders.sources(config, outside) if is_job else {}
    passed_on = inherited.of_steps(config, steps, masker) | outside_folders.digests(config, folders)
    left_out = _steps_left_out(builder, steps)
    if request.subset or request.affected:
        steps = _without_skipped(request.subset, _narrowed(builder, job, steps))
    setup = list(registry.own_jobs(config).setup(builder, request.job.name)) if is_job else []
    masker.add(_secrets_in(config, masker.finder, setup))
    steps = [step for step in steps if step.id not in left_out]
    if any(step.where == "container" for step in steps):
        steps = list(_in_container(builder, steps, outside, is_job=is_job))
    steps = _with_setup_ids([*setup, *steps])
    if not may_publish:
        steps = [step for step in steps if not step.publishes]

    validate(builder, steps)
    _check_cache_dir(builder, steps)
    variables = exported_variables(config, may_publish=may_publish)
    if refusal := container_refusal(config):
        builder.warnings.append(f"A run would be refused: {refusal.message} {refusal.hint}")
    warnings = (*config.warnings, *inner_cache.warnings(config), *dict.fromkeys(builder.warnings))
    return Plan(
        request, options, tuple(steps), may_publish, variables, masker, warnings, identity, passed_on, folders
    )


def _steps_left_out(builder: Builder, steps: Sequence[Step]) -> set[str]:
    """Return the IDs of the steps that the request's shard does not have."""
    shard = builder.request.subset.shard
    if shard is None:
        return set()
    if shard.count > 1 and not sharding.split_steps(steps):
        builder.warnings.append("The job has no Bazel step that can be split, so shard 1 runs all of it.")
    return sharding.left_to_first_shard(steps) if shard.index > 1 else set()


def _check_cache_dir(builder: Builder, steps: Sequence[Step]) -> None:
    """Refuse a `cache.dir` that would be uploaded, and warn of one that goes unused."""
    config, cache = builder.config, builder.config.wanted_cache
    if cache is None:
        return
    around = (folder for folder in builder.options.mounts if config.output.is_relative_to(folder))
    for output in (config.output, *around):
        if cache.top.is_relative_to(output.resolve()) and not config.is_shared(output):
            raise UsageError(
                f"cache.dir is in the output folder, {output}, which pipelines upload. It may hold secrets.",
                "Set cache.dir to a folder outside it, such as .tfci-cache.",
            )
    if config.cache is None:
        builder.warnings.append(f"cache.dir is not used, because {cache.obstacle()} is no writable folder.")
    elif {call.disk_cache for call in bazel_calls(steps)} - {None, bazel_flags.kept_disk_cache(config)}:
        builder.warnings.append("A step has a --disk_cache of its own, so its results are not in cache.dir.")


def job_steps(config: Config, request: Request) -> list[Step]:
    """Return a job's own steps, whole, for a run that does not publish."""
    builder = Builder(config, request, DEFAULT_OPTIONS, may_publish=False)
    return _with_ids(list(registry.function_of(config, request.job)(builder)))


def _with_ids(steps: Sequence[Step]) -> list[Step]:
    """Give a job's own steps their IDs."""
    has_tests = any(verb_of(step) in TESTING_VERBS and not is_optional(step) for step in steps)
    main_verbs = TESTING_VERBS if has_tests else ("build",)
    counts: Counter[StepKind] = Counter()
    numbered = []
    for step in steps:
        kind: StepKind = "other"
        if is_optional(step):
            kind = "optional"
        elif verb_of(step) in main_verbs:
            kind = "main"
        elif verb_of(step) == "build":
            kind = "build"
        counts[kind] += 1
        numbered.append(replace(step, id=step_id(kind, counts[kind])))
    return numbered


def _with_setup_ids(steps: Sequence[Step]) -> list[Step]:
    """Give IDs to the steps that were put around the job's own."""
    numbers = itertools.count(1)
    return [step if step.id else replace(step, id=step_id("setup", next(numbers))) for step in steps]


def _fingerprint(builder: Builder, job: JobFunction, steps: Sequence[Step], masker: Masker) -> str:
    """Return the whole job's fingerprint. The flags with which tfci repeats tests are no part of it."""
    if builder.options.extra_bazel_flags:
        options = replace(builder.options, extra_bazel_flags=())
        steps = list(job(Builder(builder.config, builder.request, options, may_publish=builder.may_publish)))
    return fingerprint.of_steps(builder.config, steps, masker)


def _narrowed(builder: Builder, job: JobFunction, whole: Sequence[Step]) -> list[Step]:
    """Return a job's steps, each with the targets of the request's subset, or else of its selection."""
    request, known = builder.request, {step.id for step in whole}
    if request.subset.only and step_id("main", 1) not in known:
        raise UsageError(f"The job '{request.job.name}' builds and tests nothing that --only could narrow.")
    if not known.issuperset(request.subset.steps):
        raise UsageError("The job no longer has the step that failed.", "Run it whole.")

    @cache
    def planned_with(verb: str, targets: StepTargets) -> list[Step]:
        config, options = builder.config, builder.options
        return list(job(Builder(config, request, options, may_publish=False, narrowed={verb: targets})))

    steps = []
    for position, step in enumerate(whole):
        targets, verb = request.subset.targets_of(step.id), verb_of(step)
        if targets.is_all and request.affected:
            targets = request.affected.subset.targets_of(step.id)
        if targets.is_all:
            steps.append(step)
        elif targets:
            steps.append(replace(planned_with(verb, targets)[position], id=step.id))
        else:
            steps.append(
                Command(f"{step.name}: nothing is affected", (), "host", bazel=BazelCall(verb), id=step.id)
            )
    return steps


def _without_skipped(subset: Subset, steps: list[Step]) -> list[Step]:
    """Leave out the steps around a subset's own that it skips."""
    positions = [at for at, step in enumerate(steps) if step.id in subset.steps]
    if not positions:
        return steps
    earlier, own, later = (
        steps[: positions[0]],
        steps[positions[0] : positions[-1] + 1],
        steps[positions[-1] + 1 :],
    )
    if subset.skips_earlier:
        earlier = [step for step in earlier if verb_of(step) not in TESTING_VERBS]
    return [*earlier, *own, *(_clean_up_steps(later) if subset.skips_later else later)]


def _clean_up_steps(steps: Sequence[Step]) -> list[Step]:
    """Return the `always` steps, apart from the groups that build or test."""
    testing = {
        step.always[:1]
        for step in steps
        if isinstance(step, Command) and (step.junit or verb_of(step) in ("build", *TESTING_VERBS))
    }
    return [step for step in steps if step.always and step.always[:1] not in testing]


def disk_cache_in_force(config: Config) -> Path | None:
    """Return the disk cache that a configuration gives every build."""
    builder = Builder(config, Request(ANY), DEFAULT_OPTIONS, may_publish=False)
    return disk_cache_of([builder.build("", "build")])


def _secrets_in(config: Config, finder: Finder, steps: Iterable[Step]) -> Iterator[str]:
    """Yield the secrets in the commands' own variables, and in the headers that their Bazel configs send."""
    for step in steps:
        if not isinstance(step, Command):
            continue
        yield from finder.in_variables(step.env)
        if step.bazel and step.bazel.verb in step.argv:
            flags = arguments.parse(config.rc.flags_in_force(step.line.verb, step.line.words))
            yield from finder.in_arguments(arguments.words_of(one for one in flags if "header" in one.name))


def _in_container(
    builder: Builder, steps: Sequence[Step], outside: Sequence[NamedFolder], *, is_job: bool
) -> Steps:
    """Get the image, start a container that sees the run's folders and caches, and run some steps."""
    config, docker = builder.config, builder.settings.docker
    yield from _image_steps(builder, push=is_job)
    folders = (config.output, *builder.options.mounts, *([config.cache.downloads] if config.cache else []))
    caches = Caches(config, steps, folders)
    whole = (one for one in (*folders, *caches.disk_caches) if one not in caches.split_disk_caches)
    output = bazel_flags.own_output_folder(config)
    start = actions.StartContainer(
        image=_pinned_image(builder) or builder.required_text("docker.image"),
        platform=docker_args.platform(docker.args, config.environ),
        arguments=docker_args.located(docker.args, config.checkout),
        package_lists=docker.packages,
        as_root=docker.root,
        folders=tuple(map(str, whole)),
        disk_caches=tuple(map(str, caches.split_disk_caches)),
        outside_markers=outside_folders.markers(config, outside),
        may_see_more=not is_job,
        home_rc=(*caches.home_rc(), *inner_cache.home_rc(config)),
        bazel_output=str(output) if output and not bazel_flags.is_mounted(config, output) else None,
        shared_output_base=bazel_flags.shared_output_base(config),
        has_output_user_root=bool(last_value(config.rc.startup_flags(), "--output_user_root")),
    )
    yield builder.action("start the container", start)
    yield from map(caches.with_salt, steps)


def _pinned_image(builder: Builder) -> str:
    """Return the request's image by its digest, if it is the one that the settings would pull."""
    docker = builder.settings.docker
    name, _, digest = builder.request.image.partition("@")
    if not digest or name != docker.image or docker.rebuild:
        return ""
    return f"{re.sub(r':[^:/]*$', '', name)}@{digest}"


def _image_steps(builder: Builder, *, push: bool) -> Steps:
    """Get the image as the settings say."""
    docker, keep_image = builder.settings.docker, builder.options.keep_image
    image = builder.required_text("docker.image")
    platform = docker_args.platform(docker.args, builder.config.environ)
    if "PATH" in builder.settings.export and path_in_container(builder.config) is None:
        builder.warnings.append(
            "A shell profile replaces PATH, which has no effect in the container. "
            'To extend the image\'s, write PATH="$PATH:FOLDER".'
        )
    if pinned := _pinned_image(builder):
        pull = actions.PullImage(
            image=pinned, platform=platform, only_if_missing=True, may_fail=False, backoff=docker.pull_backoff
        )
        yield builder.action("pull the image", pull)
    elif docker.pull:
        pull = actions.PullImage(
            image=image,
            platform=platform,
            only_if_missing=keep_image,
            may_fail=docker.rebuild,
            backoff=docker.pull_backoff,
        )
        yield builder.action("pull the image", pull)
    if docker.rebuild:
        arguments = builder.required_words("docker.rebuild_args")
        build = actions.BuildImage(
            image=image, platform=platform, arguments=arguments, only_if_missing=keep_image
        )
        yield builder.action("build the image", build)
        if docker.push and push:
            yield builder.action(
                "push the image", actions.PushImage(image=image, backoff=docker.pull_backoff)
            )
