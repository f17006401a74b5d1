"""The tables inside settings and jobs: steps, version fields and size limits."""

import re
import string
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tfci.profiles.values import VARIABLE_NAME, FrozenModel, Scalar, Size, String

ActionName = Literal[
    "bump-nightly", "collect-wheels", "repair-wheels", "check-wheels", "install-wheels", "stage"
]
VERSION_PARTS = {
    "major": r"\d+",
    "minor": r"\d+",
    "patch": r"\d+",
    "suffix": r"(?:[-+.][\w.+-]+)?",
    "pep440_suffix": r"(?:(?:a|b|rc|\.dev|\.post)\d+)?",
    "date": r"\d{8}",
}
_PARTIAL_DOUBLE_STAR = re.compile(r"[^/]\*\*|\*\*[^/]")


class StepSpec(FrozenModel):
    """One step of a job. It has exactly one of `run`, `bazel`, `job` and `action`."""

    name: String = Field("", description="The step's name in the output and the reports.")
    run: String | tuple[String, ...] = Field(
        "", description="A command: a list of words, or text for `sh -ec`."
    )
    bazel: tuple[String, ...] = Field((), description="A Bazel verb and its arguments.")
    job: String = Field("", description="Another job, whose steps run in this one's place.")
    action: ActionName | None = Field(None, description="Work that tfci does itself.")
    files: tuple[String, ...] = Field(
        (), description="Globs for the files in the output folder that the `stage` action copies."
    )
    # The resolver validates it, and keeps only the steps for which it holds.
    condition: dict[str, Any] | None = Field(
        None, alias="if", description="The job has this step only if all of these conditions hold."
    )
    always: bool = Field(False, description="Run the step even after an earlier one has failed.")
    env: dict[str, Scalar] = Field({}, description="Further variables for the step's commands.")
    args: bool = Field(
        False, description="The step takes the arguments after `--`, and steps without this key do not."
    )
    junit: String | tuple[String, ...] = Field(
        (), description="Globs for the JUnit files that the step writes, from the checkout's root."
    )
    host: bool = Field(False, description="Run the step on the host even when there is a container.")
    root: bool = Field(False, description="Run the step as the container's root.")
    publishes: bool = Field(
        False, description="The step needs confirming, and a run that may not publish drops it."
    )
    capture: str = Field(
        "", pattern=r"^\w*$", description="A NAME. Later steps get this step's output in place of `{{NAME}}`."
    )
    secret: bool = Field(False, description="Mask what the step captures, whatever its NAME.")

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if sum(map(bool, (self.run, self.bazel, self.job, self.action))) != 1:
            raise ValueError("a step has exactly one of run, bazel, job and action")
        if self.action and (self.always or self.env or self.args):
            raise ValueError("always, env and args are not for an action")
        if self.job and self.name:
            raise ValueError("a job step has no name, since the job's steps keep their own")
        if self.junit and not (self.run or self.bazel):
            raise ValueError("junit is for a run or bazel step")
        if not self.run and (self.host or self.root or self.capture):
            raise ValueError("host, root and capture are for a run step")
        if self.secret and not self.capture:
            raise ValueError("secret is for a step that has capture")
        if self.files and self.action != "stage":
            raise ValueError("files is for the stage action")
        for pattern in self.files:
            if not pattern.strip("./") or pattern.startswith("/") or _PARTIAL_DOUBLE_STAR.search(pattern):
                raise ValueError(f"'{pattern}' is no pattern in the output folder; write *.zip or **/*.zip")
        return self

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        for name in self.env:
            if not VARIABLE_NAME.fullmatch(name):
                raise ValueError(f"'{name}' in env is not the name of a variable")
        if self.args and isinstance(self.run, str) and self.run and not re.search(r"\$\{?[@*1-9]", self.run):
            raise ValueError('with args, the text of run must say where they go: write "$@" there')
        for pattern in self.junit_patterns:
            if not pattern.strip("./") or _PARTIAL_DOUBLE_STAR.search(pattern):
                raise ValueError(
                    f"'{pattern}' is no pattern for JUnit files; write junit.xml or out/**/*.xml"
                )
        return self

    @property
    def junit_patterns(self) -> tuple[str, ...]:
        return (self.junit,) if isinstance(self.junit, str) else self.junit


class JobSpec(FrozenModel):
    """A job that a project defines."""

    description: String = Field("", description="What the job does, as the list of jobs shows it.")
    steps: tuple[StepSpec, ...] = Field(min_length=1, description="The job's steps, in order.")


def reachable_steps(jobs: Mapping[str, JobSpec], steps: Iterable[StepSpec]) -> Iterator[StepSpec]:
    """Yield some steps, and once each, those of the project's jobs that they run."""
    pending, seen = list(steps), set()
    for step in pending:
        yield step
        if step.job in jobs and step.job not in seen:
            seen.add(step.job)
            pending += jobs[step.job].steps


class VersionField(FrozenModel):
    """One place where the version is written."""

    file: String = Field(description="The file that holds the version, from the checkout's root.")
    pattern: String = Field(description="A regular expression for one line, with one group around the value.")
    value: String = Field(
        description="The text to write, with {major}, {minor}, {patch}, {suffix} or {pep440_suffix}."
    )
    nightly: String | None = Field(
        None, description="The text to write in a nightly, if it differs from `value`. It may use {date}."
    )
    python: bool = Field(False, description="Export this field's text as TF_VER_PYTHON.")

    @model_validator(mode="after")
    def _check_pattern_and_templates(self) -> Self:
        try:
            groups = re.compile(self.pattern).groups
        except re.error as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from None
        if groups != 1:
            raise ValueError("the pattern needs exactly one group, around the value")
        for template in (self.value, self.nightly or ""):
            for _, name, spec, conversion in string.Formatter().parse(template):
                if name is not None and (name not in VERSION_PARTS or spec or conversion):
                    raise ValueError(f"{{{name}}} is not one of {', '.join(VERSION_PARTS)}")
        return self


class NamedLimit(FrozenModel):
    """A size limit for the wheels whose names match a glob."""

    name: String = Field(description="A glob for the wheel's file name.")
    limit: Size = Field(description="The largest size of such a wheel that passes.")
