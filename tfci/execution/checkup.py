"""What `tfci doctor` checks. It pulls nothing."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tfci.bazel import arguments
from tfci.checkout import cache_home
from tfci.errors import CannotRun, TfciError, did_you_mean
from tfci.execution import runner
from tfci.execution.engine import Engine, program
from tfci.jobs.planning import container_plan
from tfci.profiles.config import Config
from tfci.units import format_size

_LOW_SPACE, _NO_SPACE = 20 << 30, 1 << 30


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
    fix: str = ""


def findings(config: Config) -> Iterator[Finding]:
    found = (
        list(_container(config))
        if config.settings.docker.enable
        else [Finding("engine", "skipped", "Jobs run on the host.")]
    )
    yield from found
    if all(finding.status in ("ok", "skipped") for finding in found):
        yield _bazel(config)
    else:
        yield Finding("bazel", "skipped", "There is no container to look in yet.")
    yield from _disks(config)
    yield from _configs(config)


def _container(config: Config) -> Iterator[Finding]:
    docker = config.settings.docker
    try:
        program()
        engine = Engine(docker.timeout)
        with engine.calling():
            info = engine.api.info()
        image = engine.image(docker.image) if docker.image else None
    except CannotRun as error:
        yield Finding("engine", "failed", error.message, error.hint or "Check Docker's configuration.")
        return
    yield Finding("engine", "ok", f"Docker {info['ServerVersion']} at {engine.endpoint}")
    if image:
        yield Finding("image", "ok", f"{docker.image} ({image['Id'][:19]})")
    elif docker.image and (docker.pull or docker.rebuild):
        yield Finding("image", "warning", f"{docker.image} is not here yet.", "The first run gets it.")
    else:
        yield Finding(
            "image",
            "failed",
            f"There is no image '{docker.image}'.",
            "Build it, or set docker.image and docker.pull.",
        )
    if not re.search(r"--gpus|nvidia", " ".join(docker.args)):
        yield Finding("gpu", "skipped", "docker.args asks for no GPU.")
    elif "nvidia" in (info.get("Runtimes") or ()) or shutil.which("nvidia-container-runtime-hook"):
        yield Finding("gpu", "ok", "NVIDIA's container runtime is installed.")
    else:
        fix = "Install the NVIDIA Container Toolkit, or build without a GPU: --set docker.args="
        yield Finding(
            "gpu", "failed", "docker.args asks for a GPU, but the engine has no NVIDIA runtime.", fix
        )


def _bazel(config: Config) -> Finding:
    place = "the image" if config.settings.docker.enable else "this machine"
    try:
        runner.check_runnable(config, container_plan(config))
    except TfciError as error:
        return Finding("bazel", "failed", error.message, error.hint or "Mend that first.")
    result, output = runner.ask(config, ["bazel", "--version"])
    if result.verdict == "error":
        message, _, fix = result.message.rpartition("\n")
        return Finding("bazel", "failed", message or fix, fix)
    if not (found := re.search(r"(?m)^bazel (\d[\w.]*)", output)):
        said = output.strip().rpartition("\n")[2]
        return Finding(
            "bazel", "failed", f"Bazel does not run in {place}: {said}", f"Install Bazelisk in {place}."
        )
    wanted = next(iter((config.checkout.text(".bazelversion") or "").split()), "")
    if re.fullmatch(r"\d+\.\d+\.\d+", wanted) and wanted != found[1]:
        fix = f"Install Bazelisk in {place}, or Bazel {wanted}."
        return Finding("bazel", "warning", f"Bazel is {found[1]}, but .bazelversion asks for {wanted}.", fix)
    return Finding("bazel", "ok", f"Bazel {found[1]} in {place}")


def _disks(config: Config) -> Iterator[Finding]:
    existing = (next(p for p in (f, *f.parents) if p.exists()) for f in (cache_home(), config.output))
    for folder in {folder.stat().st_dev: folder for folder in existing}.values():
        free = shutil.disk_usage(folder).free
        message = f"{format_size(free)} free in {folder}"
        if free >= _LOW_SPACE:
            yield Finding("disk", "ok", message)
        else:
            fix = "Free some with `tfci clean --all`, or move XDG_CACHE_HOME or output.dir to a larger disk."
            yield Finding("disk", "failed" if free < _NO_SPACE else "warning", message, fix)


def _configs(config: Config) -> Iterator[Finding]:
    s, defined = config.settings, config.rc.configs
    in_jobs = [word for job in config.jobs.values() for step in job.steps for word in step.bazel]
    suites = [s.pycpp.config, s.wheel.test_config * s.wheel.test] if s.bazel.config_prefix else []
    needed = [*s.bazel.args, *in_jobs]
    # A suite's config matters only to its own job.
    for words, status in ((needed, "failed"), ([f"--config={name}" for name in suites if name], "warning")):
        for name in dict.fromkeys(arguments.values(words, "--config")):
            flags = config.rc.flags_in_force("test", [f"--config={name}"])
            if missing := [inner for inner in arguments.values(flags, "--config") if inner not in defined]:
                message = f"No rc file defines '{missing[0]}'.{did_you_mean(missing[0], defined)}"
                fix = "Define it in .bazelrc, or drop the profile that uses it (see `tfci env --explain`)."
                yield Finding("config", "failed" if status == "failed" else "warning", message, fix)
            else:
                yield Finding("config", "ok", f"--config={name}")
