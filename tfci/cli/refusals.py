"""Making sure that an earlier run is not taken for one that was refused, by a pipeline or by a triage."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import click

from tfci.cli import options
from tfci.errors import CannotRun, TfciError, UsageError
from tfci.events import Listener
from tfci.execution import locks
from tfci.execution.new_result import refused_result
from tfci.profiles.config import ProfileSelection
from tfci.report import debug_log, output_files
from tfci.report.recorder import Recorder
from tfci.result import Result
from tfci.runs import output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.util import log


@dataclass
class _Attempt:
    selection: ProfileSelection | None = None
    has_begun: bool = False


def _attempt(ctx: click.Context | None = None) -> _Attempt:
    attempt: _Attempt = (ctx or click.get_current_context()).meta.setdefault(__name__, _Attempt())
    return attempt


class LaunchingCommand(options.CommandWithRest):
    """A command that starts runs. If it fails before the first, it leaves a record of that."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        self._args = list(args)
        with self._recording_refusal(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with self._recording_refusal(ctx):
            super().invoke(ctx)

    def record_refusal(self, args: list[str], parent: click.Context | None, error: BaseException) -> None:
        # This reads as much as it can of a command line that has a mistake.
        lenient = self.make_context(
            self.name, args, parent, resilient_parsing=True, ignore_unknown_options=True
        )
        only_looks = lenient.params.get("dry_run") or lenient.params.get("only_list")
        if not (only_looks or _attempt(lenient).has_begun):
            with contextlib.suppress(TfciError, OSError):  # The first error is the one to show.
                _record(lenient, error)

    @contextlib.contextmanager
    def _recording_refusal(self, ctx: click.Context) -> Iterator[None]:
        try:
            yield
        except click.exceptions.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            self.record_refusal(self._args, ctx.parent, error)
            raise


def aiming_at(selection: ProfileSelection) -> None:
    """Note the selection that a rerun has taken from an earlier run, since it names the output folder."""
    _attempt().selection = selection


def mark_as_not_begun() -> None:
    """Note that a run was asked for, so that after a kill before it begins, no earlier one stands for it."""
    from tfci.runs import bookmark

    checkout = options.current_checkout()
    with contextlib.suppress(OSError):  # The run warns of a state folder that cannot be written.
        bookmark.write(checkout, replace(bookmark.read(checkout), was_refused=True))


class RunStart(Listener):
    """Notes that a run has begun, so that a later error is no refusal."""

    def run_started(self, result: Result) -> None:
        run_has_begun()


def run_has_begun() -> None:
    """Note that the command has written a result of its own."""
    _attempt().has_begun = True


def _record(ctx: click.Context, error: BaseException) -> None:
    from tfci.execution.output_sweep import sweep_without_run
    from tfci.features.rerun.lookup import locate
    from tfci.runs import bookmark

    checkout, is_rerun = options.current_checkout(), ctx.params.get("failed")
    marks = bookmark.read(checkout)
    if not is_rerun:
        bookmark.write(checkout, replace(marks, was_refused=True))
    selection = _attempt(ctx).selection or options.make_selection(
        ctx.params.get("profiles") or (), ctx.params.get("sets") or (), ctx
    )
    recorder, folder = None, Path(marks.last.output) if marks.last else checkout.root / "build_output"
    with contextlib.suppress(TfciError):
        recorder = Recorder(locate(checkout, selection), lambda _: None)
        folder = recorder.config.output
        recorder.config.new_masker()  # From that, the message's masker learns the project's own secrets.
    files = OwnedFiles(folder, lambda _: None)
    with locks.try_locks([checkout.key]) as is_idle:
        if is_idle and recorder:
            with contextlib.suppress(OSError):  # The result must still be replaced.
                sweep_without_run(recorder.config, Listener())
        if not (is_idle and files.is_own(folder / output_folder.RESULT)):
            return
        is_kept = recorder is not None and recorder.adopt(folder)
        # A red result stays if the rerun was about it, or if there is no other copy.
        if output_folder.read_result(folder).verdict == "passed" or (is_kept and not is_rerun):
            _replace_result(files, ctx.params.get("job"), error)


def _replace_result(files: OwnedFiles, job: object, error: BaseException) -> None:
    debug_log.learn_process_secrets()
    message = log.masker.text(f"The run was refused: {error}")
    code = getattr(error, "exit_code", CannotRun.exit_code)
    output_files.remove_last_run(files)
    for inner in OwnedFiles.below(files.folder):
        with contextlib.suppress(UsageError):
            result = output_folder.read_result(inner.folder)
            if result.verdict == "passed" and result.internal and result.internal.matrix:
                output_files.remove_last_run(inner)
    output_files.write_result(files, refused_result(job if isinstance(job, str) else "", code, message))
