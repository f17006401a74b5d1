"""What a bisection looks for: from the command line, or from the journal on a resume."""

import os
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from tfci.bisect.commit_range import resolve_ends
from tfci.bisect.search import DEFAULT_CONFIDENCE
from tfci.errors import UsageError
from tfci.jobs import requests
from tfci.jobs.planning import make_plan
from tfci.masking import UNMASKED
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, Selection
from tfci.request import ANY, Mode, NamedJob, Request, RunOptions, Script, ShellCommand
from tfci.workspace.checkout import Checkout

Symptom = Literal["test", "build"]
# What a journal has in place of a job's name.
_STORED_SCRIPT, _STORED_COMMAND = "--script", "--command"


@dataclass(frozen=True)
class BisectArguments:
    """What the command line of `tfci bisect` says to look for."""

    good: str | None
    bad: str | None
    job: str | None = None
    command: str | None = None
    rest: tuple[str, ...] = ()
    mode: Mode | None = None
    symptom: Symptom | None = None
    match: str = ""


@dataclass(frozen=True)
class BisectSpec:
    """All that decides whether a commit is good or bad."""

    good: str
    bad: str
    request: Request
    symptom: Symptom
    match: str
    profiles: tuple[str, ...]
    overrides: tuple[str, ...]


@dataclass(frozen=True)
class StoredSpec:
    """A BisectSpec as the journal holds it. The field names are its keys."""

    good: str
    bad: str
    job: str = field(metadata=UNMASKED)
    script: str
    arguments: tuple[str, ...]
    mode: Mode = field(metadata=UNMASKED)
    symptom: Symptom = field(metadata=UNMASKED)
    match: str
    profiles: tuple[str, ...] = field(metadata=UNMASKED)
    overrides: tuple[str, ...]

    @classmethod
    def of(cls, spec: BisectSpec) -> Self:
        request = spec.request
        job, script = request.job.name, ""
        if isinstance(request.job, Script):
            job, script = _STORED_SCRIPT, request.job.name
        elif isinstance(request.job, ShellCommand):
            job = _STORED_COMMAND
        return cls(
            good=spec.good,
            bad=spec.bad,
            job=job,
            script=script,
            arguments=request.words,
            mode=request.mode,
            symptom=spec.symptom,
            match=spec.match,
            profiles=spec.profiles,
            overrides=spec.overrides,
        )

    def load(self) -> BisectSpec:
        if self.job == _STORED_SCRIPT:
            request = Request(Script(self.script), self.arguments, self.mode)
        elif self.job == _STORED_COMMAND:
            request = Request(ShellCommand(" ".join(self.arguments)))
        else:
            request = Request(NamedJob(self.job), self.arguments, self.mode)
        return BisectSpec(
            self.good, self.bad, request, self.symptom, self.match, self.profiles, self.overrides
        )


@dataclass(frozen=True)
class SearchOptions:
    """How to search, which may change on a resume. The field names are keys of the journal."""

    flaky: bool = False
    confidence: float = DEFAULT_CONFIDENCE
    max_probes: int = 400

    def updated(self, *, flaky: bool, confidence: float | None, max_probes: int | None) -> "SearchOptions":
        """Return these options with those that the user gave. A search that was flaky stays so."""
        return SearchOptions(
            flaky or self.flaky, confidence or self.confidence, max_probes or self.max_probes
        )


@dataclass(frozen=True)
class ResolvedSpec:
    """A spec that was made from a command line, with its configuration and its form for the journal."""

    spec: BisectSpec
    config: Config
    masked: StoredSpec

    @property
    def holds_secrets(self) -> bool:
        return self.masked != StoredSpec.of(self.spec)


def resolve(checkout: Checkout, given: BisectArguments, selection: Selection) -> ResolvedSpec:
    """Turn a command line into a spec, and check that its job can be planned."""
    if not (given.good and given.bad):
        raise UsageError("Name both ends, with --good REV and --bad REV.")
    request, selection = _request(checkout, given, replace(selection, use_replacements=True))
    good, bad = resolve_ends(checkout.root, given.good, given.bad)
    config = compose(checkout, selection)
    spec = BisectSpec(
        good,
        bad,
        request,
        symptom="build" if (given.symptom or request.mode) == "build" else "test",
        match=given.match,
        profiles=tuple(_absolute_if_path(checkout, name) for name in config.profiles),
        overrides=config.overrides,
    )
    plan = make_plan(config, request, RunOptions(is_probe=True))
    return ResolvedSpec(spec, config, plan.masker.data(StoredSpec.of(spec)))


def resume(stored: StoredSpec, *, is_masked: bool, repeated: ResolvedSpec | None) -> BisectSpec:
    """Return the spec to go on with. A command line that is `repeated` must mean what the journal has."""
    if repeated is None:
        if is_masked:
            raise UsageError("The journal left out a secret.", "Give the whole command again, with --resume.")
        return stored.load()
    if different := [name for name, value in vars(repeated.masked).items() if value != getattr(stored, name)]:
        raise UsageError(
            f"This is not the bisection in the journal; it differs in: {', '.join(different)}.",
            "Pass --resume alone to go on with that one, or leave it out to start this one.",
        )
    return repeated.spec


def _request(checkout: Checkout, given: BisectArguments, selection: Selection) -> tuple[Request, Selection]:
    if given.command is not None:
        if given.job or given.rest or given.symptom or not given.command.strip():
            raise UsageError("--command takes a shell command, and goes with no job, targets or --symptom.")
        return Request(ShellCommand(given.command)), selection

    name = given.job
    if not name and not given.rest:
        name = selection.environ.get("TF_BISECT_SCRIPT")
    arguments = requests.JobArguments(given.rest, given.mode)
    request, selection = requests.resolve(checkout, name or ANY.name, arguments, selection)
    if request.job == ANY:
        if not request.arguments:
            raise UsageError("Say what to run: a job, --command CMD, or Bazel targets after --.")
        if given.symptom == "build" and not given.mode:
            request = replace(request, mode="build")
    return request, selection


def _absolute_if_path(checkout: Checkout, profile: str) -> str:
    """Make a profile's path absolute, so that a resume from another folder finds it."""
    if not is_path(profile):
        return profile
    return os.path.abspath(profile) if os.path.exists(profile) else str(checkout.root / profile)
