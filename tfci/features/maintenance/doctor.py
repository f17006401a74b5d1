"""The checks of `tfci doctor`. They pull nothing."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.bazel import arguments, version
from tfci.errors import CannotRun, TfciError, did_you_mean
from tfci.execution.containers import entrypoint
from tfci.execution.containers.endpoint import require_program
from tfci.execution.containers.engine import Engine, ImageInfo
from tfci.execution.containers.images import described
from tfci.execution.subrunner import OutputCollector, run_commands, where_jobs_run
from tfci.features.maintenance import gpu_check
from tfci.jobs import docker_args
from tfci.jobs.builder import BUILDING_VERBS
from tfci.profiles.config import Config
from tfci.profiles.settings import Docker
from tfci.request import RunOptions
from tfci.system import root_files
from tfci.util.findings import Finding, Status
from tfci.util.units import format_size
from tfci.workspace import git
from tfci.workspace.checkout import cache_home

_LOW_SPACE, _NO_SPACE = 20 << 30, 1 << 30

# git got --diff-merges in 2.31. The others are the oldest that tfci is tested with.
MINIMUM_VERSIONS = {"git": "2.31", "bazel": "7", "docker": "20.10", "podman": "4.3"}


def findings(config: Config) -> Iterator[Finding]:
    """Run every check, and yield what each finds, masked."""
    return map(config.new_masker().data, _all_checks(config))


def _all_checks(config: Config) -> Iterator[Finding]:
    owners = _check_owners(config)
    if config.settings.docker.enable:
        container = _check_container(config, owners)
    else:
        container = [Finding("engine", Status.SKIPPED, "Jobs run on the host.")]
    yield _check_git()
    yield from container
    yield owners
    if owners.status is Status.FAILED:
        yield Finding("bazel", Status.SKIPPED, "Root's files are in the way.")
    elif _can_start(container):
        yield _check_bazel(config)
    else:
        yield Finding("bazel", Status.SKIPPED, "There is no container to look in yet.")
    yield from _check_disks(config)
    yield from _check_configs(config)


def _can_start(container: Sequence[Finding]) -> bool:
    """Return whether a container can start with no pull. An old engine is worth a try."""
    return not any(
        finding.status is Status.FAILED or (finding.check, finding.status) == ("image", Status.WARNING)
        for finding in container
    )


def _check_container(config: Config, owners: Finding) -> list[Finding]:
    docker = config.settings.docker
    platform = docker_args.platform(docker.args, config.environ)
    try:
        engine = Engine(docker.engine, docker.timeout)
        require_program(engine.program)
        info = engine.info()
        image = engine.image(docker.image, platform) if docker.image else None
    except CannotRun as error:
        return [
            Finding(
                "engine", Status.FAILED, error.message, fix=error.hint or "Check the engine's configuration."
            )
        ]
    found = [
        _check_version("engine", engine.program, info.version, f"Version {info.version} of {engine.title}"),
        _check_image(docker, platform, image),
    ]
    if image and (skipped := entrypoint.skipped(engine.program, docker.image or "", image, docker.args)):
        found.append(Finding("entry", Status.WARNING, skipped.message, fix=skipped.fix))
    return [*found, gpu_check.check(config, info, can_start=_can_start([*found, owners]))]


def _check_image(docker: Docker, platform: str, image: ImageInfo | None) -> Finding:
    if image:
        return Finding("image", Status.PASSED, f"{docker.image} ({image.id[:19]})")
    if docker.image and (docker.pull or docker.rebuild):
        message = f"{described(docker.image, platform)} is not here yet."
        return Finding("image", Status.WARNING, message, fix="The first run gets it.")
    fix = "Build it, or set docker.image and docker.pull."
    name = described(f"'{docker.image}'", platform)
    return Finding("image", Status.FAILED, f"There is no image {name}.", fix=fix)


def _check_owners(config: Config) -> Finding:
    root, output = config.checkout.root, config.output
    found = list(root_files.anywhere(root))
    if not output.is_relative_to(root):
        found += [*root_files.closed([output]), *root_files.anywhere(output)]
    if not found:
        return Finding("owners", Status.PASSED, "Root has left nothing in the way.")
    blocking = root_files.closed(path for path in found if path.is_relative_to(output))
    status = Status.FAILED if blocking else Status.WARNING
    return Finding("owners", status, root_files.describe(found), fix=root_files.advice(found))


def _check_bazel(config: Config) -> Finding:
    place = "in the image" if config.settings.docker.enable else "on this machine"
    output, command = OutputCollector(), where_jobs_run(config, "bazel", "--version")
    try:
        run_commands(config, [command], RunOptions(keep_image=True), [output])
    except TfciError as error:
        message, _, fix = str(error).partition("\n")
        return Finding("bazel", Status.FAILED, message, fix=fix or "Fix that first.")
    found = re.search(r"(?m)^bazel (\d[\w.]*)", output.text)
    if not found:
        last_line = output.text.strip().rpartition("\n")[2]
        message = f"Bazel does not run {place}: {last_line}"
        return Finding("bazel", Status.FAILED, message, fix=f"Install Bazelisk {place}.")
    if message := version.mismatch(config.checkout.root, found[1]):
        return Finding("bazel", Status.WARNING, message, fix=f"Install Bazelisk {place}, or that Bazel.")
    return _check_version("bazel", "bazel", found[1], f"Bazel {found[1]} {place}")


def _check_disks(config: Config) -> Iterator[Finding]:
    folders = map(_nearest_existing, (cache_home(), config.output))
    one_per_disk = {folder.stat().st_dev: folder for folder in folders}
    for folder in one_per_disk.values():
        free = shutil.disk_usage(folder).free
        message = f"{format_size(free)} free in {folder}"
        if free >= _LOW_SPACE:
            yield Finding("disk", Status.PASSED, message)
        else:
            fix = "Free some with `tfci clean --all`, or move XDG_CACHE_HOME or output.dir to a larger disk."
            yield Finding("disk", Status.FAILED if free < _NO_SPACE else Status.WARNING, message, fix=fix)


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def _check_configs(config: Config) -> Iterator[Finding]:
    settings = config.settings
    commands = [step.bazel for job in config.jobs.values() for step in job.steps if step.bazel]
    common = arguments.values(settings.bazel.args, "--config")
    verbs_by_config = {name: {"test"} for name in common}
    for verb, *words in commands:
        for name in (*(common if verb in BUILDING_VERBS else ()), *arguments.values(words, "--config")):
            verbs_by_config.setdefault(name, set()).add(verb)
    for name, verbs in verbs_by_config.items():
        yield _check_defined(config, name, sorted(verbs), Status.FAILED)
    if settings.bazel.config_prefix:
        suites = [settings.pycpp.config]
        if settings.wheel.test:
            suites.append(settings.wheel.test_config)
        # A suite's config matters only to its own job.
        yield from (_check_defined(config, name, ["test"], Status.WARNING) for name in suites if name)


def _check_defined(config: Config, name: str, verbs: Sequence[str], status_if_missing: Status) -> Finding:
    rc = config.rc
    for verb in verbs:
        for missing in arguments.values(rc.expansion(verb, name), "--config"):
            if missing in rc.configs:
                message = f"No rc file defines '{missing}' for `bazel {verb}`, only for other commands."
                fix = f"Define {verb}:{missing} in .bazelrc, or give the flag only to the steps that take it."
            else:
                message = f"No rc file defines '{missing}'.{did_you_mean(missing, rc.configs)}"
                fix = "Define it in .bazelrc, or drop the profile that uses it (see `tfci env --explain`)."
            return Finding("config", status_if_missing, message, fix=fix)
    return Finding("config", Status.PASSED, f"--config={name}")


def _check_version(check: str, program: str, version: str, description: str) -> Finding:
    """Return a finding that describes a program, and warns if its version is too old."""
    minimum = MINIMUM_VERSIONS[program]
    if _numbers(version) < _numbers(minimum):
        return Finding(check, Status.WARNING, description, fix=f"Upgrade {program} to {minimum} or later.")
    return Finding(check, Status.PASSED, description)


def _check_git() -> Finding:
    """Check the host's git. Jobs run without it, so its lack is only a warning."""
    try:
        version = git.version()
    except CannotRun as error:
        fix = f"Install git {MINIMUM_VERSIONS['git']} or later, for triage, bisection and --affected."
        return Finding("git", Status.WARNING, error.message, fix=fix)
    return _check_version("git", "git", version, f"git {version}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
