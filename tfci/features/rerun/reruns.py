"""What `--failed` runs."""

from dataclasses import replace
from itertools import islice

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.rerun import pending
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.jobs import rerun
from tfci.jobs.rerun import Given, Restored
from tfci.profiles.compose import compose
from tfci.profiles.config import ProfileSelection
from tfci.request import Request

_OTHERS_NAMED = 3


def failed_request(
    past: PastRuns, red: PastRun | None, given: Given, notifier: Notifier
) -> tuple[Request, ProfileSelection] | None:
    """Return the request that runs what a red run left open, or None if that is nothing."""
    left = pending.remainder(past, red) if red else None
    if red is None or left is None:
        return None
    for other in islice(pending.open_runs(past, apart_from=red.entry), _OTHERS_NAMED):
        notifier.warn(f"{describe(other)} has open failures too: tfci run --failed --from {other.entry.id}")
    if not rerun.has_tests_left(red.result):
        raise UsageError(
            f"{describe(red)} names no failed target to run again.", f"Run it whole: {red.result.repeat}"
        )

    restored = rerun.restore(red.result, given, needs_targets=left.targets is None)
    rerun.warn_of_ignored_variables(red.result, restored.selection, notifier)
    is_exhaustive = not restored.changes and pending.is_latest_in_series(past, red.entry)
    if restored.changes:
        left = replace(left, inputs=None)  # It is a run of another series, and so closes nothing here.
    request = left.applied_to(restored.request, is_exhaustive=is_exhaustive)
    _check_settings(past, red, restored, request, notifier)
    warn_of_another_commit(past, red, notifier)
    if left.targets is None:
        notifier.info(f"{describe(red)} did not get to all of its targets, so they all run.")
    else:
        notifier.info(f"{describe(red)} has left {len(left.targets):,} of its targets to run.")
    return request, restored.selection


def _check_settings(
    past: PastRuns, red: PastRun, restored: Restored, request: Request, notifier: Notifier
) -> None:
    """Refuse a rerun whose settings have drifted. Warn of one that the user has changed on purpose."""
    config = compose(past.config.checkout, restored.selection)
    if restored.changes:
        changes = config.new_masker(restored.request.words).text(" ".join(restored.changes))
        notifier.warn(f"With {changes}, this is not the run that failed, so a pass may not clear that.")
    else:
        rerun.check_same_settings(red.result, config, restored.request)
        for change in rerun.changed_inputs(request.rerun.inputs if request.rerun else None, config, request):
            notifier.warn(f"{change} A pass will not close the failures.")


def warn_of_another_commit(past: PastRuns, red: PastRun, notifier: Notifier) -> None:
    before, now = red.result.commit, past.config.checkout.commit
    if before and now and before != now:
        notifier.warn(f"The commit has changed since that run, from {before[:12]} to {now[:12]}.")


def describe(red: PastRun) -> str:
    """Name a run at the start of a sentence."""
    return f"Run {red.entry.id} of '{red.entry.job}'" if red.entry.id else "The last run"
