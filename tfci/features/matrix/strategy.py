"""The jobs that `matrix --list` gives to GitHub's `strategy.matrix`."""

import json
import math
import shlex
from collections.abc import Sequence
from typing import Any

from tfci.errors import UsageError
from tfci.features.matrix.cells import Cell, Combination, combinations
from tfci.profiles.ordering import split_list
from tfci.profiles.overrides import AXES_VARIABLE
from tfci.request import MOST_SHARDS, Shard

_MOST_COMBINATIONS = 10_000  # Before any is excluded.
_LONGEST_AXES = 20_000  # Characters.


def check_size(cells: int, shards: int) -> None:
    """Refuse more jobs than GitHub's matrix takes."""
    if cells * shards > MOST_SHARDS:
        raise UsageError(
            f"{cells} combinations with --shards {shards} make {cells * shards} jobs, "
            f"and GitHub's matrix takes at most {MOST_SHARDS}.",
            "Use fewer shards, or --exclude some combinations.",
        )


def axes_text(axes: Sequence[str], exclude: Sequence[str]) -> str:
    """Return a matrix as its jobs carry it. Unlike a list of its cells, that stays short in each row."""
    options = (("--axis", axes), ("--exclude", exclude))
    return shlex.join(f"{name}={','.join(split_list(one))}" for name, lists in options for one in lists)


def combinations_in(text: str) -> list[Combination]:
    """Return the cells of the matrix that a job has recorded."""
    lists: dict[str, list[str]] = {"--axis": [], "--exclude": []}
    try:
        for word in shlex.split(text) if len(text) <= _LONGEST_AXES else ():
            name, _, value = word.partition("=")
            lists[name].append(value)
        axes, exclude = lists.values()
        size = math.prod(len(split_list(axis)) for axis in axes)
        if axes and size <= _MOST_COMBINATIONS:
            return combinations(axes, exclude)
    except (ValueError, KeyError, UsageError):
        pass
    raise UsageError(
        f"A part ran with a {AXES_VARIABLE} that names no matrix, or one that is too large: {text[:200]}",
        "Set it to the `axes` of the job's entry in `matrix --list`, or give the merge its --axis.",
    )


def document(cells: Sequence[Cell], axes: str, shards: int | None) -> dict[str, Any]:
    """Return a row for each cell, or for each of its shards."""
    rows: list[dict[str, str]] = []
    for cell in cells:
        row = {"tfci": ",".join(cell.selection.profiles), "name": cell.name}
        if axes:
            row["axes"] = axes
        if date := cell.nightly_date():
            row["date"] = date
        if shards:
            rows += (_with_shard(row, Shard(index, shards)) for index in range(1, shards + 1))
        else:
            rows.append(row)
    return {"include": rows}


def _with_shard(row: dict[str, str], shard: Shard) -> dict[str, str]:
    # With no axis, the cell has no name.
    name = "-".join(filter(None, [row["name"], f"shard-{shard.index}-of-{shard.count}"]))
    return row | {"name": name, "shard": str(shard)}


def outputs(strategy: dict[str, Any]) -> dict[str, str]:
    """Return the step outputs of `matrix --list`."""
    date = next((row["date"] for row in strategy["include"] if "date" in row), "")
    return {"matrix": json.dumps(strategy), "date": date}
