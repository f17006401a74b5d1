"""A triage from start to result, in at most three trials: here, at the base, and here again."""

from dataclasses import replace

from tfci.errors import UsageError
from tfci.execution import locks
from tfci.history.lookup import PastRun, PastRuns
from tfci.jobs import rerun
from tfci.jobs.rerun import Given
from tfci.profiles.compose import compose
from tfci.triage import obstacles, subject, trials
from tfci.triage.collector import EvidenceCollector
from tfci.triage.result import Finding, TriageListener, TriageResult
from tfci.triage.trials import Site
from tfci.workspace.base import resolve_base


def triage(
    past: PastRuns, run: PastRun, base: str | None, given: Given, listener: TriageListener
) -> TriageResult:
    """Judge a run's failures, and say whether the change is cleared."""
    checkout, result, internal = past.config.checkout, run.result, run.result.internal
    checkout.require_repository()
    if internal is None:
        raise UsageError("That run does not record what code it had.", f"Run it again: {result.repeat}")
    restored = rerun.restore(result, given, needs_targets=False)
    config = compose(checkout, restored.selection)
    tree = config.tree()
    changed = obstacles.change_since(result, internal, tree)
    found = TriageResult(run, obstacles=[*obstacles.in_run(result, internal), *filter(None, [changed])])
    part = subject.failed_part(result, internal)
    base = base or internal.affected_base
    if base or part:
        found.base = resolve_base(checkout.root, base, given.selection.environ)
    if result.affected and not result.affected.everything and found.base != result.affected.base:
        found.obstacles.append("That run had only the tests that are affected since another base.")
    if part is None or found.base is None:
        found.findings = [Finding(one, "unknown", "Bazel cannot run it alone", {}) for one in result.failures]
        return found

    if not base and found.base == tree.id:
        found.obstacles.append("HEAD is the base itself, so there is no change to clear. Pass --base REV.")
    if restored.changes:
        raise UsageError(
            "With other profiles, settings or arguments, a triage would be of another run.",
            "Leave them out, or run the job with them first.",
        )
    rerun.check_same_settings(result, config, restored.request)
    narrowing, how = part
    request = replace(restored.request, narrowing=narrowing, rerun=how)
    if not (changed or not rerun.changed_inputs(result.inputs, config, request)):
        changed = "Bazel's rc files have changed since that run."
        found.obstacles.append(changed)
    with locks.triage_lock(checkout):
        listener.trials_started(config, run, past.history.folder)
        collector = EvidenceCollector(past, run, narrowing, listener, is_same_code=not changed)
        here = Site("here", config, config, restored.selection, request)
        collector.repeat_here(here)
        if collector.labels_for_base():
            there = trials.at_base(config, restored.selection, request, found.base, listener)
            collector.mark_added_to_job(here.patterns, there.patterns)
            collector.run_at_base(there, found.base)
        collector.repeat_unsteady(here)
    found.findings, found.obstacles = collector.findings(), [*found.obstacles, *collector.obstacles]
    if not changed and (edited := obstacles.change_since(result, internal, config.tree())):
        found.obstacles.append(edited)  # While the trials ran.
    return found
