"""From a job's name to its plan, or to the reasons that it cannot run."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from tfci.checkout import SHELL_CI
from tfci.errors import Mistakes, UsageError, did_you_mean
from tfci.jobs import custom, image, libtensorflow, suites, upload, wheel
from tfci.jobs.steps import BUILDING_VERBS, Builder, Steps
from tfci.plan import Command, Plan, Request, Step, describe
from tfci.profiles.catalog import Catalog
from tfci.profiles.config import PUBLISHING_SWITCHES, Config
from tfci.profiles.settings import SETTINGS
from tfci.profiles.values import GAP

Job = Callable[[Builder], Steps]
SCRIPT, SHELL_COMMAND = "--script", "--command"
_FOR_ALL: dict[str, Job] = {"any": suites.any_targets, "debug_tfci": suites.debug_tfci}
# Another project gets one of these by giving the setting that stands beside it.
_WITH_SETTING: dict[str, tuple[Job, str]] = {
    "pycpp": (suites.pycpp, "pycpp.config"),
    "wheel": (wheel.wheel, "wheel.target"),
    "libtensorflow": (libtensorflow.libtensorflow, "library.build_config"),
    "installer_wheel": (wheel.installer_wheel, "installer.args"),
    "upload": (upload.upload, "staging.uri"),
    "code_check_full": (suites.code_check_full, "checks.full"),
    "code_check_changed_files": (suites.code_check_changed_files, "checks.changed_files"),
    "requirements": (suites.requirements, "requirements.args"),
}
BUILT_IN = _FOR_ALL | {name: job for name, (job, _) in _WITH_SETTING.items()}


def jobs_of(catalog: Catalog) -> dict[str, str]:
    """The jobs worth offering in this checkout, with their descriptions."""
    is_tensorflow = bool(catalog.base())
    given = {assignment.key for assignment in catalog.project.settings.assignments}
    fitting = [name for name, (_, key) in _WITH_SETTING.items() if is_tensorflow or key in given]
    own = {name: str(table.data.get("description", "")) for name, table in catalog.project.jobs.items()}
    return dict(
        sorted(({name: BUILT_IN[name].__doc__ or "" for name in (*_FOR_ALL, *fitting)} | own).items())
    )


def job_menu(catalog: Catalog) -> str:
    return "The jobs are:" + "".join(
        f"\n  {name:<26}{text}".rstrip() for name, text in jobs_of(catalog).items()
    )


def job_of_script(name: str) -> str | None:
    """`ci/official/wheel.sh` names the job `wheel`."""
    path = PurePosixPath(name.replace("\\", "/"))
    ours = path.parent.name == "" or path.parent.as_posix().endswith(SHELL_CI)
    return path.stem if ours and path.suffix == ".sh" and path.stem in BUILT_IN else None


def make_plan(config: Config, request: Request) -> Plan:
    builder = Builder(config, request)
    job = _job(config, request.job)
    steps = list(job(builder))
    if request.only:
        steps = _narrowed(config, request, job, steps)
    if any(step.where == "container" for step in steps):
        steps[:0] = image.container(builder)
    steps[:0] = custom.from_specs(builder, config.settings.host.setup)
    if request.only or not config.may_publish:
        steps = [step for step in steps if not step.publishes]
    _refuse(config, request, steps)
    return Plan(request, tuple(steps))


def _narrowed(config: Config, request: Request, job: Job, steps: list[Step]) -> list[Step]:
    verbs = {call.verb for call in Plan(request, tuple(steps)).bazel_calls}
    verb = next((verb for verb in ("test", "coverage", "build") if verb in verbs), None)
    if verb is None:
        raise UsageError(f"The job '{request.job}' builds and tests nothing that --only could narrow.")
    narrowed = list(job(Builder(config, request, verb)))
    places = [at for at, s in enumerate(steps) if isinstance(s, Command) and s.bazel and s.bazel.verb == verb]
    others = [at for number, at in enumerate(places) if request.only_step not in (None, number)]
    if others == places:
        raise UsageError(f"The job '{request.job}' no longer has the step that failed.", "Run it whole.")
    return [step for at, step in enumerate(narrowed) if at not in others]


def container_plan(config: Config) -> Plan:
    """Only what `exec` and `shell` need: an image, and its container."""
    request = Request("exec", keep_image=True)
    steps = list(image.container(Builder(config, request))) if config.settings.docker.enable else []
    steps = [step for step in steps if not step.publishes]
    _refuse(config, request, steps)
    return Plan(request, tuple(steps))


def sharing_disk_cache(config: Config) -> tuple[tuple[str, ...], tuple[Path, ...]]:
    """The overrides and mounts that give a run with another output folder or checkout this one's cache."""
    call = Builder(config, Request("any")).build("", "build").bazel
    if not (call and call.disk_cache):
        return (), ()
    return (f"bazel.args+={shlex.quote(f'--disk_cache={call.disk_cache}')}",), (call.disk_cache,)


