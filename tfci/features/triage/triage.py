"""A triage from start to result: which run, what keeps it from being cleared, and its trials."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tfci.errors import UsageError
from tfci.execution import locks
from tfci.execution.base_checkout import tidying_base
from tfci.features.rerun import restoring
from tfci.features.rerun.failed import check_nothing_is_hidden
from tfci.features.rerun.lookup import PastRun, PastRuns
from tfci.features.rerun.open_failures import Ledger
from tfci.features.rerun.restoring import RerunArguments
from tfci.features.triage import verdicts
from tfci.features.triage.collector import EvidenceCollector, repeat_at_base
from tfci.features.triage.past_evidence import PastEvidence
from tfci.features.triage.result import JudgedFailure, TriageListener, TriageResult
from tfci.features.triage.trials import Site, Trial, at_base
from tfci.plan import TESTING_VERBS
from tfci.profiles.compose import compose
from tfci.profiles.config import Config, ProfileSelection
from tfci.record import BAZEL_STEPS, NOT_NARROWED, RunRecord, Tree
from tfci.request import Request, Rerun, Subset, kind_of
from tfci.result import Result
from tfci.util.units import format_names
from tfci.workspace.base import is_ci, resolve_base

_NO_OTHER_CODE = "there is no other code to compare with"


class Job(NamedTuple):
    """What it takes to make a run again, secrets included."""

    config: Config
    selection: ProfileSelection
    request: Request


def run_to_triage(past: PastRuns) -> PastRun:
    """Return the latest red run, or the run that has passed since, or with no red one, the latest."""
    ledger = Ledger(past)
    run = _latest_to_judge(ledger)
    ledger.refuse_if_cells_are_open(run, "tfci triage")
    if not run.entry.is_red:
        check_nothing_is_hidden(ledger, None)
    return run


def _latest_to_judge(ledger: Ledger) -> PastRun:
    past = ledger.past
    red = past.latest_red()
    if red is None:
        return past.load(past.runs[0])
    if ledger.resolving_run(red.entry):
        others = (one.run for one in ledger.others_open(apart_from=red.entry.invocation_key))
        red = next((run for run in others if run.entry.tree == past.tree.id), red)
    resolving = ledger.resolving_run(red.entry)
    # A rerun that passed on the same code shows a flake, which is still to be judged.
    if resolving and (resolving.scope in NOT_NARROWED or resolving.tree != red.entry.tree):
        return past.load(resolving)
    # Only the whole run knows of the job's other tests.
    earlier = (
        run
        for run in past.runs
        if run.invocation_key == red.entry.invocation_key and run.started_ns <= red.entry.started_ns
    )
    whole = next((run for run in earlier if run.scope in NOT_NARROWED), None)
    return past.load(whole) if whole and whole.is_red and whole.tree == red.entry.tree else red


def triage(
    past: PastRuns, run: PastRun, base: str | None, given: RerunArguments, listener: TriageListener
) -> TriageResult:
    """Judge a run's failures, and say whether the change is cleared."""
    checkout, record = past.config.checkout, run.record
    checkout.require_repository()
    if record.inputs.variables is None:
        raise UsageError(
            "That run does not record its code and its inputs.", f"Run it again: {record.repeat}"
        )
    if run.entry.kind == "import":
        restoring.warn_of_another_commit(past, run, listener)
    restored = restoring.restore(past, run, given, listener, needs_targets=False)
    config = compose(checkout, restored.selection)

    def check_is_same_run() -> None:
        if restored.changes:
            raise UsageError(
                "With other profiles, settings or arguments, a triage would be of another run.",
                "Leave them out, or run the job with them first.",
            )
        restoring.check_same_settings(past, run, config, restored.request, listener)

    job = Job(config, restored.selection, restored.request)
    return judge_run(past, run, job, base, listener, before_trials=check_is_same_run)


def judge_run(
    past: PastRuns,
    run: PastRun,
    job: Job,
    base: str | None,
    listener: TriageListener,
    *,
    before_trials: Callable[[], None] = lambda: None,
    repeats_at_base: bool = False,
) -> TriageResult:
    """Judge the failures of a run of some job.

    A run at the base itself is never cleared. With `repeats_at_base`, its failures still run again, so that
    the history can tell later changes which of them are flakes.
    """
    config, record, result = job.config, run.record, run.result
    tree = _tree_without_artifact(config, run)
    changed = _change_since(run, tree)
    found = TriageResult(run, obstacles=[*_obstacles_in(run, job.request), *filter(None, [changed])])
    part = _failed_part(record)
    revision = base or record.invocation.affected_base
    if revision or part:
        found.base = resolve_base(config.checkout.root, revision, config.environ)
    if result.affected and not result.affected.everything and found.base != result.affected.base:
        found.obstacles.append("That run had only the tests that are affected since another base.")
    if part is None or found.base is None:
        found.findings = all_unknown(result, "Bazel cannot run it alone")
        return found
    if lack_of_change := _lack_of_change(tree, found.base, base, is_ci=is_ci(config.environ)):
        found.obstacles.append(lack_of_change)
        found.findings = all_unknown(result, _NO_OTHER_CODE)
        if not repeats_at_base:
            return found

    before_trials()
    request = replace(job.request, subset=part, rerun=Rerun((record.inputs,)))
    # The repeats of a clean run are clean too, or the history could not count them.
    by_products = () if record.tree.is_dirty else record.by_products
    here = Site("here", config, config, job.selection, request, by_products)
    with locks.triage_lock(config.checkout), tidying_base(config):
        listener.trials_started(config, run, past.history.folder)
        if lack_of_change:
            found.findings = _with_repeats(result, repeat_at_base(here, listener))
            return found
        evidence = _past_evidence(past, run, here, found.base)
        collector = EvidenceCollector(evidence, run, here, listener, is_same_code=not changed)
        _collect(collector, here, found.base, listener)
    found.findings, found.obstacles = collector.findings(), [*found.obstacles, *collector.obstacles]
    if not changed and (edited := _change_since(run, _tree_without_artifact(config, run))):
        found.obstacles.append(edited)  # While the trials ran.
    return found


