"""The results of a matrix: its last axis across, and the others down."""

from collections.abc import Iterator, Mapping, Sequence

from tfci.report.summary import style_of
from tfci.report.text import Line
from tfci.result import Result
from tfci.units import format_duration

Combination = tuple[str, ...]


def lines(combinations: Sequence[Combination], results: Mapping[Combination, Result]) -> Iterator[Line]:
    columns = list(dict.fromkeys(combination[-1] for combination in combinations))
    rows = list(dict.fromkeys(combination[:-1] for combination in combinations))

    def cell(combination: Combination) -> tuple[str, str]:
        if result := results.get(combination):
            return f"{result.verdict} {format_duration(result.seconds)}", style_of(result.verdict)
        return "not run" if combination in combinations else "-", "dim"

    table = [[("", ""), *((name, "bold") for name in columns)]]
    table += [[(",".join(row), "bold"), *(cell((*row, column)) for column in columns)] for row in rows]
    widths = [max(len(text) for text, _ in column) + 3 for column in zip(*table, strict=True)]
    for line in table:
        yield [(text.ljust(width), style) for (text, style), width in zip(line, widths, strict=True)]