def _job(config: Config, name: str) -> Job:
    if spec := config.jobs.get(name):
        return lambda builder: custom.from_specs(builder, spec.steps)
    if job := (BUILT_IN | {SCRIPT: custom.script, SHELL_COMMAND: custom.shell_command}).get(name):
        return job
    advice = did_you_mean(name, jobs_of(config.catalog))
    raise UsageError(f"There is no job '{name}'.{advice}", "" if advice else job_menu(config.catalog))


def _refuse(config: Config, request: Request, steps: Sequence[Step]) -> None:
    problems = [*_gaps(config, request, steps), *_uncaptured(steps), *_unknown_switches(config, request.job)]
    takes_arguments = request.job not in config.jobs and request.job not in ("upload", "debug_tfci")
    builds = any(isinstance(s, Command) and s.bazel and s.bazel.verb in BUILDING_VERBS for s in steps)
    if request.arguments and not (takes_arguments or builds):
        problems.append(f"The job '{request.job}' has no Bazel step to take the arguments after --.")
    if problems:
        raise Mistakes(problems)


def _gaps(config: Config, request: Request, steps: Sequence[Step]) -> Iterator[str]:
    text = json.dumps([str(config.output), *map(describe, steps)], ensure_ascii=False)
    for name in dict.fromkeys(GAP.findall(text)):
        needs = f"The job '{request.job}' needs"
        if name == "commit":
            yield f"{needs} the commit, but {config.checkout.root} is not a git checkout with one."
        elif name.startswith("env."):
            yield f"{needs} the variable {name.removeprefix('env.')}, which is not set."
        elif name in ("staging.uri", *PUBLISHING_SWITCHES) and not config.may_publish:
            yield f"{needs} {name}, but this run may not publish. Leave out no_upload."
        elif name in SETTINGS:
            providers = config.providers(name)
            way = f"Add one of the profiles {', '.join(providers)}" if providers else "Set it in tfci.toml"
            yield f"{needs} {name} ({SETTINGS[name].variable}). {way}, or pass --set {name}=VALUE."


def _uncaptured(steps: Sequence[Step]) -> Iterator[str]:
    commands = [step for step in steps if isinstance(step, Command)]
    names = [command.capture for command in commands]
    for at, command in enumerate(commands if any(names) else ()):
        for name in re.findall(r"\{\{([A-Z_0-9]+)\}\}", " ".join(command.argv)):
            if name not in names[:at]:
                yield f"No step before '{command.name}' captures {name}.{did_you_mean(name, names[:at])}"


def _unknown_switches(config: Config, job: str) -> Iterator[str]:
    """A branch may have a step that tfci lacks. Leaving it out would be a false pass."""
    if job in config.jobs or job not in BUILT_IN:
        return
    for name, value in config.settings.export.items():
        if not (re.fullmatch(r"TFCI_\w+_ENABLE", name) and value == "1"):
            continue
        helpers = ["setup", "setup_docker"] + ["setup_macos"] * (config.system == "macos")
        helpers += ["rename_and_verify_wheels"] * (job == "wheel")
        for script in (f"{SHELL_CI}/{job}.sh", *(f"{SHELL_CI}/utilities/{helper}.sh" for helper in helpers)):
            if name in (config.checkout.text(script) or ""):
                yield f"{name} asks {script} for a step that tfci cannot do. Set it to 0 to go without."