def _collect(collector: EvidenceCollector, here: Site, base: str, listener: TriageListener) -> None:
    """Gather evidence, the cheapest first: from the user's checkout, from the history, and at the base."""
    collector.repeat_here()
    collector.excuse_by_history(base)
    if labels := collector.labels_for_base():
        if there := at_base(here, base, listener):
            collector.compare_with_base(there, base)
        else:
            collector.mark_added_to_job(labels)


def _past_evidence(past: PastRuns, run: PastRun, here: Site, base: str) -> PastEvidence | None:
    # A run keeps only a test's worst outcome, and does not say which step had it.
    if len(here.steps) > 1:
        return None
    # One of the run's own profiles may name the shared history.
    config = here.config if here.config.settings.history.remote else past.config
    labels = [target.label for target in run.result.failures]
    return PastEvidence(past.with_shared(config), config, run, base, labels)


def _with_repeats(result: Result, trial: Trial) -> list[JudgedFailure]:
    tests, findings = {test.label for test in result.tests}, []
    for target in result.failures:
        repeats = trial.evidence(target.label, is_test=target.label in tests)
        evidence = f"{verdicts.counted(repeats)} when run again; {_NO_OTHER_CODE}"
        findings.append(JudgedFailure(target, "unknown", evidence, {"here": trial.log_of(target.label)}))
    return findings


def _failed_part(record: RunRecord) -> Subset | None:
    """Return the targets that failed, in the step that had them, or None if Bazel named none."""
    step = record.failed_step
    if step is None or kind_of(step.id) not in BAZEL_STEPS or not step.failed.labels:
        return None
    return Subset.of_one_step(step.id, step.failed)


def _tree_without_artifact(config: Config, run: PastRun) -> Tree:
    """Read the working tree. A run's own artifact, downloaded into it, is no change to the code."""
    tree = config.tree()
    if run.artifact is None:
        return tree
    top, artifact = config.checkout.require_repository().top, run.artifact.resolve()
    others = {
        name: stamp
        for name, stamp in tree.untracked.items()
        if not ((top / name).is_relative_to(artifact) or artifact.is_relative_to(top / name))
    }
    return replace(tree, untracked=others)


def all_unknown(result: Result, reason: str) -> list[JudgedFailure]:
    """Return a run's failures with no excuse."""
    return [JudgedFailure(target, "unknown", reason, {}) for target in result.failures]


def _obstacles_in(run: PastRun, request: Request) -> Iterator[str]:
    """Yield the reasons why some test of the job has neither passed nor failed."""
    record = run.record
    # `run --shard --triage` answers for its shard alone, and `merge` for the job.
    if record.scope not in NOT_NARROWED and not request.subset.shard:
        yield "That run was narrowed, so the job's other tests have not run on this code."
    if record.verdict == "passed":
        return
    if run.result.lacked_memory:
        yield "The kernel killed a part of that run for lack of memory, and the change may need more."
    step = record.failed_step
    if record.verdict != "failed" or step is None:
        yield f"That run did not finish. {run.result.message}".strip()
        return
    if kind_of(step.id) != "main" or step.verb not in TESTING_VERBS:
        yield f"The step '{step.name}' failed, and it is no test."
    elif step.is_cut_short or not step.failed.labels:
        yield "Some targets were never tried: a package did not load, or the build had no --keep_going."
    later = record.later_open_steps
    if names := [one.name for one in later if one.status == "skipped"]:
        yield f"Later steps never ran: {format_names(names)}."
    if names := [one.name for one in later if one.status != "skipped"]:
        yield f"Later steps failed too: {format_names(names)}."


def _change_since(run: PastRun, now: Tree) -> str:
    """Say how the code differs from what a run had, or return an empty string."""
    record = run.record
    then = record.tree
    if then.commit != now.commit:
        return f"The commit has changed since that run, from {then.commit!s:.12} to {now.commit!s:.12}."
    names = now.edits_since(then)
    if record.verdict == "failed":  # Only then is it known which files the job itself wrote.
        by_products = set(record.by_products)
        names += [name for name in now.untracked_changes_since(then) if name not in by_products]
    return f"Files have changed since that run: {format_names(names)}." if names else ""


def _lack_of_change(tree: Tree, base: str, revision: str | None, *, is_ci: bool) -> str:
    """Say that the base is the code under test, or return an empty string. `revision` is that of --base."""
    # Any job may leave a file behind, and a pipeline may also stamp one. Neither is a change.
    if revision == "HEAD":
        is_uncommitted_change = bool(tree.edited) if is_ci else tree.is_dirty
    else:
        is_uncommitted_change = bool(tree.edited) and not is_ci
    if base != tree.commit or is_uncommitted_change:
        return ""
    return "HEAD is the base itself, so there is no change to clear. For its last commit, pass --base HEAD~."
