"""Taking an earlier verdict out of a merge's output folder, so that none outlasts a refusal or a kill."""

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfci.errors import UsageError
from tfci.features.matrix import finding, joining, merge_report, merging
from tfci.features.matrix.joining import MergedResult
from tfci.report import output_files
from tfci.report.recording import Recorder
from tfci.runs import artifact, output_folder
from tfci.runs.output_folder import RECORD, RESULT
from tfci.runs.owned_files import OwnedFiles


def begin(folder: Path, recorder: Recorder, arguments: Sequence[str], warn: Callable[[str], None]) -> None:
    """Say in the output folder that a merge is running, before it reads its parts."""
    _withdraw(OwnedFiles(folder.resolve(), warn), recorder, arguments, joining.without_parts())


def refuse(
    folder: Path, recorder: Recorder | None, arguments: Sequence[str], code: int, message: str
) -> None:
    """Say in the output folder that no merge was made."""
    result = replace(joining.without_parts(), verdict="error", exit_code=code, message=message)
    _withdraw(OwnedFiles(folder.resolve(), lambda _: None), recorder, arguments, result)


def _withdraw(
    files: OwnedFiles, recorder: Recorder | None, arguments: Sequence[str], result: MergedResult
) -> None:
    """Replace a folder's result. All that the arguments name there can be merged as before."""
    top = files.folder
    files.check_is_usable(with_page=False)
    earlier: dict[str, Any] = {}
    with contextlib.suppress(UsageError):
        artifact.check_documents(top)
        earlier = output_folder.read_whole_result(top)[1]
    paths = [Path(name).resolve() for argument in arguments for name in finding.names_in(argument)]
    paths = [path.parent if path.name in (RESULT, RECORD) else path for path in paths]
    is_named = any(top.is_relative_to(path) for path in paths)
    cells = [cell for cell in artifact.cell_folders(top) if cell.is_dir()]
    is_kept = recorder is not None and all(map(recorder.import_run, (top, *cells)))
    if (top / RECORD).exists() and not (is_kept or _is_pass(earlier)):
        return  # There is no other copy of that red run.
    if not (is_named or any(path.is_relative_to(top) for path in paths)):
        for inner in (files, *(OwnedFiles(cell, lambda _: None) for cell in cells)):
            output_files.remove_last_run(inner)
            merging.remove_empty_copies(inner.folder)
        wants_page = recorder is not None and recorder.config.settings.output.index_html
        with_page = wants_page and not files.is_foreign(top / output_folder.PAGE)
        merge_report.write_files(files, result, [], with_page=with_page)
        return
    if not earlier:
        return
    if is_named and not ("shards" in earlier or "cells" in earlier):
        # The merge reads this very run, and moves it then.
        if result.verdict == "running" or not _is_pass(earlier):
            return
        shard = output_folder.read_result(top).shard
        merging.copy_part(top, files, f"shard-{shard.index if shard else 1}", is_limited=False)
    _replace_reports(files, result, earlier)


def _is_pass(document: dict[str, Any]) -> bool:
    triage = document.get("triage")
    return document.get("verdict") == "passed" or (isinstance(triage, dict) and bool(triage.get("cleared")))


def _replace_reports(files: OwnedFiles, result: MergedResult, earlier: dict[str, Any]) -> None:
    """Replace only a folder's own reports, and keep what a merge of that folder reads from its result."""
    document = json.loads(merge_report.document(result, files.folder))
    document |= {key: earlier[key] for key in ("cells", "problems") if key in earlier}
    if "cells" in earlier and "shards" not in earlier:  # It stays a matrix's, of which only the cells count.
        del document["shards"]
    names = [output_folder.JUNIT, output_folder.PAGE, output_folder.LOG, RECORD]
    with contextlib.suppress(UsageError):
        if "shards" in earlier and (record := artifact.checked_record(files.folder)) and record.matrix:
            names.remove(RECORD)  # Nothing else says which matrix this cell is of.
    for name in names:
        if files.is_own(files.folder / name):
            (files.folder / name).unlink()
    files.write(RESULT, json.dumps(document, indent=2).encode())
