"""A triage from start to result, with trials here and at the base."""

from dataclasses import replace

from tfci.errors import UsageError
from tfci.execution import locks
from tfci.execution.base_checkout import tidying_base
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.triage import obstacles, subject
from tfci.features.triage.base_site import at_base
from tfci.features.triage.collector import EvidenceCollector
from tfci.features.triage.result import JudgedFailure, TriageListener, TriageResult
from tfci.features.triage.trials import Site
from tfci.jobs import rerun
from tfci.jobs.rerun import Given
from tfci.profiles.compose import compose
from tfci.result import Result
from tfci.workspace.base import is_ci, resolve_base


def triage(
    past: PastRuns, run: PastRun, base: str | None, given: Given, listener: TriageListener
) -> TriageResult:
    """Judge a run's failures, and say whether the change is cleared."""
    checkout, result, internal = past.config.checkout, run.result, run.result.internal
    checkout.require_repository()
    if internal is None or internal.variables is None:
        raise UsageError(
            "That run does not record its code and its inputs.", f"Run it again: {result.repeat}"
        )
    restored = rerun.restore(result, given, needs_targets=False)
    rerun.warn_of_ignored_variables(result, restored.selection, listener)
    config = compose(checkout, restored.selection)
    tree = config.tree()
    changed = obstacles.change_since(result, internal, tree)
    found = TriageResult(run, obstacles=[*obstacles.in_run(result, internal), *filter(None, [changed])])
    part = subject.failed_part(result, internal)
    revision, environ = base or internal.affected_base, given.selection.environ
    if revision or part:
        found.base = resolve_base(checkout.root, revision, environ)
    if result.affected and not result.affected.everything and found.base != result.affected.base:
        found.obstacles.append("That run had only the tests that are affected since another base.")
    if part is None or found.base is None:
        found.findings = _all_unknown(result, "Bazel cannot run it alone")
        return found
    if obstacle := obstacles.lack_of_change(tree, found.base, base, is_ci=is_ci(environ)):
        found.obstacles.append(obstacle)
        found.findings = _all_unknown(result, "there is no other code to compare with")
        return found

    if restored.changes:
        raise UsageError(
            "With other profiles, settings or arguments, a triage would be of another run.",
            "Leave them out, or run the job with them first.",
        )
    rerun.check_same_settings(result, config, restored.request)
    narrowing, how = part
    request = replace(restored.request, narrowing=narrowing, rerun=replace(how, inputs=result.inputs))
    with locks.triage_lock(checkout), tidying_base(config):
        listener.trials_started(config, run, past.history.folder)
        here = Site("here", config, config, restored.selection, request)
        collector = EvidenceCollector(past, run, here, listener, is_same_code=not changed)
        collector.repeat_here()
        if labels := collector.labels_for_base():
            if there := at_base(here, found.base, listener):
                collector.compare_with_base(there, found.base)
            else:
                collector.mark_added_to_job(labels)
    found.findings, found.obstacles = collector.findings(), [*found.obstacles, *collector.obstacles]
    if not changed and (edited := obstacles.change_since(result, internal, config.tree())):
        found.obstacles.append(edited)  # While the trials ran.
    return found


def _all_unknown(result: Result, reason: str) -> list[JudgedFailure]:
    return [JudgedFailure(target, "unknown", reason, {}) for target in result.failures]
