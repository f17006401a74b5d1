"""The listeners that write a run's output folder."""

import contextlib
import threading
from pathlib import Path
from typing import IO

from tfci.events import Listener
from tfci.masking import Masker
from tfci.masking.files import mask_log
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.report import summary
from tfci.report.recording import Recorder, Recording
from tfci.report.text import unstyled
from tfci.result import Result, StepResult
from tfci.runs import output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.runs.record_file import record_json
from tfci.util.files import atomic_writer

_ALWAYS_SEARCHED_BYTES = 64 << 20  # That takes under a second.


def listeners(config: Config, plan: Plan, recording: Recording) -> list[Listener]:
    """Return the writers of a run's files. result.json is late, so that it can tell of another's error."""
    files = OwnedFiles(config.output, recording.recorder.warn)
    return [
        recording.opening,
        ReportFiles(files, plan.masker, recording.recorder, with_page=config.settings.output.index_html),
        LogFile(files, plan.masker),
        ResultFile(files),
        recording.closing,
    ]


class LogFile(Listener):
    """Writes script.log as the run goes, and masks it again at the end."""

    def __init__(self, files: OwnedFiles, masker: Masker) -> None:
        self._files = files
        self._masker = masker
        self._known_at_start = masker.secrets
        self._path = files.folder / output_folder.LOG
        self._file: IO[bytes] | None = None
        self._mid_line = False

    def run_started(self, result: Result) -> None:
        self._files.claim(self._path)
        self._file = self._path.open("wb", buffering=0)

    def step_started(self, step: StepResult) -> None:
        self._write_lines(unstyled(summary.step_heading(step)))

    def output(self, chunk: bytes) -> None:
        view = memoryview(chunk)
        try:
            while self._file and view:
                view = view[self._file.write(view) :]
        except OSError as error:
            self._close()
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self._mid_line = not chunk.endswith(b"\n")

    def info(self, text: str, /) -> None:
        self._write_lines(unstyled([[(text, "")]]))

    def warn(self, text: str, /) -> None:
        self.info(f"Warning: {text}")

    def run_finished(self, result: Result) -> None:
        self._write_lines(unstyled([*summary.details(result, self._path.parent), *summary.verdict(result)]))
        self._close()

    def _write_lines(self, text: str) -> None:
        if self._mid_line:
            text = f"\n{text}"
        self.output(text.encode())

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            written = file.tell()
            file.close()
            with contextlib.suppress(FileNotFoundError):
                if self._may_hold_secret(written):
                    mask_log(self._path, self._masker.distinctive())
            self._files.record(self._path)

    def _may_hold_secret(self, written: int) -> bool:
        """Return whether a secret may have become known on the way, or a step may have written to the log."""
        if written < _ALWAYS_SEARCHED_BYTES:
            return True
        return self._masker.secrets != self._known_at_start or self._path.stat().st_size != written


class ResultFile(Listener):
    """Writes result.json and the record at the end, and at the start too, so that a kill leaves "running"."""

    def __init__(self, files: OwnedFiles) -> None:
        self._files = files
        self._started = False

    def run_started(self, result: Result) -> None:
        self._started = True
        self._write_record(result)
        write_result(self._files, result)

    def run_finished(self, result: Result) -> None:
        # The record goes last, so that it never says "passed" beside a result that could not be written.
        if self._started:
            write_result(self._files, result)
            self._write_record(result)

    def _write_record(self, result: Result) -> None:
        assert result.record
        self._files.write(output_folder.RECORD, record_json(result.record))


class ReportFiles(Listener):
    """Removes the last run's files at the start, and writes the JUnit files and the page at the end."""

    def __init__(self, files: OwnedFiles, masker: Masker, recorder: Recorder, *, with_page: bool) -> None:
        self._files = files
        self._masker = masker  # For the tests' own XML, which is not in the result.
        self._recorder = recorder
        self._with_page = with_page
        self._started = self._loading = False

    def run_started(self, result: Result) -> None:
        remove_last_run(self._files)
        self._started = True

    def step_started(self, step: StepResult) -> None:
        # While a command runs, tfci has time to spare.
        if step.argv and not self._loading:
            self._loading = True
            threading.Thread(target=_load_writers, daemon=True).start()

    def run_finished(self, result: Result) -> None:
        if not self._started:
            return
        from tfci.report import junit, pages

        files, folder = self._files, self._files.folder
        with files.writing(folder / output_folder.JUNIT) as path, atomic_writer(path) as file:
            junit.write_tests(file, result, self._masker)
        with files.writing(folder / output_folder.SPONGE) as path, atomic_writer(path) as file:
            junit.write_invocations(file, result)
        if self._with_page:
            strips = self._recorder.timelines(pages.labels_with_strips(result))
            files.write(output_folder.PAGE, pages.run_page(result, folder, strips))


def _load_writers() -> None:
    from tfci.report import junit, pages  # noqa: F401

    pages.template("run.html")


def write_result(files: OwnedFiles, result: Result) -> None:
    files.write(output_folder.RESULT, output_folder.result_json(result, files.folder).encode())


def remove_last_run(files: OwnedFiles) -> None:
    """Delete the last run's reports, with those of its triage, and nothing else."""
    files.remove_reports()
    remove_subfolders(files.folder / output_folder.TRIAGE)


def remove_subfolders(folder: Path) -> None:
    """Delete tfci's own files from the output folders in a folder, and then the folders that are empty."""
    for inner in () if folder.is_symlink() else OwnedFiles.below(folder):
        inner.remove_all()
    with contextlib.suppress(OSError):
        folder.rmdir()
