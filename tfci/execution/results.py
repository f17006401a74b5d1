"""Making a run's result and its record when it begins, and completing the record when it ends."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from tfci.bazel import exit_codes
from tfci.jobs import fingerprint, portable
from tfci.jobs.repeat_command import repeat_command
from tfci.plan import TESTING_VERBS, Command, Plan, Step, verb_of
from tfci.profiles.config import Config
from tfci.profiles.overrides import AXES_VARIABLE
from tfci.record import NO_STEP, Invocation, RunRecord, Scope, StepRecord, TestRuns
from tfci.request import ALL_TARGETS, Inputs, Request, kind_of, number_of
from tfci.result import AffectedSummary, Result, StepResult, Target, worst_by_label
from tfci.workspace.base import attempt_of_job, is_ci, pull_request_ref

_MOST_SYMPTOM_CHARACTERS = 8 << 20


def new_result(config: Config, plan: Plan, record: RunRecord) -> Result:
    """Return the result of a run that has not begun."""
    request = plan.request
    main = (number_of(step.id) for step in plan.steps if kind_of(step.id) == "main")
    return Result(
        job=request.job.name,
        arguments=list(request.words),
        only=list(request.subset.labels),
        commit=config.checkout.commit,
        profiles=list(config.profiles),
        overrides=list(config.overrides),
        settings={name: value for name, value in config.settings.variables().items() if value},
        started=record.started,
        repeat=record.repeat,
        steps=[_new_step_result(step) for step in plan.steps],
        rerun_step=next(main, 1) - 1,
        id=record.id,
        affected=_affected_summary(request),
        shard=request.subset.shard,
        record=record,
    )


def new_record(config: Config, plan: Plan) -> RunRecord:
    """Return the record of a run that has not begun."""
    request, checkout, masker = plan.request, config.checkout, plan.masker
    invocation = invocation_of(config, request)
    matrix = plan.options.matrix
    if matrix:
        shared = portable.to_stored(Invocation("", overrides=matrix.overrides), str(checkout.root))
        matrix = replace(matrix, overrides=shared.overrides)
    return RunRecord(
        id=new_id(),
        kind="probe" if plan.options.is_probe else "run",
        project=checkout.project,
        origin=checkout.key,
        started=now(),
        started_ns=0,
        invocation=invocation,
        invocation_key=portable.key_of(masker.data(invocation)),
        repeat=repeat_command(config, request, allow_publishing=plan.may_publish),
        scope=_scope(request),
        pull_request_ref=pull_request_ref(config.environ),
        is_ci=is_ci(config.environ),
        attempt=attempt_of_job(config.environ),
        matrix=matrix,
        axes=config.environ.get(AXES_VARIABLE, ""),
        shard=request.subset.shard,
        inputs=Inputs(plan.fingerprint, dict(plan.inherited), None),
        settings=fingerprint.settings_of(config, masker),
        definition=fingerprint.of_definition(config, request.job.name, masker),
        steps=[_new_step_record(step, request) for step in plan.steps],
    )


def invocation_of(config: Config, request: Request) -> Invocation:
    """Return a request as a record stores it. It is not yet masked."""
    invocation = Invocation(
        request.job.name,
        request.words,
        request.mode,
        config.profiles,
        config.overrides,
        request.affected.base if request.affected else None,
        image=request.image,
    )
    return portable.to_stored(invocation, str(config.checkout.root))


def complete_record(record: RunRecord, result: Result) -> None:
    """Put a run's outcome into its record."""
    record.verdict, record.seconds, record.dirty = result.verdict, result.seconds, result.dirty
    record.repeat = result.repeat
    for step, outcome in zip(record.steps, result.steps, strict=True):
        step.status = outcome.status
        if result.verdict != "failed" or outcome.exit_code not in exit_codes.ENDS_IN_ORDER:
            step.is_cut_short = True
        elif outcome.exit_code == exit_codes.NO_TESTS and step.verb in TESTING_VERBS:
            step.failed = ALL_TARGETS  # A target that had failed analysis may have turned out to be no test.
    record.tests = _test_runs(worst_by_label(result.tests).values())
    record.build_failures = _test_runs(result.build_failures)


def _test_runs(targets: Iterable[Target]) -> dict[str, TestRuns]:
    """Return what some targets showed, with the symptoms of as many as there is room for."""
    by_label = {target.label: target.test_runs() for target in targets}
    sizes = {label: sum(map(len, test.symptoms)) for label, test in by_label.items() if test.symptoms}
    total = 0
    for label in sorted(sizes, key=sizes.__getitem__):
        total += sizes[label]
        if total > _MOST_SYMPTOM_CHARACTERS:
            by_label[label] = by_label[label]._replace(symptoms=Counter())
    return by_label


def refused_result(job: str, exit_code: int, message: str) -> Result:
    """Return the result of a run that never got a plan."""
    result = Result(job, [], [], None, [], [], {}, now(), "", [], id=new_id())
    return replace(result, verdict="error", exit_code=exit_code, message=message)


def idle_result(job: str, message: str) -> Result:
    """Return the result of a command that had nothing to run. It is no run, and so has no ID."""
    return replace(refused_result(job, 0, message), verdict="passed", id="")


def new_id() -> str:
    return os.urandom(4).hex()


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _affected_summary(request: Request) -> AffectedSummary | None:
    affected = request.affected
    if not (affected and affected.reason):
        return None
    return AffectedSummary(affected.base or None, not affected.subset, affected.reason, affected.left_out)


def _scope(request: Request) -> Scope:
    if request.subset.shard:
        return "shard"
    if not request.subset:
        return "affected" if request.affected and request.affected.subset else "whole"
    return "rest" if request.rerun and request.rerun.is_exhaustive else "part"


def _new_step_record(step: Step, request: Request) -> StepRecord:
    # A step that was put into a finished plan has no ID of its own.
    return StepRecord(step.id or NO_STEP, step.name, verb_of(step), request.subset.targets_of(step.id))


def _new_step_result(step: Step) -> StepResult:
    argv = list(step.argv) if isinstance(step, Command) else []
    return StepResult(step.name, step.where, argv, bazel_verb=verb_of(step))
