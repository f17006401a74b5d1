"""Following a plan, step by step. However a run ends, it cleans up and leaves a result."""

import contextlib
import errno
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfci.errors import CannotRun, CheckFailed, CommandFailed, Interrupted, TfciError, UsageError
from tfci.events import Events, Listener
from tfci.execution import bazel_caches, locks, provenance, recovery
from tfci.execution.actions import publishing, registry
from tfci.execution.commands import run_command
from tfci.execution.context import Environment, ReleaseState, Repeats, RunContext
from tfci.execution.host import HostExecutor
from tfci.execution.kept_files import KeptFiles
from tfci.execution.launching import for_present_tools
from tfci.execution.output_guard import OutputGuard
from tfci.execution.results import complete_record, new_record, new_result, now
from tfci.jobs import inherited, outside_folders
from tfci.jobs.actions import BumpNightly, Stage
from tfci.jobs.bazel_flags import shared_output_base
from tfci.jobs.repeat_command import repeat_on_date
from tfci.jobs.validation import container_refusal
from tfci.plan import ActionStep, Command, Plan, Step, bazel_calls, runs_after
from tfci.profiles.config import Config
from tfci.record import Tree
from tfci.request import Program
from tfci.result import Artifact, Result, StepResult
from tfci.runs.owned_files import OwnedFiles
from tfci.system import root_files, signals
from tfci.system.files import changed_ns
from tfci.system.machine import HOST_OS
from tfci.util.files import sha256
from tfci.util.units import today
from tfci.workspace.folder_digest import unknown_digest

_NEARLY_FULL = 1 << 20
# Gives the command to run in place of a planned one, once the steps before it have run.
Narrowing = Callable[[RunContext, Command], Command]


class CommitMoved(UsageError):
    """The checkout is no longer at the commit that a plan was made for, so the plan must be made again."""

    def __init__(self) -> None:
        super().__init__("The checkout moved to another commit while tfci waited.", "Run the command again.")


def run(
    config: Config,
    plan: Plan,
    listeners: Sequence[Listener],
    repeats: Repeats | None = None,
    narrowing: Narrowing | None = None,
) -> Result:
    """Follow a plan, and return its masked result.

    An error or a signal becomes the verdict. It is raised only if it comes before the run has begun, and
    so is CommitMoved.
    """
    runner = Runner(config, plan, listeners)
    runner.context.repeats, runner.narrowing = repeats, narrowing
    return runner.run()


