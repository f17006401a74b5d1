"""A matrix's one result. Its `result.json` has a run's keys, and the public fields that are added here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from tfci.errors import Interrupted, TfciError
from tfci.execution.results import new_id, now
from tfci.features.matrix.cells import Cell, Combination
from tfci.record import FAILING
from tfci.result import PRIVATE, MemoryUse, Result, Target, worst_by_label
from tfci.runs.output_folder import relative_path
from tfci.util import log


class Finished(NamedTuple):
    """A cell's masked result, and the folder with its files."""

    result: Result
    folder: Path


@dataclass
class CellResult:
    """How one cell ended. One that never ran is `skipped`."""

    name: str
    tfci: str
    verdict: str
    exit_code: int | None
    output: str
    combination: Combination = field(metadata=PRIVATE)
    result: Result | None = field(metadata=PRIVATE)


@dataclass
class FailingTest:
    """A target that failed in some cell, with its status in each cell that reports it."""

    label: str
    cells: dict[str, str]

    @property
    def failing_cells(self) -> list[str]:
        return [name for name, status in self.cells.items() if status in FAILING]


@dataclass
class MatrixResult(Result):
    """A result with no steps of its own. Each of its tests has its worst outcome in any cell."""

    cells: list[CellResult] = field(default_factory=list)
    failing_tests: list[FailingTest] = field(default_factory=list)


AnyMatrix = TypeVar("AnyMatrix", bound=MatrixResult)


def running(job: str, cells: Sequence[Cell]) -> MatrixResult:
    """Return the result of a matrix that has just begun."""
    commit = cells[0].config.checkout.commit
    result = MatrixResult(job, [], [], commit, [], [], {}, now(), "", [], id=new_id())
    return replace(result, cells=[_cell_result(cell, None) for cell in cells])


def combined(
    begun: MatrixResult, cells: Sequence[Cell], finished: Mapping[Combination, Finished]
) -> MatrixResult:
    """Return the whole result. Its verdict and exit code are those of the first run that failed."""
    all_cells = [_cell_result(cell, finished.get(cell.combination)) for cell in cells]
    return with_outcome(replace(begun, cells=all_cells), [one.result for one in finished.values()])


def with_outcome(begun: AnyMatrix, results: Sequence[Result]) -> AnyMatrix:
    """Return a result that has its cells, with the outcome of their runs."""
    result = replace(
        begun,
        verdict="passed",
        exit_code=0,
        seconds=round(sum(one.seconds for one in results), 3),
        dirty=any(one.dirty for one in results),
        tests=worst([test for one in results for test in one.tests]),
        build_failures=worst([target for one in results for target in one.build_failures]),
        memory=MemoryUse.of_parts(results),
    )
    if failure := next((one for one in results if one.exit_code), None):
        result.verdict, result.exit_code = failure.verdict, failure.exit_code
        red = [cell.name for cell in result.cells if cell.exit_code]
        result.message = f"{len(red)} of {len(result.cells)} cells did not pass: {', '.join(red)}."
    result.failing_tests = _failing_tests(result.cells)
    return result


def stopped(result: MatrixResult, error: TfciError | Interrupted) -> MatrixResult:
    """Return the result of a matrix that an error or a signal ended between two cells."""
    if isinstance(error, Interrupted):
        return replace(
            result, verdict="interrupted", exit_code=error.exit_code, message=f"The matrix was {error}."
        )
    return replace(result, verdict="error", exit_code=error.exit_code, message=log.masker.text(str(error)))


def _cell_result(cell: Cell, finished: Finished | None) -> CellResult:
    profiles, parent = ",".join(cell.config.profiles), cell.config.output
    if finished is None:
        return CellResult(cell.name, profiles, "skipped", None, cell.name, cell.combination, None)
    result, output = finished.result, relative_path(str(finished.folder), parent)
    return CellResult(cell.name, profiles, result.verdict, result.exit_code, output, cell.combination, result)


def worst(targets: Sequence[Target]) -> list[Target]:
    """Return the worst outcome of each label, in the order of the labels."""
    return sorted(worst_by_label(targets).values(), key=lambda target: target.label)


def _failing_tests(cells: Sequence[CellResult]) -> list[FailingTest]:
    results = {cell.name: cell.result for cell in cells if cell.result}
    labels = sorted({target.label for result in results.values() for target in result.failures})
    failing = {label: FailingTest(label, {}) for label in labels}
    for name, result in results.items():
        for target in worst([*result.tests, *result.build_failures]):
            if target.label in failing:
                failing[target.label].cells[name] = target.status
    return list(failing.values())
