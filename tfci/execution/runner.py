"""Following a plan, step by step. However a run ends, it tidies up and leaves a result."""

import contextlib
import errno
import shutil
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from tfci.checkout import HOST_OS
from tfci.errors import CannotRun, CheckFailed, CommandFailed, Interrupted, TfciError, machine_fault
from tfci.events import Events, Listener
from tfci.execution import actions, disk_cache, reruns, signals, turns
from tfci.execution.commands import run_command
from tfci.execution.work import Work
from tfci.files import sha256
from tfci.jobs.planning import container_plan
from tfci.plan import Command, Plan, Step
from tfci.profiles.config import Config
from tfci.result import Artifact, Result, StepResult

_NEARLY_FULL = 1 << 20


def check_runnable(config: Config, plan: Plan) -> None:
    """What would stop the run hours in, found before it starts."""
    in_container = config.settings.docker.enable
    if config.system != HOST_OS and not (in_container and config.system == "linux" and HOST_OS == "macos"):
        raise CannotRun(
            f"This profile list is for {config.system}, and this machine runs {HOST_OS}.",
            "`tfci env` and --dry-run work here. To run it, use such a machine.",
        )
    if in_container and config.system != "linux":
        raise CannotRun(f"tfci cannot run containers on {config.system}.", "Add the profile no_docker.")
    actions.check_ahead(config, plan)


def run(config: Config, plan: Plan, listeners: Sequence[Listener], mounts: Sequence[Path] = ()) -> Result:
    """The result comes back masked. Only a stop while waiting for the checkout is raised."""
    work = new_work(config, plan, listeners, mounts)
    with turns.turn(config.checkout, work.events):
        began = time.monotonic()
        work.result.started = _now()
        try:
            with _judged(work):
                work.events.run_started(work.result)
                begin(work)
                for step, record in zip(plan.steps, work.result.steps, strict=True):
                    _run_step(work, step, record, began)
                work.result.verdict, work.result.exit_code = "passed", 0
        finally:
            with signals.shielded():
                result = _finish(work, began)
    return result


def ask(config: Config, argv: Sequence[str], mounts: Sequence[Path] = ()) -> tuple[Result, str]:
    """Run one command where jobs run, leaving no record, and return what it printed."""
    plan, chunks = container_plan(config), _Collector()
    command = Command(argv[0], tuple(argv), "container" if plan.steps else "host")
    result = run(config, Plan(plan.request, (*plan.steps, command)), [chunks], mounts)
    signals.raise_if_stopped()
    return result, b"".join(chunks.chunks).decode(errors="replace")


class _Collector(Listener):
    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def output(self, chunk: bytes) -> None:
        self.chunks.append(chunk)


def new_work(config: Config, plan: Plan, listeners: Sequence[Listener], mounts: Sequence[Path] = ()) -> Work:
    request = plan.request
    result = Result(
        job=request.script or request.job,
        arguments=list(request.arguments),
        only=list(request.only),
        commit=config.checkout.commit,
        profiles=list(config.profiles),
        overrides=list(config.overrides),
        settings={name: value for name, value in config.settings.variables().items() if value},
        started=_now(),
        repeat=reruns.repeat_command(config, request),
        steps=[_record_of(step) for step in plan.steps],
    )
    return Work(config, plan, Events(listeners, config.masker.knowing(request.arguments)), result, mounts)


def begin(work: Work) -> None:
    checkout = work.config.checkout
    for warning in work.config.warnings:
        work.events.warn(warning)
    turns.finish_restores(checkout, work.events)
    turns.clear_scratch(checkout)
    checkout.scratch.mkdir()
    work.began_ns = checkout.scratch.stat().st_ctime_ns
    if not work.config.settings.docker.enable:
        disk_cache.note_user(work, "the host")


def _record_of(step: Step) -> StepResult:
    if isinstance(step, Command):
        return StepResult(
            step.name, step.where, list(step.argv), bazel_verb=step.bazel.verb if step.bazel else ""
        )
    return StepResult(step.name, step.where, [])


def _run_step(work: Work, step: Step, record: StepResult, began: float) -> None:
    record.status, record.start = "running", round(time.monotonic() - began, 3)
    try:
        work.events.step_started(record)
        if isinstance(step, Command):
            run_command(work, step, record)
        else:
            actions.run(work, step)
        record.status = "skipped" if record.exit_code else "passed"
    except BaseException as error:
        record.status = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        record.log_end = work.events.tail
        raise
    finally:
        record.seconds = round(time.monotonic() - began - record.start, 3)
        work.events.step_finished(record)


@contextlib.contextmanager
def _judged(work: Work) -> Iterator[None]:
    """Turn the way that the block ends into the verdict. A later fault does not hide an earlier one."""
    result = work.result
    try:
        try:
            yield
        except OSError as error:
            raise machine_fault(error) from None
    except (TfciError, Interrupted) as error:
        if result.verdict not in ("running", "passed"):
            work.events.warnings.append(str(error))
            return
        result.exit_code, result.message = error.exit_code, str(error)
        if isinstance(error, Interrupted):
            result.verdict, result.message = "interrupted", f"The run was {error}."
        elif isinstance(error, CommandFailed) and (full := _full_disk(work)):
            fault = machine_fault(OSError(errno.ENOSPC, "No space left on device", str(full)))
            result.verdict, result.exit_code, result.message = "error", fault.exit_code, f"{error}\n{fault}"
        else:
            result.verdict = "failed" if isinstance(error, CommandFailed | CheckFailed) else "error"


def _full_disk(work: Work) -> Path | None:
    folders = (work.config.output, work.root, work.config.checkout.cache_dir)
    return next((f for f in folders if f.exists() and shutil.disk_usage(f).free < _NEARLY_FULL), None)


def _finish(work: Work, began: float) -> Result:
    result, events = work.result, work.events
    if result.verdict == "running":
        result.verdict, result.exit_code, result.message = "error", 125, "tfci met a bug of its own."
    if work.plan.request.leaves_nothing:
        with _judged(work):
            work.stop_background_work()
    with _judged(work):
        work.restores.undo(events)
    with _judged(work):
        result.artifacts = [
            Artifact(str(path), path.stat().st_size, sha256(path), limit)
            for path, limit in work.artifacts.items()
            if path.is_file()
        ]
    with contextlib.suppress(OSError):
        turns.clear_scratch(work.config.checkout)
    result.seconds, result.warnings = round(time.monotonic() - began, 3), events.warnings
    # Records come first in the list, so that the terminal can tell of one that could not be written.
    masked = events.masker.data(result)
    for listener in events.listeners:
        before = (result.verdict, len(result.warnings))
        with _judged(work):
            listener.run_finished(masked)
        if (result.verdict, len(result.warnings)) != before:
            masked = events.masker.data(result)
    return masked


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
