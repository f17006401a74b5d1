"""Turning the command line of `tfci bisect` into a spec, or checking it against the journal on a resume."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.bisect import from_history
from tfci.features.bisect.ends import resolve_ends
from tfci.features.bisect.metrics.plans import for_metric
from tfci.features.bisect.packages import index
from tfci.features.bisect.packages.plans import ON_THIS_MACHINE, VersionPlanner
from tfci.features.bisect.spec import BisectSpec, StoredSpec, Symptom, Targets
from tfci.features.bisect.values import WHEEL_SIZE
from tfci.features.rerun.lookup import PastRuns
from tfci.features.rerun.restoring import RerunArguments
from tfci.jobs import requests
from tfci.jobs.planning import make_plan
from tfci.plan import Plan
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.request import ANY, Mode, Request, ShellCommand
from tfci.workspace import git
from tfci.workspace.checkout import Checkout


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
    failed: bool = False
    fixed: bool = False
    overlay: tuple[str, ...] = ()
    from_run: str | None = None
    rerun: RerunArguments | None = None  # What goes with `failed`.
    metric: str = ""
    package: str | None = None


@dataclass(frozen=True)
class ResolvedSpec:
    """A spec that was made from a command line, with its configuration and its form for the journal."""

    spec: BisectSpec
    config: Config
    masked: StoredSpec
    plan: Plan  # Of a probe, as it would be in this checkout.

    @property
    def holds_secrets(self) -> bool:
        return self.masked != StoredSpec.of(self.spec)


def resolve(
    checkout: Checkout, given: BisectArguments, selection: ProfileSelection, notifier: Notifier
) -> ResolvedSpec:
    """Turn a command line into a spec, and check that its job can be planned."""
    if given.metric and (given.failed or given.fixed or given.match or given.symptom):
        raise UsageError(
            "--metric goes with none of --failed, --fixed, --match and --symptom.",
            "It finds a change in either direction, from the older --good to the newer --bad.",
        )
    if given.from_run and not given.failed:
        raise UsageError(
            "--from goes with --failed.",
            f"To search for its failures: tfci bisect --failed --from {given.from_run}",
        )
    if given.package is not None:
        return _resolve_package(checkout, given.package, given, selection)
    checkout.require_repository()
    symptom, bad, targets, red = given.symptom, given.bad, None, None
    if given.failed:
        if given.command is not None or given.mode or given.symptom:
            raise UsageError("--failed goes with none of --command, --mode and --symptom.")
        past, again = PastRuns(checkout, selection, notifier), given.rerun or RerunArguments(selection)
        red = from_history.red_run(past, given.job, given.from_run, again, notifier)
        request, selection = red.request, replace(red.selection, use_replacements=True)
        bad, targets = bad or red.commit, Targets(red.targets, red.step)
        symptom = "build" if red.is_build_break else "test"
    else:
        request, selection = _request(checkout, given, replace(selection, use_replacements=True))
    ends = resolve_ends(checkout.root, given.good, bad, is_fix=given.fixed)
    config = compose(checkout, selection)
    spec = BisectSpec(
        ends.good,
        ends.bad,
        request,
        symptom="build" if (symptom or request.mode) == "build" else "test",
        match=given.match,
        profiles=tuple(_absolute_if_path(checkout, name) for name in config.profiles),
        overrides=config.overrides,
        targets=targets,
        is_fix=given.fixed,
        overlay=tuple(_inside(checkout, name) for name in given.overlay),
        steps_back=not ends.good,
        branch=ends.branch,
        notes=red.notes if red else (),
        load_error=red.load_error if red else "",
        metric=given.metric,
    )
    plan = for_metric(config, make_plan(config, spec.request_for(targets), spec.run_options()), spec.metric)
    if spec.steps_back and not spec.metric:  # A pass says nothing of a number.
        runs, labels = PastRuns(checkout, selection, notifier), targets.labels if targets else ()
        spec = replace(
            spec, good=from_history.last_pass(runs, request.job.name, labels, plan.fingerprint, spec.bad)
        )
    return ResolvedSpec(spec, config, plan.masker.data(StoredSpec.of(spec)), plan)


def _resolve_package(
    checkout: Checkout, name: str, given: BisectArguments, selection: ProfileSelection
) -> ResolvedSpec:
    if given.job or given.rest or given.failed or given.mode or given.symptom or given.overlay:
        raise UsageError(
            "--package goes with no job or targets, and none of --failed, --mode, --symptom and --with."
        )
    command = (given.command or "").strip()
    if given.metric == WHEEL_SIZE and command:
        raise UsageError(
            "With --package, --metric wheel-size measures the index's wheels, and runs no --command."
        )
    if given.metric != WHEEL_SIZE and not command:
        raise UsageError("--package needs --command CMD, which tries each version.")
    config = compose(checkout, selection)
    on_this_machine = compose(checkout, replace(selection, sets=(*selection.sets, *ON_THIS_MACHINE)))
    package = index.look_up(on_this_machine, name)
    ends = index.resolve_ends(package, given.good, given.bad, is_fix=given.fixed)
    spec = BisectSpec(
        ends.good,
        ends.bad,
        Request(ShellCommand(command)),
        symptom="test",
        match=given.match,
        profiles=tuple(_absolute_if_path(checkout, name) for name in config.profiles),
        overrides=config.overrides,
        is_fix=given.fixed,
        steps_back=not ends.good,
        metric=given.metric,
        package=package,
    )
    planner = VersionPlanner(on_this_machine, spec, package, spec.bad)
    plan = planner.run()
    plan = replace(plan, steps=(*planner.installation(), *plan.steps))
    return ResolvedSpec(spec, config, plan.masker.data(StoredSpec.of(spec)), plan)


def resume(stored: StoredSpec, *, is_masked: bool, repeated: ResolvedSpec | None) -> BisectSpec:
    """Return the spec to go on with. A command line that is `repeated` must mean what the journal has."""
    if repeated is None:
        if is_masked:
            raise UsageError("The journal left out a secret.", "Give the whole command again, with --resume.")
        return stored.load()
    now = repeated.masked
    if now.steps_back and stored.steps_back:  # The search's own probes are in the history by now.
        now = replace(now, good=stored.good)
    if now.package and stored.package and now.package.is_like(stored.package):
        now = replace(now, package=stored.package)
    _refuse_differences([name for name, value in vars(now).items() if value != getattr(stored, name)])
    return replace(repeated.spec, good=stored.good, package=stored.package)


def check_variables(checkout: Checkout, stored: StoredSpec, environ: Mapping[str, str]) -> None:
    """Refuse to resume if a TF_BISECT_* variable asks for another bisection."""
    if stored.package:
        return
    checkout.require_repository()
    ends = {"TF_BISECT_GOOD": stored.good, "TF_BISECT_BAD": stored.bad}
    different = [
        name
        for name, commit in ends.items()
        if environ.get(name)
        and git.resolve_commit(checkout.root, environ[name]) not in (commit, stored.branch)
    ]
    script = environ.get("TF_BISECT_SCRIPT")
    if script and Path(script).stem not in (stored.job, Path(stored.script).stem):
        different.append("TF_BISECT_SCRIPT")
    _refuse_differences(different)


def _refuse_differences(names: list[str]) -> None:
    if names:
        raise UsageError(
            f"This is not the bisection in the journal; it differs in: {', '.join(names)}.",
            "Leave those out to go on with that one, or leave out --resume to start this one.",
        )


def _inside(checkout: Checkout, name: str) -> str:
    """Return a path of `--with` from the checkout's root."""
    path = Path(os.path.abspath(name))
    if not path.exists():
        raise UsageError(f"--with {name}: there is no such file or folder.")
    if checkout.root not in path.parents:
        raise UsageError(f"--with {name}: this is not a file or folder inside {checkout.root}.")
    return path.relative_to(checkout.root).as_posix()


def _request(
    checkout: Checkout, given: BisectArguments, selection: ProfileSelection
) -> tuple[Request, ProfileSelection]:
    if given.command is not None:
        if given.job or given.rest or given.symptom or not given.command.strip():
            raise UsageError("--command takes a shell command, and goes with no job, targets or --symptom.")
        return Request(ShellCommand(given.command)), selection

    name = given.job
    if not name and not given.rest:
        name = selection.environ.get("TF_BISECT_SCRIPT") or ("wheel" if given.metric == WHEEL_SIZE else None)
    arguments = requests.JobArguments(given.rest, given.mode)
    request, selection = requests.resolve(checkout, name or ANY.name, arguments, selection)
    if request.job == ANY:
        if not request.arguments:
            raise UsageError("Say what to run: a job, --command CMD, or Bazel targets after --.")
        if (given.symptom == "build" or given.metric == WHEEL_SIZE) and not given.mode:
            request = replace(request, mode="build")
    return request, selection


def _absolute_if_path(checkout: Checkout, profile: str) -> str:
    """Make a profile's path absolute, so that a resume from another folder finds it."""
    if not is_path(profile):
        return profile
    return os.path.abspath(profile) if os.path.exists(profile) else str(checkout.root / profile)
