"""The result of a run that has not begun: what was asked for, and the steps to come."""

import os
from dataclasses import replace
from datetime import UTC, datetime

from tfci.jobs import fingerprint
from tfci.jobs.repeat_command import repeat_command
from tfci.plan import Command, Plan, Step, is_optional, narrowable_steps, steps_with, verb_of
from tfci.profiles.config import Config
from tfci.request import Request
from tfci.result import AffectedSummary, Internal, Result, Scope, StepResult


def new_result(config: Config, plan: Plan) -> Result:
    request = plan.request
    first_step = request.rerun.step if request.rerun else None
    return Result(
        job=request.job.name,
        arguments=list(request.words),
        only=list(request.narrowing.targets) if request.narrowing else [],
        commit=config.checkout.commit,
        profiles=list(config.profiles),
        overrides=list(config.overrides),
        settings={name: value for name, value in config.settings.variables().items() if value},
        started=now(),
        repeat=repeat_command(config, request, allow_publishing=plan.may_publish),
        steps=[_new_step_result(step) for step in plan.steps],
        rerun_step=first_step or 0,
        id=new_id(),
        affected=_affected_summary(request),
        internal=Internal(
            checkout=str(config.checkout.root),
            mode=request.mode,
            scope=_scope(request),
            fingerprint=plan.fingerprint,
            definition=fingerprint.of_definition(config, request.job.name, plan.masker),
            narrowed_step=first_step,
            build_only=bool(request.rerun and request.rerun.build_only),
            test_steps=narrowable_steps(plan.steps),
            build_steps=steps_with(plan.steps, "build"),
            optional_steps=[index for index, step in enumerate(plan.steps) if is_optional(step)],
            matrix=plan.options.matrix,
            affected_base=request.affected.base if request.affected else None,
            variables=dict(plan.inherited),
        ),
    )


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
    return AffectedSummary(affected.base or None, not affected.steps, affected.reason, affected.left_out)


def _scope(request: Request) -> Scope:
    rerun = request.rerun
    if not request.narrowing and not (rerun and (rerun.step or rerun.stops_after_step)):
        return "affected" if request.affected and request.affected.steps else "whole"
    return "rest" if rerun and rerun.is_exhaustive else "part"


def _new_step_result(step: Step) -> StepResult:
    argv = list(step.argv) if isinstance(step, Command) else []
    return StepResult(step.name, step.where, argv, bazel_verb=verb_of(step))