class Runner:
    """One run of a plan."""

    def __init__(self, config: Config, plan: Plan, listeners: Sequence[Listener]) -> None:
        self._config = config
        self._plan = plan
        self._events = Events(listeners, plan.masker)
        self._record = new_record(config, plan)
        self._result = new_result(config, plan, self._record)
        output_files = OwnedFiles(config.output, self._events.warn)
        self._started = time.monotonic()
        self.context = RunContext(
            config.checkout,
            self._events,
            self._result,
            self._record,
            Environment(plan.variables, config.checkout.root, config.settings.version.fields),
            executors={"host": HostExecutor(config.checkout)},
            engine_name=config.settings.docker.engine,
            engine_timeout=config.settings.docker.timeout,
            output_files=output_files,
            kept_files=KeptFiles(output_files, plan.masker),
            read_tree=self._read_tree,
            for_present_tools=partial(for_present_tools, config),
            release=ReleaseState(matrix=plan.options.staging_cells),
        )
        self.narrowing: Narrowing | None = None
        self.guard = OutputGuard(config, plan, self.context)
        self.cache_in_use = contextlib.ExitStack()  # Until it is closed, nothing trims cache.dir.

    def run(self) -> Result:
        with locks.checkout_lock(self._config.checkout, self._events), self.cache_in_use:
            self._begin()
            try:
                with self._record_errors():
                    self._events.run_started(self._result)
                    self.prepare()
                    self._note_source_changes()
                    self._run_steps()
            finally:
                with signals.shielded():
                    result = self._finish()
        return result

    def _begin(self) -> None:
        """Record when the run really starts, and on what code. The wait for the lock may have been long."""
        record, tree = self._record, self._read_tree()
        if tree.commit != self._result.commit:
            raise CommitMoved
        self._started, record.started_ns = time.monotonic(), time.time_ns()
        self._result.started = record.started = now()
        if affected := self._plan.request.affected:
            self._started -= affected.seconds
        self._record_tree(tree)
        if self._config.settings.version.nightly:  # A run that is killed gets no further chance to say it.
            self._record_date(self._config.settings.version.date or self._config.rerun_date or today())
        if self._plan.request.rerun:
            self._record_mentioned_variables()
            self._check_rerun()

    def _record_mentioned_variables(self) -> None:
        mentioned = inherited.mentioned(self._config, self._plan.masker)
        self._record.inputs = replace(self._record.inputs, mentioned_variables=mentioned)

    def _record_edited_folders(self) -> None:
        """Keep the run from vouching for an outside folder that has changed since the plan was made."""
        planned, present = self._plan.inherited, outside_folders.digests(self._config, self._plan.folders)
        edited = {flag: unknown_digest() for flag in present if present[flag] != planned[flag]}
        if edited:
            self._record.inputs = replace(self._record.inputs, variables={**planned, **edited})

    def _record_date(self, date: str) -> None:
        self._record.invocation = replace(self._record.invocation, nightly_date=date)

    def _record_tree(self, tree: Tree) -> None:
        self._record.tree = tree
        self._result.dirty = self._record.dirty = tree.is_dirty

    def _check_rerun(self) -> None:
        """Keep a rerun under other inputs than its failures had from passing, and from closing them."""
        rerun, is_probe = self._plan.request.rerun, self._plan.options.is_probe
        if rerun is None:
            return
        has_passed = self._result.verdict == "passed" and not is_probe
        changes = [change for inputs in rerun.inputs for change in self._record.inputs.changes_since(inputs)]
        # The rerun of another machine's run is all that this one knows of its failures, so those must count.
        if changes and (has_passed or is_probe or rerun.is_exhaustive):
            self._record.scope = "unrelated"
        if changes and has_passed:
            start = "The tests passed, but the failures of the red run are still open."
            raise CheckFailed(
                " ".join([start, *dict.fromkeys(changes)]),
                "Repeat it with what that run had, or run the job whole.",
            )
        if rerun.obstacle and has_passed:
            raise CheckFailed(f"The tests passed, but {rerun.obstacle}", "Run that job whole.")

    def _note_source_changes(self) -> None:
        """Warn if a run that builds a release is not building exactly its commit."""
        planned = (step.action for step in self._plan.steps if isinstance(step, ActionStep))
        if not self._plan.options.is_probe and any(isinstance(one, BumpNightly | Stage) for one in planned):
            provenance.note_source_changes(self.context)

    def _read_tree(self) -> Tree:
        try:
            tree = self._config.tree()
        except CannotRun as error:
            self._events.warn(f"The tree counts as dirty, because {error.message}")
            return Tree(self._result.commit, {"unknown": self._result.id})
        if not tree.is_dirty:
            return tree
        mask = self._plan.masker.distinctive().text  # A step may have put a secret into a file's name.
        edited = {mask(name): digest for name, digest in tree.edited.items()}
        untracked = {mask(name): digest for name, digest in tree.untracked.items()}
        for name in self._plan.options.by_products:
            untracked.pop(name, None)
        return Tree(tree.commit, edited, untracked)

    def prepare(self) -> None:
        """Get the checkout ready for the first step. The caller holds its lock."""
        checkout = self._config.checkout
        for warning in self._plan.warnings:
            self._events.warn(warning)
        if checkout.git_refusal:
            self._events.warn(f"The run has no commit, because {checkout.git_refusal}")
        if recovery.finish_undo(checkout, self._events):
            self._record_tree(self._read_tree())  # What a killed run left is none of the user's changes.
        recovery.remove_temporary_files(checkout)
        checkout.scratch.mkdir()
        self.context.started_ns = changed_ns(checkout.scratch)
        self.guard.begin()
        if self._config.cache:
            from tfci.execution import cache_keeping

            self.cache_in_use.enter_context(cache_keeping.using(self._config.cache, self._events))
        # With a container, the step that starts it does this, once it knows the image.
        if not self._config.settings.docker.enable:
            for cache in {call.disk_cache for call in bazel_calls(self._plan.steps) if call.disk_cache}:
                bazel_caches.prepare_disk_cache_for_host(cache)
            if base := shared_output_base(self._config):
                bazel_caches.claim_output_base_for_host(
                    self.context.executors["host"], Path(base), self._events
                )

    def _run_steps(self) -> None:
        """Run the steps in turn. After a failure only `always` steps run, and after a signal none does."""
        failed: list[Step] = []
        for step, record in zip(self._plan.steps, self._result.steps, strict=True):
            if not runs_after(step, failed):
                continue
            if failed and not self._has_inputs(step):
                failed.append(step)  # The rest of its job relies on it.
                continue
            try:
                self._run_step(step, record)
            except (OSError, TfciError) as error:
                self._record_error(error)
                failed.append(step)
        if not failed:
            publishing.mark_as_passed(self.context)
            self._result.verdict, self._result.exit_code = "passed", 0

    def _narrowed(self, step: Step, record: StepResult) -> Step:
        if self.narrowing and isinstance(step, Command):
            step = self.narrowing(self.context, step)
            record.argv, record.split_seconds = list(step.argv), self._elapsed() - record.start
        return step

    def _has_inputs(self, step: Step) -> bool:
        """Return whether an `always` step has its container and its captured values, and warn if not."""
        lack = "" if step.where in self.context.executors else "the container did not start"
        if isinstance(step, Command):
            text = self.context.environment.fill(" ".join([*step.argv, *step.env.values(), *step.junit]))
            for other in self._plan.steps:
                if isinstance(other, Command) and other.capture and f"{{{{{other.capture}}}}}" in text:
                    lack = f"nothing has captured {other.capture}"
        if lack:
            self._events.warn(f"The step '{step.name}' cannot run, because {lack}.")
        return not lack

    def _run_step(self, step: Step, record: StepResult) -> None:
        record.status, record.start = "running", round(self._elapsed(), 3)
        try:
            try:
                step = self._narrowed(step, record)
            finally:
                self._events.step_started(record)
            self.guard.check_before(step)
            if isinstance(step, Command):
                self._run_command(step, record)
                self._note_source_changes()  # A later step may undo the edit.
            else:
                registry.run(self.context, step.action)
            # Only an optional command gets here with a failing code.
            record.status = "skipped" if record.exit_code else "passed"
        except BaseException as error:
            record.status = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
            record.log_tail = self._events.tail
            raise
        finally:
            record.seconds = round(self._elapsed() - record.start, 3)
            self._events.step_finished(record)

    def _run_command(self, command: Command, record: StepResult) -> None:
        if not command.junit:
            run_command(self._config, self._plan, self.context, command, record)
            return
        from tfci.execution.explanations import recording_cases

        with recording_cases(self.context, command):
            run_command(self._config, self._plan, self.context, command, record)

    @contextlib.contextmanager
    def _record_errors(self) -> Iterator[None]:
        """Catch an expected error in the block, and record it in the result."""
        try:
            yield
        except (OSError, TfciError, Interrupted) as error:
            self._record_error(error)

    def _record_error(self, error: OSError | TfciError | Interrupted) -> None:
        """Make the first error the verdict. A later one is a warning, so that it does not hide the cause."""
        if isinstance(error, OSError):
            error = CannotRun.from_os_error(error)
        result = self._result
        if result.verdict not in ("running", "passed"):
            self._events.warnings.append(str(error))
            return
        result.exit_code, result.message = error.exit_code, str(error)
        if isinstance(error, Interrupted):
            result.verdict, result.message = "interrupted", f"The run was {error}."
        elif isinstance(error, CommandFailed) and (folder := _folder_on_full_disk(self._config)):
            cause = CannotRun.from_os_error(OSError(errno.ENOSPC, "No space left on device", str(folder)))
            result.verdict, result.exit_code, result.message = "error", cause.exit_code, f"{error}\n{cause}"
        elif isinstance(error, CommandFailed | CheckFailed):
            result.verdict = "failed"
        else:
            result.verdict = "error"

    def _finish(self) -> Result:
        result, context = self._result, self.context
        if result.verdict == "running":
            result.verdict, result.exit_code = "error", CannotRun.exit_code
            result.message = "tfci met a bug of its own."
        if self._plan.options.stop_background_work:
            for executor in context.executors.values():
                with self._record_errors():
                    executor.stop_background_work()
        with self._record_errors():
            self._record_edited_folders()
        with self._record_errors():
            self._check_rerun()
        with self._record_errors():
            self._note_source_changes()
        with self._record_errors():
            context.undo_log.undo(self._events)
        with self._record_errors():
            self.guard.sweep()
        if date := self._nightly_date():
            result.repeat = repeat_on_date(self._config, self._plan, date)
            self._record_date(date)
        with self._record_errors():
            result.artifacts = [
                Artifact(str(path), path.stat().st_size, sha256(path), limit)
                for path, limit in context.artifacts.items()
                if path.is_file()
            ]
        if result.verdict == "failed" or self._may_be_a_part():
            self._record.by_products = self._read_tree().untracked_changes_since(self._record.tree)
        if result.failures and not self._plan.options.is_probe:
            with self._record_errors():
                self._record_mentioned_variables()
        from tfci.execution.timing import Timekeeper  # It was loaded with the page, while a command ran.

        timekeeper = Timekeeper(self._config, self._plan, context)
        timekeeper.read_traces()
        with contextlib.suppress(OSError):
            recovery.remove_temporary_files(context.checkout)
        if context.action_logs:
            from tfci.execution import action_logs

            action_logs.explain(self._config, context, self._elapsed())
        self._trim_cache()
        result.seconds, result.warnings = round(self._elapsed(), 3), self._events.warnings
        timekeeper.complete()
        return self._report()

    def _may_be_a_part(self) -> bool:
        """Return whether the next part of a merge may run in this checkout, and find what this run wrote."""
        has_own_output = any(override.startswith("output.dir=") for override in self._config.overrides)
        return bool(self._result.shard) or (has_own_output and not self._plan.options.is_probe)

    def _trim_cache(self) -> None:
        """Trim cache.dir, unless this is one of the many runs that a command makes for itself."""
        self.cache_in_use.close()
        request = self._plan.request
        if not self._config.cache or self._plan.options.is_probe or isinstance(request.job, Program):
            return
        from tfci.execution import cache_keeping

        selecting = request.affected.seconds if request.affected else 0
        use = cache_keeping.use_of(
            self._config, self._result, began_cold=self.context.began_cold, selecting=selecting
        )
        self._result.cache_dir = cache_keeping.trim(self._config, self._events, use)

    def _nightly_date(self) -> str:
        """Return the date of the nightly that the run's commands built, if they built one."""
        if bump := self.context.release.bump:
            return bump.date
        version = self._config.settings.version
        has_command = any(isinstance(step, Command) for step in self._plan.steps)
        return (version.date or self._config.rerun_date) if version.nightly and has_command else ""

    def _report(self) -> Result:
        """Give each listener the result. One that fails changes it, and the later ones tell of that."""
        result, masker = self._result, self._plan.masker
        complete_record(self._record, result)
        masked = masker.data(result)
        for listener in self._events.listeners:
            before = (result.verdict, len(result.warnings))
            with self._record_errors():
                listener.run_finished(masked)
            if (result.verdict, len(result.warnings)) != before:
                complete_record(self._record, result)
                masked = masker.data(result)
        return masked

    def _elapsed(self) -> float:
        return time.monotonic() - self._started


def _folder_on_full_disk(config: Config) -> Path | None:
    for folder in (config.output, config.checkout.root, config.checkout.cache_dir):
        if folder.exists() and shutil.disk_usage(folder).free < _NEARLY_FULL:
            return folder
    return None


def check_runnable(config: Config, plan: Plan) -> None:
    """Raise if this machine cannot follow the plan. No request is made to any server."""
    in_container = config.settings.docker.enable
    is_linux_on_macos = in_container and config.system == "linux" and HOST_OS == "macos"
    if config.system != HOST_OS and not is_linux_on_macos:
        raise CannotRun(
            f"This profile list is for {config.system}, and this machine runs {HOST_OS}.",
            "`tfci env` and --dry-run work here. To run it, use such a machine.",
        )
    if refusal := container_refusal(config):
        raise refusal
    if config.checkout.has_shell_ci and not in_container:  # A container's start hands them back.
        root_files.refuse_closed(root_files.at_top([config.checkout.root, config.output]))
    for step in plan.steps:
        if isinstance(step, ActionStep):
            registry.preflight(config.checkout.root, step.action)
