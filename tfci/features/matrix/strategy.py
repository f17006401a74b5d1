"""The jobs that `matrix --list` gives to GitHub's `strategy.matrix`."""

import json
from collections.abc import Sequence
from typing import Any

from tfci.errors import UsageError
from tfci.features.matrix.cells import Cell
from tfci.request import MOST_SHARDS, Shard


def check_size(cells: int, shards: int) -> None:
    """Refuse more jobs than GitHub's matrix takes."""
    if cells * shards > MOST_SHARDS:
        raise UsageError(
            f"{cells} combinations with --shards {shards} make {cells * shards} jobs, "
            f"and GitHub's matrix takes at most {MOST_SHARDS}.",
            "Use fewer shards, or --exclude some combinations.",
        )


def document(cells: Sequence[Cell], shards: int | None) -> dict[str, Any]:
    """Return a row for each cell, or for each of its shards."""
    rows: list[dict[str, str]] = []
    for cell in cells:
        row = {"tfci": ",".join(cell.selection.profiles), "name": cell.name}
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
