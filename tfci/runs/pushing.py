"""Finding the records that `history --push` sends: this machine's, or those of some output folders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.record import RunRecord
from tfci.runs import artifact, compaction, output_folder
from tfci.runs.project_history import ProjectHistory
from tfci.runs.store import HistoryStore
from tfci.workspace.checkout import Checkout


def of_history(local: HistoryStore, checkout: Checkout) -> Iterator[RunRecord]:
    """Yield the runs that have ended here, with the repeats that their triages made here, oldest first."""
    history = ProjectHistory(local, local.entries(), ())
    own = [
        entry
        for entry in history.entries
        if entry.kind in ("run", "trial") and not entry.is_at_base
        if entry.has_ended and entry.project == checkout.project
    ]
    for record in map(history.record_of, reversed(own[: compaction.MOST_RECORDS])):
        if record and record.kind != "import":
            yield record


def of_folders(paths: Sequence[Path], checkout: Checkout) -> Iterator[RunRecord]:
    """Yield the same of some output folders or their zips. Raise if one has no run that has ended."""
    for path in paths:
        folders = artifact.run_folders(path.absolute(), checkout)
        records = (record for folder in folders for record in _records_in(folder))
        if (first := next(records, None)) is None:
            raise UsageError(f"{path} holds no run that has ended, so nothing was pushed.")
        yield first
        yield from records


def _records_in(folder: Path) -> Iterator[RunRecord]:
    record = artifact.checked_record(folder)
    if record and record.kind == "run" and record.verdict != "running":
        yield record
    triaged = [folder]
    if record and record.parts:  # A merge keeps each shard's triage with its copy of that shard.
        triaged += (inner for inner in folder.glob("*/") if output_folder.run_id_in(inner) in record.parts)
    pattern = f"{output_folder.TRIAGE}/here-*/{output_folder.RECORD}"
    for trial in sorted(trial for one in triaged for trial in one.glob(pattern)):
        repeats = artifact.checked_record(trial.parent) if output_folder.is_inside(trial, folder) else None
        if repeats and repeats.verdict != "running":
            yield replace(repeats, kind="trial")
