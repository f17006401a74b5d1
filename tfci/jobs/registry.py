"""The built-in jobs, and finding the function that plans a job."""

import os
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import assert_never

from tfci.errors import UsageError, did_you_mean
from tfci.jobs.builder import Builder, JobFunction, Steps
from tfci.jobs.builtin import libtensorflow, suites, upload, wheel
from tfci.jobs.own_jobs import OwnJobs
from tfci.profiles.catalog import Catalog
from tfci.profiles.config import Config
from tfci.request import Job, NamedJob, Program, Script, ShellCommand
from tfci.workspace.checkout import SHELL_CI


@dataclass(frozen=True)
class BuiltInJob:
    """A job that comes with tfci. Its function's docstring is its description in the list of jobs."""

    function: JobFunction
    offered_with: str | None = None  # Outside TensorFlow, list it only if tfci.toml gives this setting.


BUILT_IN = {
    "any": BuiltInJob(suites.any_targets),
    "code_check_changed_files": BuiltInJob(suites.code_check_changed_files, "checks.changed_files"),
    "code_check_full": BuiltInJob(suites.code_check_full, "checks.full"),
    "debug_tfci": BuiltInJob(suites.debug_tfci),
    "installer_wheel": BuiltInJob(wheel.installer_wheel, "installer.args"),
    "libtensorflow": BuiltInJob(libtensorflow.libtensorflow, "library.build_config"),
    "pycpp": BuiltInJob(suites.pycpp, "pycpp.config"),
    "requirements": BuiltInJob(suites.requirements, "requirements.args"),
    "upload": BuiltInJob(upload.upload, "staging.uri"),
    "wheel": BuiltInJob(wheel.wheel, "wheel.target"),
}


def built_in_job(config: Config, job: Job) -> BuiltInJob | None:
    """Return the built-in job that is meant, if any. A project's own job of the same name wins."""
    if isinstance(job, NamedJob) and job.name not in config.jobs:
        return BUILT_IN.get(job.name)
    return None


def own_jobs(config: Config) -> OwnJobs:
    """Return the planner of the project's own steps."""
    return OwnJobs(config.jobs, {name: job.function for name, job in BUILT_IN.items()})


def function_of(config: Config, job: Job) -> JobFunction:
    """Return the function that yields a job's steps."""
    if built_in := built_in_job(config, job):
        return built_in.function
    match job:
        case NamedJob(name):
            if name not in config.jobs:
                advice = did_you_mean(name, offered_jobs(config.catalog))
                hint = "" if advice else job_menu(config.catalog)
                raise UsageError(f"There is no job '{name}'.{advice}", hint)
            return lambda builder: own_jobs(config).job(builder, name)
        case Script(name):
            return lambda builder: _script_steps(builder, name)
        case ShellCommand(text):
            return lambda builder: _shell_command_steps(builder, text)
        case Program(name):
            return lambda builder: _program_steps(builder, name)
        case _:
            assert_never(job)


def offered_jobs(catalog: Catalog) -> dict[str, str]:
    """Return the jobs to list and complete in this checkout, with their descriptions."""
    is_tensorflow = bool(catalog.base())
    given = {assignment.key for assignment in catalog.project.settings.assignments}
    jobs = {
        name: job.function.__doc__ or ""
        for name, job in BUILT_IN.items()
        if is_tensorflow or job.offered_with is None or job.offered_with in given
    }
    jobs |= {name: str(table.data.get("description", "")) for name, table in catalog.project.jobs.items()}
    return dict(sorted(jobs.items()))


def job_menu(catalog: Catalog) -> str:
    """Return the list of jobs, as the hint of an error."""
    rows = (f"  {name:<26}{description}".rstrip() for name, description in offered_jobs(catalog).items())
    return "\n".join(["The jobs are:", *rows])


def job_of_script(name: str) -> NamedJob | None:
    """Return the built-in job that replaces one of TensorFlow's scripts, such as `ci/official/wheel.sh`."""
    path = PurePosixPath(name.replace("\\", "/"))
    in_shell_ci = path.parent.name == "" or path.parent.as_posix().endswith(SHELL_CI)
    if in_shell_ci and path.suffix == ".sh" and path.stem in BUILT_IN:
        return NamedJob(path.stem)
    return None


def _script_steps(builder: Builder, name: str) -> Steps:
    """Run a script with the request's arguments."""
    root = builder.config.checkout.root
    path = root / name
    if not path.is_file():
        raise UsageError(f"There is no script {path}.")
    if builder.where == "container" and not path.is_relative_to(root):
        raise UsageError(f"The container cannot see {path}.", "Move it into the checkout, or add no_docker.")
    step = builder.command(path.name, *_interpreter(builder, path), str(path), *builder.take_arguments())
    # A script sees the publishing switches, and may act on them.
    settings = builder.settings
    switch_is_on = settings.staging.enable or settings.upload.storage or settings.upload.index
    yield replace(step, publishes=builder.may_publish and switch_is_on)


def _interpreter(builder: Builder, path: Path) -> list[str]:
    """Return the words that must precede a script, which are none if it is executable."""
    if os.access(path, os.X_OK):
        return []
    first_line = (builder.config.checkout.text(str(path)) or "").partition("\n")[0]
    return first_line[2:].split() if first_line.startswith("#!") else ["sh"]


def _shell_command_steps(builder: Builder, text: str) -> Steps:
    yield builder.command("the command", "sh", "-c", text)


def _program_steps(builder: Builder, name: str) -> Steps:
    yield builder.command(name, name, *builder.take_arguments())
