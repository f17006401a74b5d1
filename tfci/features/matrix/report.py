"""The report of a matrix: its failures and grid for the terminal, its page and its JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfci.events import Notifier
from tfci.features.matrix.cells import Cell, CellRun, Combination
from tfci.features.matrix.result import CellResult, FailingTest, MatrixResult
from tfci.report import failures, job_summary, output_files, plans, summary
from tfci.report.job_log import JobLog
from tfci.report.recording import Recorder
from tfci.report.screen import Screen
from tfci.report.summary import style_of
from tfci.report.text import Line, counted, last_lines, short_path, table
from tfci.result import Result
from tfci.runs import output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.util.units import format_duration

_TESTS_SHOWN = 15
_CELLS_NAMED = 4


def lines(result: MatrixResult, folder: Path) -> Iterator[Line]:
    """Yield each red cell's cause and command, where each test fails, and then the grid."""
    for cell in result.cells:
        if cell.result and cell.exit_code:
            yield [(f"{cell.verdict.upper():<8} ", f"bold {style_of(cell.verdict)}"), (cell.name, "bold")]
            yield [("  cause  ", "dim"), (cause(cell.result), "")]
            yield [("  repeat ", "dim"), (summary.abridged(repeat(cell.result)), "")]
            yield []
    if result.failing_tests:
        shown = result.failing_tests[:_TESTS_SHOWN]
        yield from table([[(test.label, "bold"), (where(test, result), "")] for test in shown])
        if more := len(result.failing_tests) - len(shown):
            yield [(f"{counted(more, 'more target')} failed.", "dim")]
        yield []
    if (folder / output_folder.PAGE).exists():
        yield [("Report   ", "dim"), (short_path(folder / output_folder.PAGE), "")]
    if result.exit_code:
        yield [("Again    ", "dim"), ("tfci matrix --failed", "")]
    yield []
    yield from grid_lines(result)


def cause(result: Result) -> str:
    """Say in one line why a cell did not pass."""
    if not result.failures:
        output = last_lines(result.failed_step.log_tail, 1) if result.failed_step else []
        return " ".join([result.message.partition("\n")[0], *output])[:300]
    first, more = result.failures[0], len(result.failures) - 1
    return f"{first.label}: {failures.gist(first)[:200] or first.status}" + (
        f" (and {more:,} more)" if more else ""
    )


def repeat(result: Result) -> str:
    """Return a command that runs a cell's failure again on any machine."""
    repeats = {target.repeat for target in result.failures if target.repeat}
    return repeats.pop() if len(repeats) == 1 else result.repeat


def where(test: FailingTest, result: MatrixResult) -> str:
    """Say in which cells a target fails: by a profile, if one tells them from the others."""
    ran = [cell for cell in result.cells if cell.result]
    failing = [cell for cell in ran if cell.name in test.failing_cells]
    if len(failing) == len(ran):
        return "fails in every cell" if len(ran) == len(result.cells) else "fails in every cell that ran"
    # A cell that was stopped early says nothing of the test.
    is_certain = all(
        cell.verdict == "passed" or test.cells.get(cell.name, "skipped") != "skipped" for cell in ran
    )
    fails = "fails only" if is_certain and len(ran) == len(result.cells) else "fails"
    for profile in failing[0].combination:
        if [cell.name for cell in ran if profile in cell.combination] == test.failing_cells:
            return f"{fails} with {profile}"
    return f"{fails} in {failures.some_of(test.failing_cells, len(failing), _CELLS_NAMED)}"


def grid(result: MatrixResult) -> tuple[list[str], dict[str, list[CellResult | None]]]:
    """Return the last axis, which goes across, and by name the rows of cells. An excluded one is None."""
    cells: dict[Combination, CellResult] = {cell.combination: cell for cell in result.cells}
    columns = list(dict.fromkeys(combination[-1] for combination in cells))
    rows = dict.fromkeys(combination[:-1] for combination in cells)
    return columns, {",".join(row): [cells.get((*row, column)) for column in columns] for row in rows}


