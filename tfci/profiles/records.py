"""The tables that some settings, and a project's jobs, are lists of."""

import re
import string
from typing import Literal, Self

from pydantic import Field, model_validator

from tfci.profiles.values import Frozen, Line, Size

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


class StepSpec(Frozen):
    name: Line = ""
    run: Line | tuple[Line, ...] = Field("", description="A command: a list of words, or text for `sh -ec`.")
    bazel: tuple[Line, ...] = Field((), description="A Bazel verb and its arguments.")
    action: ActionName | None = None
    files: tuple[Line, ...] = Field((), description="For `stage`: patterns in the output folder.")
    host: bool = Field(False, description="Run on the host even when there is a container.")
    root: bool = Field(False, description="Run as the container's root.")
    publishes: bool = False
    capture: str = Field(
        "", pattern=r"^\w*$", description="Later steps get this one's output for `{{NAME}}`."
    )

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        if sum(map(bool, (self.run, self.bazel, self.action))) != 1:
            raise ValueError("a step has exactly one of run, bazel and action")
        if not self.run and (self.host or self.root or self.capture):
            raise ValueError("host, root and capture are for a run step")
        if self.files and self.action != "stage":
            raise ValueError("files is for the stage action")
        for pattern in self.files:
            if not pattern.strip("./") or pattern.startswith("/") or re.search(r"[^/]\*\*|\*\*[^/]", pattern):
                raise ValueError(f"'{pattern}' is no pattern in the output folder; write *.zip or **/*.zip")
        return self


class JobSpec(Frozen):
    description: Line = ""
    steps: tuple[StepSpec, ...] = Field(min_length=1)


class VersionField(Frozen):
    """One place where the version is written."""

    file: Line
    pattern: Line = Field(description="A regular expression for one line, with one group around the value.")
    value: Line = Field(description="The value, with {major}, {minor}, {patch}, {suffix} or {pep440_suffix}.")
    nightly: Line | None = Field(None, description="The value in a nightly, if it differs; may use {date}.")
    python: bool = Field(False, description="This is the text of TF_VER_PYTHON.")

    @model_validator(mode="after")
    def _usable(self) -> Self:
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


class NamedLimit(Frozen):
    name: Line = Field(description="A glob for the wheel's file name.")
    limit: Size
