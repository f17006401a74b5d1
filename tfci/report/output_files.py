"""The listeners that write a run's output folder."""

import contextlib
import threading
from pathlib import Path
from typing import IO

from tfci import output_folder
from tfci.errors import UsageError
from tfci.events import Listener
from tfci.files import atomic_writer, make_git_ignored_folder, read_tail, write_atomically
from tfci.masking import Masker
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.report import summary
from tfci.report.text import unstyled
from tfci.result import Result, StepResult


def listeners(config: Config, plan: Plan) -> list[Listener]:
    """Return the writers of a run's files. result.json is last, so that it can tell of another's error."""
    folder = config.output
    return [
        ReportFiles(folder, plan.masker, with_page=config.settings.output.index_html),
        LogFile(folder),
        ResultFile(folder),
    ]


class LogFile(Listener):
    """Writes script.log as the run goes."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / output_folder.LOG
        self._file: IO[bytes] | None = None
        self._mid_line = False

    def run_started(self, result: Result) -> None:
        self._path.unlink(missing_ok=True)  # The shell's may belong to root.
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
            file.close()


class ResultFile(Listener):
    """Writes result.json at the end, and at the start too, so that a kill leaves "running"."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._started = False

    def run_started(self, result: Result) -> None:
        self._started = True
        self.run_finished(result)

    def run_finished(self, result: Result) -> None:
        if self._started:
            text = output_folder.result_json(result, self._folder)
            write_atomically(self._folder / output_folder.RESULT, text.encode())


class ReportFiles(Listener):
    """Removes the last run's files at the start, and writes the JUnit files and the page at the end."""

    def __init__(self, folder: Path, masker: Masker, *, with_page: bool) -> None:
        self._folder = folder
        self._masker = masker  # For the tests' own XML, which is not in the result.
        self._with_page = with_page
        self._started = self._loading = False

    def run_started(self, result: Result) -> None:
        remove_last_run(self._folder)
        make_git_ignored_folder(self._folder)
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

        with atomic_writer(self._folder / output_folder.JUNIT) as file:
            junit.write_tests(file, result, self._masker)
        with atomic_writer(self._folder / output_folder.SPONGE) as file:
            junit.write_invocations(file, result)
        if self._with_page:
            write_atomically(self._folder / output_folder.PAGE, pages.run_page(result, self._folder))


def _load_writers() -> None:
    from tfci.report import junit, pages  # noqa: F401

    pages.template("run.html")


def remove_last_run(folder: Path) -> None:
    """Delete the last run's files and nothing else, since the folder may hold the user's own."""
    _remove_kept_files(folder)
    for name in (output_folder.RESULT, output_folder.JUNIT, output_folder.SPONGE):
        (folder / name).unlink(missing_ok=True)
    page = folder / output_folder.PAGE
    if page.is_file() and read_tail(page, 100).rstrip().endswith(b"<!-- tfci -->"):
        page.unlink()


def _remove_kept_files(folder: Path) -> None:
    """Delete the logs, test outputs and coverage report that the last run's result lists."""
    logs, coverage = folder / output_folder.TARGET_LOGS, folder / output_folder.COVERAGE
    with contextlib.suppress(UsageError, OSError):
        if not (logs.is_dir() or coverage.exists()):
            return  # This saves reading the result.
        last = output_folder.read_result(folder)
        if any(artifact.path == str(coverage) for artifact in last.artifacts):
            coverage.unlink(missing_ok=True)
        for target in (*last.tests, *last.build_failures):
            for path in map(Path, filter(None, (target.log, *target.outputs))):
                if path.is_relative_to(logs) and ".." not in path.parts:
                    path.unlink(missing_ok=True)