def grid_lines(result: MatrixResult) -> Iterator[Line]:
    def entry(cell: CellResult | None) -> tuple[str, str]:
        if cell and cell.result:
            return f"{cell.verdict} {format_duration(cell.result.seconds)}", style_of(cell.verdict)
        return "not run" if cell else "-", "dim"

    columns, rows = grid(result)
    head = [("", ""), *((name, "bold") for name in columns)]
    return table([head, *([(name, "bold"), *map(entry, cells)] for name, cells in rows.items())], gap=3)


def write_files(files: OwnedFiles, result: MatrixResult, *, with_page: bool) -> None:
    """Write the matrix's own page and result.json, beside the folders of its cells."""
    if with_page:
        files.write(output_folder.PAGE, page(result, files.folder))
    output_files.write_result(files, result)


def page(result: MatrixResult, folder: Path) -> bytes:
    from tfci.report import pages

    columns, rows = grid(result)
    return pages.render(
        "matrix.html",
        folder,
        result=result,
        columns=columns,
        rows=rows,
        cause=cause,
        repeat=repeat,
        where=where,
        page_of=lambda cell: report_of(folder / cell.output),
    )


def report_of(folder: Path) -> str:
    """Return the page of the run in a folder, or else its log."""
    page = folder / output_folder.PAGE
    return str(page if page.exists() else folder / output_folder.LOG)


def document(result: MatrixResult, cells: Sequence[Cell]) -> dict[str, Any]:
    """Return the JSON of `tfci matrix`."""
    rows = [
        {
            "tfci": one.tfci,
            "verdict": one.verdict,
            "exit_code": one.exit_code,
            "output": str(cell.config.output / one.output),
        }
        for one, cell in zip(result.cells, cells, strict=True)
    ]
    return {"schema": 1, "runs": rows}


def cell_title(number: int, count: int, run: CellRun) -> str:
    return f"{number} of {count}: {','.join(run.cell.combination)}"


def heading(number: int, count: int, run: CellRun) -> list[Line]:
    return [[], [(f"### {cell_title(number, count, run)}", "bold magenta")]]


def plan_lines(runs: Sequence[CellRun]) -> Iterator[Line]:
    """Yield the text of `matrix --dry-run`."""
    for number, run in enumerate(runs, 1):
        yield from heading(number, len(runs), run)
        yield from plans.lines(run.plan.masker.data(run.plan.steps))


def plan_document(runs: Sequence[CellRun]) -> dict[str, Any]:
    """Return the JSON of `matrix --dry-run`."""
    rows = [
        {
            "tfci": ",".join(run.config.profiles),
            "output": str(run.config.output),
            "steps": plans.document(run.plan.masker.data(run.plan.steps))["steps"],
        }
        for run in runs
    ]
    return {"schema": 1, "runs": rows}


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
            recorder.import_run(folder)
            output_files.remove_last_run(OwnedFiles(folder, self._warn))
        output_files.write_result(OwnedFiles(self._config.output, self._warn), result)

    def cell_started(self, number: int, run: CellRun) -> None:
        self._log.begin_unfolded(f"Cell {cell_title(number, len(self._runs), run)}")
        self._screen.lines(heading(number, len(self._runs), run))

    def finished(self, result: MatrixResult) -> None:
        """Write the matrix's files, show its grid, and hand its result to the host."""
        folder, title = self._config.output, f"Matrix of {result.job}"
        with_page = any(cell.config.settings.output.index_html for cell in self._cells)
        write_files(OwnedFiles(folder, self._warn), result, with_page=with_page)
        shown = [[], *lines(result, folder)]
        self._log.begin_unfolded(title)
        self._screen.lines(shown)
        self._screen.host.add_summary(
            [f"<h3>{job_summary.inert(title)}</h3>", job_summary.preformatted(shown)]
        )
        self._log.set_verdict(result.verdict, result.exit_code, folder)
