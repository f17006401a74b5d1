"""Where a configuration can hold secrets: its settings, its jobs and Bazel's rc files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.bazel.rc import RcFiles
from tfci.errors import UsageError
from tfci.masking import Finder
from tfci.profiles import project_vars
from tfci.profiles.resolver import SettingChange
from tfci.profiles.settings import Settings, setting
from tfci.profiles.specs import JobSpec, StepSpec


def in_settings(
    finder: Finder, settings: Settings, changes: Mapping[str, Sequence[SettingChange]]
) -> Iterator[str]:
    """Yield the secrets in the settings. Overridden values count too, since `env --explain` shows them."""
    yield from finder.in_variables(settings.variables())
    for step in (*settings.host.setup, *settings.wheel.setup):
        yield from _in_step(finder, step)
    for key, assignments in changes.items():
        for change in assignments:
            yield from _in_setting(finder, key, change.value)


def _in_setting(finder: Finder, key: str, value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from finder.in_variables({setting(key).variable.removeprefix(project_vars.PREFIX): value})
    elif isinstance(value, tuple | list):
        words = [word for word in value if isinstance(word, str)]
        if key == "remote.headers":
            words = [f"--remote_header={header}" for header in words]
        elif "index_args" in key:
            words = ["twine", *words]  # To twine, -p is the password.
        yield from finder.in_arguments(words)


def in_jobs(finder: Finder, jobs: Iterable[JobSpec]) -> Iterator[str]:
    """Yield the secrets that the steps of some jobs spell out."""
    for job in jobs:
        for step in job.steps:
            yield from _in_step(finder, step)


def _in_step(finder: Finder, step: StepSpec) -> Iterator[str]:
    yield from finder.in_variables(step.env)
    yield from finder.in_arguments(step.bazel)
    yield from finder.in_script(step.run) if isinstance(step.run, str) else finder.in_arguments(step.run)


def in_rc_files(finder: Finder, files: RcFiles) -> Iterator[str]:
    """Yield the secrets in rc files. A config may go unused, so its headers must look like secrets."""
    for_configs = replace(finder, sends_headers=False)
    for section in files.sections:
        if section.head != "try-import":
            yield from (for_configs if ":" in section.head else finder).in_arguments(section.words)


def in_host_rc_files(finder: Finder, root: Path, home: Path) -> Iterator[str]:
    """Yield the secrets in the host's own rc files, which a job with a container may mount or use there."""
    try:
        files = RcFiles(root, ["--noworkspace_rc"], home)
    except UsageError:  # That is no fault of a job which does not read them.
        return
    yield from in_rc_files(replace(finder, sends_headers=False), files)
