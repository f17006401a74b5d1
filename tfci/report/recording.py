"""Keeping runs in the history, as they start and as they end. Whatever goes wrong here is only a warning."""

import contextlib
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.errors import CannotRun, UsageError
from tfci.events import Listener
from tfci.execution.results import now
from tfci.profiles.config import Config
from tfci.record import Invocation, RunKind, RunRecord, Tree
from tfci.result import Result, StepResult
from tfci.runs import bookmark, output_folder
from tfci.runs.artifact import cell_folders, read_output_folder
from tfci.runs.bookmark import Bookmark
from tfci.runs.owned_files import OwnedFiles
from tfci.runs.store import HistoryStore, Limits
from tfci.runs.timeline import Timeline, timelines
from tfci.util.files import atomic_writer, write_atomically

LARGEST_KEPT_FILE = 100 << 20
_RUNS_IN_STRIPS = 200
# The history keeps no traces, which would push out many runs.
_TRACE_LINKS = re.compile(rb'<p id="traces">.*\n')


class Recorder:
    """Writes to the history of the user's own checkout, also for the runs that happen in a worktree."""

    def __init__(self, config: Config, warn: Callable[[str], None], folder: Path | None = None) -> None:
        self.config = config
        self.history = HistoryStore(folder or config.history, warn)
        self.warn = warn
        self.has_failed = False  # Then only the final result is tried, since each try may wait for a lock.

    @contextlib.contextmanager
    def errors_as_warnings(self) -> Iterator[None]:
        """Swallow any error of the block, and warn of the first."""
        try:
            yield
        except Exception as error:  # Damage can show as any error, and none may change a job's result.
            cause = CannotRun.from_os_error(error) if isinstance(error, OSError) else error
            if not self.has_failed:
                self.warn(f"The history is not up to date: {cause}")
            self.has_failed = True

    def timelines(self, labels: Collection[str]) -> Mapping[str, Timeline]:
        """Return the recent timelines of some tests, or none if the history cannot be read."""
        if labels and not self.has_failed:
            with self.errors_as_warnings():
                return timelines(self.history, labels, self.history.entries()[:_RUNS_IN_STRIPS])
        return {}

    def keep(self, result: Result, output: Path, folder: str = "", *, of_this_job: bool = True) -> None:
        """Copy a run's masked files from its output folder, and then add its record."""
        record = result.record
        assert record
        kept = self.history.make_folder(folder or record.id)
        # The files of a run that is going on are still being written.
        has_files = record.verdict != "running" and (output_folder.run_id_in(output) or "") == result.id
        for name in _names_to_keep(result, output) if has_files else ():
            _copy(output / name, kept / name)
        # After an error, the output folder's result may be missing or out of date.
        if has_files and result.verdict != "error" and output_folder.run_id_in(output) == record.id:
            with (
                (output / output_folder.RESULT).open("rb") as source,
                atomic_writer(kept / output_folder.RESULT) as copy,
            ):
                shutil.copyfileobj(source, copy)
        else:
            text = output_folder.result_json(replace(result, id=record.id), output)
            write_atomically(kept / output_folder.RESULT, text.encode())
        if record.verdict != "running" and not (kept / output_folder.PAGE).exists():
            from tfci.report import pages

            strips = self.timelines(pages.labels_with_strips(result))
            page = pages.run_page(result, output, strips, is_kept=True, of_this_job=of_this_job)
            write_atomically(kept / output_folder.PAGE, page)
        self.history.add(record, folder or record.id)

    def import_run(self, output: Path) -> bool:
        """Keep an output folder's run if the history missed it. Return whether the folder may be cleared."""
        if self.has_failed:
            return False
        with self.errors_as_warnings():
            if self._is_missing(output):
                self._import(output, is_cell=False)
                for cell in filter(self._is_missing, cell_folders(output)):
                    self._import(cell, is_cell=True)
            return True
        return False

    def _is_missing(self, output: Path) -> bool:
        run_id = output_folder.run_id_in(output)
        return not (run_id and self.history.has_finished(run_id))

    def _import(self, output: Path, *, is_cell: bool) -> None:
        try:
            result = read_output_folder(output, self.config.checkout)
        except UsageError:  # There is no run to keep.
            return
        record, marks = result.record, bookmark.read(self.config.checkout)
        if record is None or self.history.has_finished(record.id):
            return
        pointer = marks.pointer_to(record.id)
        if pointer and pointer.history != str(self.history.folder):
            return
        # A pass that no bookmark names may have been removed on purpose. The first release had no bookmark.
        if pointer or is_cell or record.verdict != "passed" or not result.id:
            if record.verdict == "running":
                record.verdict = "interrupted"
            self.keep(result, output, of_this_job=False)

    def prune(self, keep: str) -> None:
        """Remove the runs that are past the limits, but not the one with this ID."""
        settings = self.config.settings.history
        self.history.prune(Limits(settings.max_runs, settings.max_size or 0), keep=keep)


