"""Copying runs into the history. Whatever goes wrong here is only a warning."""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from tfci.errors import CannotRun, UsageError
from tfci.profiles.config import Config
from tfci.result import Result
from tfci.runs import bookmark, output_folder
from tfci.runs.entries import Entry, entry_of, outcomes_of
from tfci.runs.owned_files import OwnedFiles
from tfci.runs.retention import Limits
from tfci.runs.store import HistoryStore
from tfci.runs.timeline import Timeline, timelines
from tfci.tree import digest
from tfci.util.files import write_atomically

LARGEST_KEPT_FILE = 100 << 20
_RUNS_IN_STRIPS = 200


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
                return timelines(self.history, labels, most_runs=_RUNS_IN_STRIPS)
        return {}

    def keep(self, entry: Entry, result: Result, output: Path, *, is_adopted: bool = False) -> None:
        """Copy a run's masked files from its output folder, and enter it."""
        folder = self.history.make_folder(entry)
        # The files of a run that is going on are still being written.
        has_files = entry.verdict != "running" and _holds_run(output, result)
        names = _names_to_keep(result, output) if has_files else []
        for name in names:
            _copy(output / name, folder / name)
        # After an error, the output folder's result may be missing or out of date.
        if output_folder.RESULT not in names or result.verdict == "error":
            write_atomically(
                folder / output_folder.RESULT, output_folder.result_json(result, output).encode()
            )
        if output_folder.PAGE not in names and result.verdict != "running":
            from tfci.report import pages

            strips = self.timelines(pages.labels_with_strips(result))
            page = pages.run_page(result, output, strips, is_kept=True, of_this_job=not is_adopted)
            write_atomically(folder / output_folder.PAGE, page)
        self.history.add(entry, outcomes_of(result.tests))

    def adopt(self, output: Path) -> bool:
        """Keep an output folder's run if the history missed it. Return whether the folder may be cleared."""
        if self.has_failed:
            return False
        with self.errors_as_warnings():
            run_id = output_folder.run_id_in(output)
            if run_id and not self._was_missed(run_id):
                return True
            with contextlib.suppress(UsageError):  # There is no run to keep.
                self._adopt(output_folder.read_result(output), output)
            return True
        return False

    def _adopt(self, result: Result, output: Path) -> None:
        # A run of the first release has no ID. This one is the same each time that it is found.
        run_id = result.id or digest(f"{result.started} {result.job}".encode(errors="replace"))[:8]
        entry = entry_of(replace(result, id=run_id), self.config.checkout.key)
        if result.internal is None:
            entry = entry._replace(started_ns=(output / output_folder.RESULT).stat().st_mtime_ns)
        if result.verdict == "running":
            entry = entry._replace(verdict="interrupted")
        self.keep(entry, result, output, is_adopted=True)

    def _was_missed(self, run_id: str) -> bool:
        """Return whether a run was meant for this history, and is not whole in it."""
        marks, wanted = bookmark.read(self.config.checkout), (run_id, str(self.history.folder))
        # Any other run may have been removed on purpose.
        is_marked = any(mark and (mark.id, mark.history) == wanted for mark in (marks.last, marks.red))
        return is_marked and self.history.verdict_of(run_id) in (None, "running")

    def prune(self, keep: Entry) -> None:
        """Remove the runs that are past the limits."""
        settings = self.config.settings.history
        self.history.prune(Limits(settings.max_runs, settings.max_size or 0), keep=keep.owner)


def _holds_run(output: Path, result: Result) -> bool:
    return (output / output_folder.RESULT).is_file() and (output_folder.run_id_in(output) or "") == result.id


def _names_to_keep(result: Result, output: Path) -> list[str]:
    """Return the masked files of a run. Artifacts and the tests' undeclared outputs are not kept."""
    targets = (*result.tests, *result.build_failures)
    names = [output_folder.RESULT, output_folder.LOG, output_folder.JUNIT]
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
    if excess <= 0 or source.suffix in (".json", ".html"):
        shutil.copyfile(source, target)
    elif source.suffix == ".log":
        with source.open("rb") as original, target.open("wb") as copy:
            copy.write(f"[tfci kept only the end of this log; {excess:,} bytes came before]\n".encode())
            original.seek(-LARGEST_KEPT_FILE, os.SEEK_END)
            shutil.copyfileobj(original, copy)
