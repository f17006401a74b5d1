"""The report of a matrix: a grid for the terminal, and its JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfci.matrix import Cell, CellRun, Combination
from tfci.report.summary import style_of
from tfci.report.text import Line
from tfci.result import Result
from tfci.units import format_duration


def grid_lines(cells: Sequence[Cell], results: Mapping[Combination, Result]) -> Iterator[Line]:
    """Yield a table of verdicts, with the last axis across and the others down."""
    combinations = [cell.combination for cell in cells]
    columns = list(dict.fromkeys(combination[-1] for combination in combinations))
    rows = list(dict.fromkeys(combination[:-1] for combination in combinations))

    def entry(combination: Combination) -> tuple[str, str]:
        if result := results.get(combination):
            return f"{result.verdict} {format_duration(result.seconds)}", style_of(result.verdict)
        return "not run" if combination in combinations else "-", "dim"

    table = [[("", ""), *((name, "bold") for name in columns)]]
    table += [[(",".join(row), "bold"), *(entry((*row, column)) for column in columns)] for row in rows]
    widths = [max(len(text) for text, _ in column) + 3 for column in zip(*table, strict=True)]
    for line in table:
        yield [(text.ljust(width), style) for (text, style), width in zip(line, widths, strict=True)]


def document(runs: Sequence[CellRun], results: Mapping[Combination, Result]) -> dict[str, Any]:
    """Return the JSON of `tfci matrix`."""
    rows = []
    for run in runs:
        result = results.get(run.cell.combination)
        rows.append(
            {
                "tfci": ",".join(run.config.profiles),
                "verdict": result.verdict if result else "skipped",
                "exit_code": result.exit_code if result else None,
                "output": str(run.config.output),
            }
        )
    return {"schema": 1, "runs": rows}


def github_strategy(cells: Sequence[Cell]) -> dict[str, Any]:
    """Return the cells in the form of GitHub's `strategy.matrix`."""
    return {"include": [{"tfci": ",".join(cell.selection.profiles), "name": cell.name} for cell in cells]}
