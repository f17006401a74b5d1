"""Choosing the run to explain and the logs to compare it with."""

import itertools

from tfci.errors import UsageError
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.rebuilds import stored
from tfci.rebuilds.causes import Tracer, readable
from tfci.rebuilds.stored import StoredLog
from tfci.result import Rebuild


def chosen_run(past: PastRuns, name: str | None) -> PastRun:
    """Return the run that a name stands for, or else this checkout's latest."""
    if name:
        return past.named(name)
    runs = past.runs_of(None)
    own = (run for run in runs if run.origin == past.config.checkout.key)
    return past.load(next(own, runs[0]))


def rebuild_of(past: PastRuns, run: PastRun, against: PastRun | None) -> Rebuild:
    """Return why a run's actions were executed."""
    result = run.result
    # The run itself may have had logs that are gone by now, or that are on another machine.
    if result.rebuild and not against:
        return result.rebuild
    logs = stored.find(past.history, past.config.cache)
    calls = [log for log in reversed(logs) if log.run == run.record.id]
    if against and against.record.id == run.record.id:
        raise UsageError(f"Run {run.record.id} cannot be compared with itself.")
    if against and result.cache.executed and not calls:
        raise _no_log(run)
    tracer = Tracer(logs, past.config.checkout.root, _logs_as_of(against, logs) if against else None)
    return tracer.explain(calls, result.cache.executed)


def _logs_as_of(run: PastRun, logs: list[StoredLog]) -> list[StoredLog]:
    """Return a run's logs, and then those with the actions that its server remembered, newest first."""
    record = run.record
    own = [log for log in logs if log.run == record.id]
    if not own and (run.result.cache.executed or record.kind == "import"):
        raise _no_log(run)
    if any(log.header.is_cold for log in own):
        return own
    older = readable(log for log in logs if log.ended_ns < record.started_ns)
    older = [log for log in older if log.header.project == record.project]
    bases = {log.header.output_base for log in own}
    older = [log for log in older if log.header.output_base in bases or not bases]
    warm = list(itertools.takewhile(lambda log: not log.header.is_cold, older))
    if not (own or older):
        raise _no_log(run)
    return [*own, *older[: len(warm) + 1]]


def _no_log(run: PastRun) -> UsageError:
    return UsageError(
        f"This machine has no log of the actions of run {run.record.id}.",
        "Only the history and cache.dir keep one, since an output folder gets uploaded.",
    )