@dataclass
class Recording:
    """One run on its way into the history. Its files' writers go between `opening` and `closing`."""

    recorder: Recorder
    output: Path
    kind: RunKind = "run"
    folder: str = ""  # For a probe or a trial: its place below the entry that owns it.

    def __post_init__(self) -> None:
        self.opening: Listener = _Opening(self._start, self._enter_in_background)
        self.closing: Listener = _Closing(self._finish)
        self._checkout = self.recorder.config.checkout
        self._earlier = Bookmark()
        self._begun: Result | None = None
        self._entering = threading.Thread(target=self._enter, daemon=True)

    def _start(self, result: Result) -> None:
        if self.kind != "run":
            return
        self._earlier = earlier = bookmark.read(self._checkout)
        for output in {self.output, *(Path(one.output) for one in (earlier.last, earlier.red) if one)}:
            self.recorder.import_run(output)
        self._set_bookmark(result)
        self._begun = result

    def _enter_in_background(self) -> None:
        """Enter the run in the history on a thread, since tfci is idle while a command runs."""
        if self._begun and not (self._entering.ident or self.recorder.has_failed):
            self._entering.start()

    def _enter(self) -> None:
        """Enter the run as running, and make room for it."""
        assert self._begun
        with self.recorder.errors_as_warnings():
            self.recorder.keep(self._begun, self.output)
            self.recorder.prune(self._begun.id)

    def _finish(self, result: Result) -> None:
        assert result.record
        if self._entering.ident:
            self._entering.join()
        if self.kind == "run":
            self._set_bookmark(result)
        with self.recorder.errors_as_warnings():
            kept = replace(result, record=replace(result.record, kind=self.kind))
            self.recorder.keep(kept, self.output, self.folder)
            self.recorder.prune(self.folder.partition("/")[0] or result.id)

    def _set_bookmark(self, result: Result) -> None:
        assert result.record
        marks = self._earlier.with_run(result.record, self.output, self.recorder.history.folder)
        with self.recorder.errors_as_warnings():
            bookmark.write(self._checkout, marks)


class BisectionRecording:
    """A bisection in the history: one record with its page, which owns a record for each probe."""

    def __init__(self, recorder: Recorder, search_id: str, job: str) -> None:
        self._recorder = recorder
        checkout, invocation = recorder.config.checkout, Invocation(job, profiles=recorder.config.profiles)
        self._record = RunRecord(
            search_id, "bisection", checkout.project, checkout.key, now(), time.time_ns(), invocation
        )
        self._record.tree = Tree(checkout.commit)
        with recorder.errors_as_warnings():
            recorder.history.add(self._record, search_id)

    def of_probe(self, output: Path) -> Recording:
        return Recording(self._recorder, output, "probe", f"{self._record.id}/{output.name}")

    def finish(self, verdict: str, page: bytes) -> None:
        history, record = self._recorder.history, self._record
        seconds = (time.time_ns() - record.started_ns) / 1e9
        with self._recorder.errors_as_warnings():
            write_atomically(history.make_folder(record.id) / output_folder.PAGE, page)
            history.add(replace(record, verdict=verdict, seconds=seconds), record.id)


class _Opening(Listener):
    def __init__(self, on_start: Callable[[Result], None], on_command: Callable[[], None]) -> None:
        self._on_start, self._on_command = on_start, on_command

    def run_started(self, result: Result) -> None:
        self._on_start(result)

    def step_started(self, step: StepResult) -> None:
        if step.argv:
            self._on_command()


class _Closing(Listener):
    def __init__(self, call: Callable[[Result], None]) -> None:
        self._call = call

    def run_finished(self, result: Result) -> None:
        self._call(result)


def _names_to_keep(result: Result, output: Path) -> list[str]:
    """Return a run's masked logs and reports. Artifacts and the tests' undeclared outputs are not kept."""
    targets = (*result.tests, *result.build_failures)
    names = [output_folder.LOG, output_folder.JUNIT]
    if not (result.artifacts or any(target.outputs for target in targets)):
        names.append(output_folder.PAGE)  # Or it would have dead links.
    logs = (Path(target.log) for target in targets if target.log)
    names += (log.relative_to(output).as_posix() for log in logs if log.is_relative_to(output))
    owned = OwnedFiles(output, lambda _: None)
    return [name for name in names if owned.is_own(output / name)]


def _copy(source: Path, target: Path) -> None:
    """Copy a file. Of a log past the limit only the end is kept, and of XML nothing."""
    target.parent.mkdir(parents=True, exist_ok=True)
    excess = source.stat().st_size - LARGEST_KEPT_FILE
    if source.suffix == ".html":
        target.write_bytes(_TRACE_LINKS.sub(b"", source.read_bytes(), count=1))
    elif excess <= 0:
        shutil.copyfile(source, target)
    elif source.suffix == ".log":
        with source.open("rb") as original, target.open("wb") as copy:
            copy.write(f"[tfci kept only the end of this log; {excess:,} bytes came before]\n".encode())
            original.seek(-LARGEST_KEPT_FILE, os.SEEK_END)
            shutil.copyfileobj(original, copy)
