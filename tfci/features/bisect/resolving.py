"""Turning the command line of `tfci bisect` into a spec, or checking it against the journal on a resume."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.bisect.journal import StoredSpec
from tfci.features.bisect.judging import load_error
from tfci.features.bisect.metric.measuring import for_metric
from tfci.features.bisect.spec import WHEEL_SIZE, BisectSpec, ProbeTargets, Symptom
from tfci.features.bisect.subjects import commits, packages, pip
from tfci.features.rerun import restoring
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.rerun.open_failures import Ledger
from tfci.features.rerun.restoring import RerunArguments
from tfci.jobs import requests
from tfci.jobs.planning import make_plan
from tfci.plan import Plan
from tfci.profiles.catalog import is_path
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.record import FAILING
from tfci.report.text import counted
from tfci.request import ANY, Mode, Request, ShellCommand
from tfci.runs.entries import Entry
from tfci.runs.timeline import timelines
from tfci.workspace import git
from tfci.workspace.base import ancestors
from tfci.workspace.checkout import Checkout

_MOST_RUNS_READ = 200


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
    failed: RerunArguments | None = None  # With --failed, what the command line adds to the red run.
    fixed: bool = False
    overlay: tuple[str, ...] = ()
    from_run: str | None = None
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
        past = PastRuns(checkout, selection, notifier)
        red = _red_run(past, given.job, given.from_run, given.failed, notifier)
        request, selection = red.request, replace(red.selection, use_replacements=True)
        bad, targets = bad or red.commit, red.targets
        symptom = "build" if red.is_build_break else "test"
    else:
        request, selection = _request(checkout, given, replace(selection, use_replacements=True))
    ends = commits.resolve_ends(checkout.root, given.good, bad, is_fix=given.fixed)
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
        spec = replace(spec, good=_last_pass(runs, request.job.name, labels, plan.fingerprint, spec.bad))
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
    on_this_machine = compose(checkout, packages.on_this_machine(selection))
    package = pip.look_up(on_this_machine, name)
    ends = packages.resolve_ends(package, given.good, given.bad, is_fix=given.fixed)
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
    planner = packages.VersionPlanner(on_this_machine, spec, package, spec.bad)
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


@dataclass(frozen=True)
class _RedRun:
    """A red run, as a request for its whole job and the targets that failed in it."""

    request: Request
    selection: ProfileSelection
    commit: str | None
    targets: ProbeTargets
    is_build_break: bool
    notes: tuple[str, ...]
    load_error: str


def _red_run(
    past: PastRuns, job: str | None, name: str | None, given: RerunArguments, notifier: Notifier
) -> _RedRun:
    """Return the run with some name, or else the latest red one, of one job or of any."""
    if name:
        red: PastRun | None = past.named(name)
    else:
        failures = Ledger(past).latest_open(job)
        red = failures.run if failures else past.latest_red(job)
    if red is None or not red.entry.is_red:
        subject = f"{red} passed" if red else "No run has failed"
        raise UsageError(
            f"{subject}, so --failed has nothing to search for.", "Name a job in place of --failed."
        )
    result = red.result
    if job not in (None, result.job):
        raise UsageError(f"{red} is not of '{job}'.")
    if not result.rerun_targets:
        raise UsageError(
            f"{red} names no failed target.", f"Search for its failure with: tfci bisect {result.job}"
        )
    commit = red.record.tree.commit
    if commit and not git.resolve_commit(past.config.checkout.root, commit):
        restoring.warn_of_another_commit(past, red, notifier)
    restored = restoring.restore(past, red, given, notifier, needs_targets=False)
    if result.dirty:
        notifier.warn(f"{red} had uncommitted changes, which the probes lack. --with adds files.")
    tests = [test.label for test in result.tests if test.status in FAILING and test.status != "unbuilt"]
    notes = []
    later = red.record.later_open_steps
    if red.record.is_cut_short or any(step.status == "skipped" for step in later):
        notes.append(f"{red} stopped early, so other tests may fail too.")
    if names := [step.name for step in later if step.status != "skipped"]:
        notes.append(f"{red} failed in later steps too, which are left out: {', '.join(names)}")
    notifier.info(f"{red} has {counted(len(result.rerun_targets), 'failed target')} to search for.")
    return _RedRun(
        replace(restored.request, affected=None),
        restored.selection,
        commit,
        ProbeTargets(tuple(result.rerun_targets), result.rerun_step),
        not tests,
        tuple(notes),
        load_error(result),
    )


def _last_pass(past: PastRuns, job: str, tests: Sequence[str], fingerprint: str, bad: str) -> str:
    """Return an ancestor of the bad end at which a like run passed the tests, or else the whole job."""

    def is_like(run: Entry) -> bool:
        return (
            run.kind != "import"
            and run.fingerprint == fingerprint
            and not run.dirty
            and run.commit not in (None, bad)
        )

    history, root = past.with_shared(), past.config.checkout.root
    earlier = set(ancestors(root, bad, past.config.environ, may_fetch=False))
    runs = [run for run in history.entries if is_like(run) and run.commit in earlier]
    if tests:
        lines = timelines(history, tests, runs[:_MOST_RUNS_READ]).values()
        passes = [{one.run for one in line.observations if one.outcome.status == "passed"} for line in lines]
        runs = [run for run in runs if all(run in passed for passed in passes)]
    else:
        whole_pass = ("run", job, "passed", "whole")
        runs = [run for run in runs if (run.kind, run.job, run.verdict, run.scope) == whole_pass]
    return next((run.commit for run in runs if run.commit), "")


def flaky_among(past: PastRuns, tests: Collection[str]) -> list[str]:
    """Return the tests that have both passed and failed on the same code."""
    history = past.with_shared()
    return [label for label, line in timelines(history, tests, history.entries).items() if line.flakes]
