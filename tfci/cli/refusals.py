"""Making sure that an earlier run is not taken for one that was refused, by a pipeline or by a triage."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from tfci.cli import options
from tfci.errors import CannotRun, TfciError, UsageError
from tfci.events import Listener
from tfci.execution import locks
from tfci.execution.results import refused_result
from tfci.profiles.config import ProfileSelection
from tfci.report import debug_log, output_files
from tfci.report.recording import Recorder
from tfci.result import Result
from tfci.runs import bookmark, output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.runs.record_file import read_record
from tfci.util import log


@dataclass
class _Attempt:
    """How far a command has got towards its first run."""

    job: str | None = None  # The job that it asks for. A rerun asks for none.
    selection: ProfileSelection | None = None
    has_own_result: bool = False


def _attempt(ctx: click.Context | None = None) -> _Attempt:
    attempt: _Attempt = (ctx or click.get_current_context()).meta.setdefault(__name__, _Attempt())
    return attempt


class RefusableCommand(click.Command):
    """A command that writes a result. If it fails before that, it leaves a record of the failure."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        self._args = list(args)
        with self._recording_refusal(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with self._recording_refusal(ctx):
            self.note_request(ctx)  # A kill gives no later chance.
            super().invoke(ctx)

    def note_request(self, ctx: click.Context) -> None:
        """Note what was asked for."""

    def replace_result(self, ctx: click.Context, error: BaseException) -> None:
        """Put the refusal in the place of an earlier result."""
        raise NotImplementedError

    def record_refusal(self, args: list[str], parent: click.Context | None, error: BaseException) -> None:
        # This reads as much as it can of a command line that has a mistake.
        lenient = self.make_context(
            self.name, args, parent, resilient_parsing=True, ignore_unknown_options=True
        )
        if not (_only_looks(lenient) or _attempt(lenient).has_own_result):
            with contextlib.suppress(TfciError, OSError):  # The first error is the one to show.
                self.note_request(lenient)
                self.replace_result(lenient, error)

    @contextlib.contextmanager
    def _recording_refusal(self, ctx: click.Context) -> Iterator[None]:
        try:
            yield
        except click.exceptions.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            self.record_refusal(self._args, ctx.parent, error)
            raise


class LaunchingCommand(RefusableCommand, options.CommandWithRest):
    """A command that starts runs."""

    def note_request(self, ctx: click.Context) -> None:
        _note_request(ctx)

    def replace_result(self, ctx: click.Context, error: BaseException) -> None:
        _record(ctx, error)


def selection_in(ctx: click.Context) -> ProfileSelection:
    """Return the selection of a command line, as far as that could be read."""
    return options.make_selection(ctx.params.get("profiles") or (), ctx.params.get("sets") or (), ctx)


def outcome_of(error: BaseException, what: str) -> tuple[int, str]:
    """Return the exit code and the masked message of a refusal."""
    debug_log.learn_process_secrets()
    return getattr(error, "exit_code", CannotRun.exit_code), log.masker.text(f"{what}: {error}")


def aiming_at(selection: ProfileSelection) -> None:
    """Note the selection that a rerun has taken from an earlier run, since it names the output folder."""
    _attempt().selection = selection


class RunStart(Listener):
    """Notes that a run has begun, so that a later error is no refusal."""

    def run_started(self, result: Result) -> None:
        has_own_result()
        if (job := _attempt().job) is not None:
            bookmark.note_beginning(options.current_checkout(), job)


def has_own_result() -> None:
    """Note that the command has written a result of its own."""
    _attempt().has_own_result = True


def _only_looks(ctx: click.Context) -> bool:
    return bool(ctx.params.get("dry_run") or ctx.params.get("only_list"))


def _is_rerun(ctx: click.Context) -> bool:
    return bool(ctx.params.get("failed") or ctx.params.get("from_run"))


def _note_request(ctx: click.Context) -> None:
    if _only_looks(ctx) or _is_rerun(ctx):
        return
    job = str(ctx.params.get("job") or "")
    if ctx.params.get("script") or "/" in job or job.endswith(".sh"):
        job = bookmark.ANY_SCRIPT
    _attempt(ctx).job = job
    bookmark.note_request(options.current_checkout(), job)


def _record(ctx: click.Context, error: BaseException) -> None:
    from tfci.execution.output_guard import sweep_without_run
    from tfci.features.rerun.lookup import locate

    checkout, is_rerun = options.current_checkout(), _is_rerun(ctx)
    marks = bookmark.read(checkout)
    selection = _attempt(ctx).selection or selection_in(ctx)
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
        is_kept = recorder is not None and recorder.import_run(folder)
        # A red result stays if the rerun was about it, or if there is no other copy.
        if output_folder.read_result(folder).verdict == "passed" or (is_kept and not is_rerun):
            _replace_result(files, ctx.params.get("job"), error)


def _replace_result(files: OwnedFiles, job: object, error: BaseException) -> None:
    code, message = outcome_of(error, "The run was refused")
    output_files.remove_last_run(files)
    for inner in OwnedFiles.below(files.folder):
        with contextlib.suppress(UsageError):
            record = read_record(inner.folder)
            if record and record.verdict == "passed" and record.matrix:
                output_files.remove_last_run(inner)
    output_files.write_result(files, refused_result(job if isinstance(job, str) else "", code, message))
