"""What `tfci run --failed` and `tfci run --from` run."""

from dataclasses import replace
from itertools import islice

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.rerun import restoring
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.rerun.open_failures import Ledger, OpenFailures, left_by
from tfci.features.rerun.restoring import RerunArguments, Restored
from tfci.jobs.registry import BUILT_IN
from tfci.profiles.compose import compose
from tfci.request import ANY, Request, Rerun
from tfci.runs import bookmark
from tfci.runs.output_folder import cell_name
from tfci.util.units import format_names

REFUSED = "the latest run was refused or never began, so none of its tests ran."
_OTHERS_NAMED = 3


def failed_request(
    past: PastRuns, job: str | None, name: str | None, given: RerunArguments, notifier: Notifier
) -> Restored | None:
    """Return the request that runs the open failures: of the run with some name, or else the latest ones.

    Return None only if nothing is open, and nothing that tfci cannot see may be.
    """
    ledger = Ledger(past)
    chosen = past.named(name) if name else _in_named_output(ledger, job)
    if chosen:
        _check_job(chosen, job)
        failures = of_named_run(ledger, chosen)
    elif failures := ledger.latest_open(job):
        ledger.refuse_if_cells_are_open(failures.run, "tfci run --failed")
    else:
        check_nothing_is_hidden(ledger, job)
    if failures is None:
        return None
    red = failures.run
    for other in islice(ledger.others_open(apart_from=red.entry.invocation_key), _OTHERS_NAMED):
        notifier.warn(f"{other.run} has open failures too: tfci run --failed --from {other.run.entry.id}")
    if not failures.bazel_steps:
        whole = f"tfci run --from {name}" if red.artifact else red.record.repeat
        raise UsageError(f"{red} names no failed target to run again.", f"Run it whole: {whole}")
    has_all_labels = all(targets.labels for targets in failures.bazel_steps.values())
    restoring.warn_of_another_commit(past, red, notifier)
    restored = restoring.restore(past, red, given, notifier, needs_targets=not has_all_labels)
    if restored.changes:  # It is a run of another invocation, and so closes nothing here.
        failures = replace(failures, inputs=(), is_exhaustive=False)
    request = failures.applied_to(restored.request)
    if not name and (past.was_refused or _has_not_begun(past, red.entry.job)):
        request = with_refusal(request)
    _compare_settings(past, red, replace(restored, request=request), notifier)
    if labels := failures.subset.labels:
        notifier.info(f"{red} has left {len(labels):,} of its targets to run.")
    else:
        notifier.info(f"{red} did not get to all of its targets, so they all run.")
    return replace(restored, request=request)


def repeated_request(
    past: PastRuns, job: str | None, name: str, given: RerunArguments, notifier: Notifier
) -> Restored:
    """Return the request that runs all that a named run did."""
    run = past.named(name)
    _check_job(run, job)
    subset = restoring.subset_of(run)
    restoring.warn_of_another_commit(past, run, notifier)
    restored = restoring.restore(past, run, given, notifier, needs_targets=not subset.labels)
    restored = replace(restored, request=replace(restored.request, subset=subset, rerun=Rerun()))
    _compare_settings(past, run, restored, notifier)
    notifier.info(f"{run} is repeated.")
    return restored


def of_named_run(ledger: Ledger, run: PastRun) -> OpenFailures | None:
    """Return what is open of a run that the user chose. What passed here says nothing of another machine."""
    if run.entry.kind == "import" or run.entry not in ledger.past.runs:
        return left_by(run)
    return ledger.open_failures(run.entry.invocation_key)


def check_nothing_is_hidden(ledger: Ledger, job: str | None) -> None:
    """Raise if a failure may be open although no run shows one."""
    past = ledger.past
    if past.was_refused:
        raise UsageError(REFUSED.capitalize(), "Run that job whole.")
    for name in [job] if job else [*past.config.jobs, *BUILT_IN, bookmark.ANY_SCRIPT]:
        if _has_not_begun(past, name):
            raise UsageError(f"The last run of '{name}' was refused or never began.", "Run that job whole.")
    if past.lost:
        raise past.error_for_lost(past.lost[0])
    if past.unreadable:
        raise past.unreadable[0]
    commit = past.config.checkout.commit
    cells = (run for run in past.runs if run.matrix and run.commit == commit and job in (None, run.job))
    latest = next(cells, None)
    states = ledger.cells(past.load(latest).record) if latest else []
    if names := [",".join(state.combination) for state in states if state.latest is None]:
        message = f"These cells of the latest matrix never ran: {format_names(names)}."
        raise UsageError(message, "`tfci matrix --failed` runs them.")


def with_refusal(request: Request) -> Request:
    """Return a rerun that cannot pass, as in `run || run --failed` it would stand for the refused run."""
    return replace(request, rerun=replace(request.rerun or Rerun(), obstacle=REFUSED))


def _has_not_begun(past: PastRuns, job: str) -> bool:
    """Return whether a job's last request was refused. Each request for `any` has targets of its own."""
    return job != ANY.name and bookmark.has_not_begun(past.config.checkout, job)


def _check_job(run: PastRun, job: str | None) -> None:
    if job not in (None, run.entry.job):
        raise UsageError(f"{run} is not of '{job}'.")


def _in_named_output(ledger: Ledger, job: str | None) -> PastRun | None:
    """Return the run whose folder `--set output.dir` names, if it has something open or is of a matrix."""
    past = ledger.past
    if not any(flag.startswith("output.dir=") for flag in past.selection.sets):
        return None
    run = past.in_output()
    if run is None or job not in (None, run.entry.job):
        return None
    if of_named_run(ledger, run) or (_is_cells_folder(past, run) and not past.was_refused):
        return run
    return None


def _is_cells_folder(past: PastRuns, run: PastRun) -> bool:
    """Return whether the output folder is the one that a matrix gave an invocation, and so has no other."""
    own = (entry for entry in (run.entry, *past.runs) if entry.invocation_key == run.entry.invocation_key)
    may_be_cell = any(entry.matrix or not entry.fingerprint for entry in own)  # The latter does not say.
    parts = set(past.config.output.name.split("-"))
    return may_be_cell and parts <= set(cell_name(run.record.invocation.profiles).split("-"))


def _compare_settings(past: PastRuns, run: PastRun, restored: Restored, notifier: Notifier) -> None:
    """Refuse a rerun whose settings have drifted. Warn of one that the user has changed on purpose."""
    config = compose(past.config.checkout, restored.selection)
    if restored.changes:
        changes = config.new_masker(restored.request.words).text(" ".join(restored.changes))
        notifier.warn(f"With {changes}, this is not the run that failed, so a pass may not clear that.")
        return
    restoring.check_same_settings(past, run, config, restored.request, notifier)
    for change in restoring.changed_inputs(config, restored.request):
        notifier.warn(f"{change} A pass will not close the failures.")
