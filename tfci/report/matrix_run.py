"""Reporting a matrix as it runs: in its output folders, on the screen and to a CI host."""

from collections.abc import Sequence

from tfci.events import Notifier
from tfci.matrix.cells import Cell, CellRun
from tfci.matrix.result import MatrixResult
from tfci.owned_files import OwnedFiles
from tfci.report import job_summary, matrix, output_files
from tfci.report.job_log import JobLog
from tfci.report.recorder import Recorder
from tfci.report.screen import Screen


class MatrixReport:
    """The report of some runs of a matrix's cells. Each run has its own listeners besides."""

    def __init__(
        self, screen: Screen, notifier: Notifier, cells: Sequence[Cell], runs: Sequence[CellRun]
    ) -> None:
        self._screen = screen
        self._log = JobLog(screen)
        self._warn = notifier.warn
        self._cells = cells
        self._runs = runs
        self._config = cells[0].config

    def started(self, result: MatrixResult) -> None:
        """Clear the output folders, or an earlier pass would stand for a cell that never gets to run.

        The caller holds the checkout's lock.
        """
        recorder = Recorder(self._config, self._warn)
        parents = [cell.config.output for cell in self._cells]
        used = [run.config.output for run in self._runs if run.config.output.exists()]
        for folder in dict.fromkeys([*parents, *used]):
            recorder.adopt(folder)
            output_files.remove_last_run(OwnedFiles(folder, self._warn))
        output_files.write_result(OwnedFiles(self._config.output, self._warn), result)

    def cell_started(self, number: int, run: CellRun) -> None:
        self._log.begin_unfolded(f"Cell {matrix.cell_title(number, len(self._runs), run)}")
        self._screen.lines(matrix.heading(number, len(self._runs), run))

    def finished(self, result: MatrixResult) -> None:
        """Write the matrix's files, show its grid, and hand its result to the host."""
        folder, title = self._config.output, f"Matrix of {result.job}"
        with_page = any(cell.config.settings.output.index_html for cell in self._cells)
        matrix.write_files(OwnedFiles(folder, self._warn), result, with_page=with_page)
        lines = [[], *matrix.lines(result, folder)]
        self._log.begin_unfolded(title)
        self._screen.lines(lines)
        self._screen.host.add_summary(
            [f"<h3>{job_summary.inert(title)}</h3>", job_summary.preformatted(lines)]
        )
        self._log.set_verdict(result.verdict, result.exit_code, folder)
