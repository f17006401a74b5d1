"""The reasons for which a plan is refused before its first step."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass

from tfci.errors import CannotRun, ConfigErrors, did_you_mean
from tfci.jobs import script_steps
from tfci.jobs.builder import Builder
from tfci.jobs.registry import built_in_job
from tfci.plan import Command, Step
from tfci.profiles.config import Config
from tfci.profiles.settings import SETTINGS
from tfci.profiles.values import UNSET_MARKER
from tfci.request import Job, NamedJob, Program, Script, kind_of


def validate(builder: Builder, steps: Sequence[Step]) -> None:
    """Raise ConfigErrors with every reason that the steps cannot run, and warn of those that they lack."""
    config, job = builder.config, builder.request.job
    if isinstance(job, Program):
        steps = steps[:-1]  # A program's words are passed on as they are.
    missing = dict.fromkeys([*builder.missing_settings, *_unset_references((str(config.output), *steps))])
    if _passes_date(config, steps):
        missing.pop("version.fields", None)
    built_in_jobs = [job.name] if built_in_job(config, job) else dict.fromkeys(builder.built_in_jobs)
    problems = [
        *(f"{_subject(job)} needs {need}" for name in missing if (need := _describe_missing(builder, name))),
        *_uncaptured_placeholders(steps),
        *(problem for name in built_in_jobs for problem in script_steps.unsupported_switches(config, name)),
    ]
    for name in built_in_jobs:
        builder.warnings += script_steps.unknown_steps(config.catalog, name, config.system)
    if builder.request.arguments and not builder.has_taken_arguments:
        advice = " Give a run step `args = true`." if job.name in config.jobs else ""
        problems.append(f"{_subject(job)} has no Bazel step to take the arguments after --.{advice}")
    if builder.request.mode == "build" and not any(kind_of(step.id) == "main" for step in steps):
        problems.append(f"{_subject(job)} has no Bazel build or test, so --mode build does not apply.")
    if builder.request.preview and not (job.name == "upload" and built_in_job(config, job)):
        problems.append("--preview is for the built-in job 'upload'. For another job, pass --dry-run.")
    if problems:
        raise ConfigErrors(problems)


def _passes_date(config: Config, steps: Sequence[Step]) -> bool:
    """Return whether a command is given a nightly's date, so that no file has to be bumped."""
    texts = list(config.settings.export.values())
    for step in steps:
        if isinstance(step, Command):
            texts += [*step.argv, *step.env.values()]
    date = config.settings.version.date
    return bool(date) and any(date in text for text in texts)


def _subject(job: Job) -> str:
    if isinstance(job, NamedJob):
        return f"The job '{job.name}'"
    return f"The script {job.name}" if isinstance(job, Script) else "The command"


def _unset_references(value: object) -> Iterator[str]:
    """Yield the names in references, such as `${env.NAME}`, that are unset and that these steps use."""
    if isinstance(value, str):
        yield from UNSET_MARKER.findall(value)
    elif isinstance(value, dict):
        yield from _unset_references(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _unset_references(item)
    elif is_dataclass(value):
        yield from _unset_references(list(vars(value).values()))


def _describe_missing(builder: Builder, name: str) -> str | None:
    """Say what is missing and how to give it, or return None for text that only looks like a marker."""
    config = builder.config
    if name == "commit":
        checkout = config.checkout
        return f"the commit, but {checkout.git_refusal or f'{checkout.root} is not a git checkout with one.'}"
    if name.startswith("env."):
        return f"the variable {name.removeprefix('env.')}, which is not set."
    if name == "staging.uri" and config.no_publish_profile:
        return f"{name}, but this run may not publish. Leave out {config.no_publish_profile}."
    if name == "version.fields":
        return f"{name}, to bump a nightly's version, or a flag that gives ${{version.date}} to the build."
    if name not in SETTINGS:
        return None
    profiles = config.profiles_that_set(name)
    advice = f"Add one of the profiles {', '.join(profiles)}" if profiles else "Set it in tfci.toml"
    return f"{name} ({SETTINGS[name].variable}). {advice}, or pass --set {name}=VALUE."


def _uncaptured_placeholders(steps: Sequence[Step]) -> Iterator[str]:
    commands = [step for step in steps if isinstance(step, Command)]
    captures = [command.capture for command in commands]
    if not any(captures):
        return  # Then `{{NAME}}` is the job's own text.
    for index, command in enumerate(commands):
        earlier = captures[:index]
        for name in re.findall(r"\{\{([A-Z_0-9]+)\}\}", " ".join([*command.argv, *command.env.values()])):
            if name not in earlier:
                yield f"No step before '{command.name}' captures {name}.{did_you_mean(name, earlier)}"


def container_refusal(config: Config) -> CannotRun | None:
    """Return why no machine can start the container that the settings ask for, if that is so."""
    if config.settings.docker.enable and config.system != "linux":
        return CannotRun(f"tfci cannot run containers on {config.system}.", "Add the profile no_docker.")
    return None
