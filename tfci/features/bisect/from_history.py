"""What the history tells a bisection: the latest red run's failures, the last pass, and flakes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.bisect.judging import load_error
from tfci.features.rerun import restoring
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.rerun.open_failures import Ledger
from tfci.features.rerun.restoring import RerunArguments
from tfci.profiles.config import ProfileSelection
from tfci.record import FAILING
from tfci.request import Request
from tfci.runs.entries import Entry
from tfci.runs.timeline import timelines
from tfci.workspace import git

_MOST_RUNS_READ = 200
_MOST_PASSES_TRIED = 20


@dataclass(frozen=True)
class RedRun:
    """A red run, as a request for its whole job and the targets that failed in it."""

    request: Request
    selection: ProfileSelection
    commit: str | None
    targets: tuple[str, ...]
    step: int
    is_build_break: bool
    notes: tuple[str, ...]
    load_error: str


def red_run(
    past: PastRuns, job: str | None, name: str | None, given: RerunArguments, notifier: Notifier
) -> RedRun:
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
    notifier.info(f"{red} has {len(result.rerun_targets):,} failed targets to search for.")
    return RedRun(
        replace(restored.request, affected=None),
        restored.selection,
        commit,
        tuple(result.rerun_targets),
        result.rerun_step,
        not tests,
        tuple(notes),
        load_error(result),
    )


def last_pass(past: PastRuns, job: str, tests: Sequence[str], fingerprint: str, bad: str) -> str:
    """Return an ancestor of the bad end at which a like run passed the tests, or else the whole job."""

    def is_like(run: Entry) -> bool:
        return (
            run.kind != "import"
            and run.fingerprint == fingerprint
            and not run.dirty
            and run.commit not in (None, bad)
        )

    if tests:
        lines = timelines(past.history, tests, most_runs=_MOST_RUNS_READ).values()
        passes = [{one.run for one in line.observations if one.outcome.status == "passed"} for line in lines]
        runs = [run for run in past.entries if passes and all(run in passed for passed in passes)]
    else:
        runs = [run for run in past.runs if (run.job, run.verdict, run.scope) == (job, "passed", "whole")]
    commits = list(dict.fromkeys(run.commit for run in runs if is_like(run) and run.commit))
    root = past.config.checkout.root
    return next((one for one in commits[:_MOST_PASSES_TRIED] if git.merge_base(root, one, bad) == one), "")


def flaky_among(past: PastRuns, tests: Collection[str]) -> list[str]:
    """Return the tests that have both passed and failed on the same code."""
    return [
        label
        for label, line in timelines(past.history, tests, most_runs=_MOST_RUNS_READ).items()
        if line.flakes
    ]
