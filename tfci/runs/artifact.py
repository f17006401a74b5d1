"""Reading an output folder, or its zip, that may have come from a stranger's pull request."""

import json
import os
import shutil
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from tfci.errors import UsageError
from tfci.record import RunRecord
from tfci.result import Result
from tfci.runs import bookmark, output_folder
from tfci.runs.output_folder import ENTRY_FILE, JUNIT, RECORD, RESULT, is_trace
from tfci.runs.record_file import read_record
from tfci.system.files import changed_ns
from tfci.util.files import read_tail, remove_tree
from tfci.util.units import format_names, format_size
from tfci.workspace.checkout import Checkout

if TYPE_CHECKING:
    import zipfile

LARGEST_DOCUMENT = 128 << 20
LARGEST_LISTING = 64 << 20  # Of a zip's names, which is enough for half a million files.
MOST_LOG_BYTES = 256 << 20  # Any further logs stay in the zip.
DEEPEST_RESULT = 4  # A host may keep the folders around the output folder.
_WRITTEN_WITHIN_SECONDS = 30
_KEPT_SECONDS = 24 * 3600
MOST_DOCUMENT_BYTES = 1 << 30
_HINT = "Give the output folder of a run, or its zip as the CI host hands it out."
DOCUMENTS = (RESULT, RECORD, JUNIT)
_Members = dict[str, "zipfile.ZipInfo"]


def read_output_folder(folder: Path, checkout: Checkout) -> Result:
    """Return a folder's result with its record. The run is an import unless this checkout made it."""
    is_own = bookmark.read(checkout).pointer_to(output_folder.run_id_in(folder)) is not None
    if not is_own:
        check_documents(folder)
    result = output_folder.read_result(folder)
    result.record = record = read_record(folder)
    if record and not (is_own or _is_first_releases_own(result, folder, checkout)):
        _make_import(result, folder)
        # It has replaced all that was here, whatever its own clock said.
        record.started_ns = changed_ns(folder / RESULT)
    return result


def _is_first_releases_own(result: Result, folder: Path, checkout: Checkout) -> bool:
    """That release left no bookmark. Its result names this checkout, and was written here as it ended."""
    if result.id or result.record is None or result.record.origin != checkout.key:
        return False
    try:
        ended = datetime.fromisoformat(result.started).timestamp() + result.seconds
    except (ValueError, OverflowError):
        return False
    return abs(changed_ns(folder / RESULT) / 1e9 - ended) < _WRITTEN_WITHIN_SECONDS


def cell_folders(folder: Path, *, only_red: bool = False) -> list[Path]:
    """Return the folders of the cells that ran, if a folder holds a matrix's result."""
    try:
        check_documents(folder)
        cells = json.loads((folder / RESULT).read_bytes())["cells"]
        verdicts = {
            output_folder.cell_name(cell["name"].split("-")).strip("."): cell["verdict"] for cell in cells
        }
    except (UsageError, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
    left_out = ("skipped", "passed") if only_red else ("skipped",)
    names = (name for name, verdict in verdicts.items() if name and verdict not in left_out)
    return [folder / name for name in names if not os.path.islink(folder / name)]


def read_artifact(path: Path, checkout: Checkout) -> tuple[Result, Path]:
    """Return the run in an output folder or its zip as an import, and the folder that has its files.

    The path may go on inside the zip, as for one cell of a matrix.
    """
    archive = next((one for one in (path, *path.parents) if one.is_file()), None)
    if archive and archive.name in (RESULT, RECORD):
        path, archive = archive.parent, None
    if archive:
        inner = path.relative_to(archive).as_posix()
        folder = _unpack(archive, partial(_members_of_run, archive, inner), checkout)
    elif path.is_dir():
        folder = path / _chosen(path, _results_in(path))
    else:
        raise UsageError(f"{path} is neither a run's ID, nor a file or folder.", _HINT)
    check_documents(folder)
    try:
        result = output_folder.read_result(folder)
        result.record = read_record(folder)
    except UsageError as error:  # The user has never heard of the folder that a zip was unpacked in.
        raise UsageError(error.message.replace(str(folder), str(path)), _HINT) from None
    if result.record is None:
        return read_artifact(path / _red_cell(path, folder, result), checkout)
    _make_import(result, folder)
    return result, folder


def run_folders(path: Path, checkout: Checkout) -> list[Path]:
    """Return the folder of each run in a zip, an output folder, or a folder of several. A cell is a run."""
    if not path.exists():
        raise UsageError(f"{path} is neither a file nor a folder.", _HINT)
    documents = partial(_members_where, lambda member: member.name in (RESULT, RECORD), path)
    folder = path if path.is_dir() else _unpack(path, documents, checkout)
    tops = list(_output_folders_in(folder, DEEPEST_RESULT))
    if not tops:
        raise UsageError(f"{path} has no {RESULT}.", _HINT)
    cells = [cell for top in tops for cell in cell_folders(top)]
    if missing := [cell.name for cell in cells if not cell.is_dir()]:
        raise UsageError(f"{path} lacks the cell {missing[0]} of its matrix.", _HINT)
    return [*tops, *cells]


def unpack_reports(archive: Path, checkout: Checkout) -> Path:
    """Copy the reports of every run in a zip into a new folder, and return that."""

    def is_report(path: PurePosixPath) -> bool:
        is_log = output_folder.TARGET_LOGS in path.parts[:-1]
        return path.name in output_folder.REPORTS or is_log or is_trace(path.name)

    return _unpack(archive, partial(_members_where, is_report, archive), checkout)


def _output_folders_in(folder: Path, depth: int) -> Iterator[Path]:
    if os.path.lexists(folder / RESULT):
        yield folder
    elif depth:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.is_symlink():
                yield from _output_folders_in(inner, depth - 1)


def checked_record(folder: Path) -> RunRecord | None:
    """Return the record in a folder from elsewhere, or None if the folder has a result of no run."""
    check_documents(folder)
    return read_record(folder)


def _make_import(result: Result, folder: Path) -> None:
    """Mark a run as being from elsewhere, and drop each path of it that leads out of its folder."""
    assert result.record
    result.record.kind = "import"
    drop_outside_paths(result, folder)


def drop_outside_paths(result: Result, folder: Path) -> None:
    """Drop each path of a result that leads out of its folder."""

    def is_here(path: str) -> bool:
        return (
            path.startswith(f"{folder}{os.sep}")
            and ".." not in Path(path).parts
            and output_folder.is_inside(path, folder)
        )

    for target in (*result.tests, *result.build_failures):
        target.log = target.log if target.log and is_here(target.log) else None
        target.outputs = list(filter(is_here, target.outputs))
    result.artifacts = [artifact for artifact in result.artifacts if is_here(artifact.path)]


def _red_cell(path: Path, folder: Path, result: Result) -> str:
    """Return the folder of a matrix's one red cell. Raise if the result has several, or is a refusal's."""
    red = [cell.name for cell in cell_folders(folder, only_red=True)]
    if len(red) == 1:
        return red[0]
    if red:
        raise UsageError(
            f"{path} holds a matrix, in which several cells failed: {format_names(red, 10)}.",
            f"Choose one, as in {path / red[0]}",
        )
    cause = "a matrix in which no cell failed." if cell_folders(folder) else f"no run. {result.message[:500]}"
    raise UsageError(f"{path} holds {cause}".strip())


def _results_in(folder: Path) -> list[str]:
    """Return the shallowest results in a folder, from that folder."""
    for depth in range(DEEPEST_RESULT + 1):
        files = (
            file
            for file in folder.glob("*/" * depth + RESULT)
            if output_folder.is_inside(file.parent, folder)
        )
        if found := [file.relative_to(folder).as_posix() for file in files]:
            return found
    return []


def _chosen(path: Path, results: Iterable[str]) -> PurePosixPath:
    """Return the folder of the one result that is nearest to an artifact's top."""
    folders = sorted({PurePosixPath(name).parent for name in results})
    depth = min((len(folder.parts) for folder in folders), default=0)
    nearest = [folder for folder in folders if len(folder.parts) == depth]
    if not nearest:
        raise UsageError(f"{path} has no {RESULT}.", _HINT)
    if len(nearest) > 1:
        raise UsageError(
            f"{path} holds several runs: {format_names(list(map(str, nearest)), 10)}.",
            f"Choose one, as in {path / nearest[0]}",
        )
    return nearest[0]


def _unpack(archive: Path, choose: "Callable[[zipfile.ZipFile], _Members]", checkout: Checkout) -> Path:
    """Copy some members of a zip into a new folder. Nothing else is unpacked, and no link."""
    import zipfile

    folder = _new_folder(checkout)
    try:
        _check_listing(archive)
        with zipfile.ZipFile(archive) as opened:
            members = choose(opened)
            room = MOST_LOG_BYTES
            for name in sorted(
                members, key=lambda name: (is_trace(Path(name).name), members[name].file_size)
            ):
                member = members[name]
                # The other methods unpack a whole block at once, and so past any limit.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise UsageError(
                        f"{archive} is not compressed with Deflate.", "Unpack it, and give its folder."
                    )
                if PurePosixPath(name).name in (RESULT, RECORD):
                    _check_size(archive / name, member.file_size)
                elif PurePosixPath(name).name != JUNIT and (room := room - member.file_size) < 0:
                    continue
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with opened.open(member) as source, (folder / name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as error:
        raise UsageError(f"{archive} is damaged, or is no zip: {error}", "Download it again.") from None
    return folder


def _files_by_path(opened: "zipfile.ZipFile") -> dict[PurePosixPath, "zipfile.ZipInfo"]:
    # Tools on Windows write backslashes, and the Finder adds a folder of its own.
    files = (one for one in opened.infolist() if not (one.is_dir() or one.filename.startswith("__MACOSX")))
    return {PurePosixPath(one.filename.replace("\\", "/")): one for one in files}


def _members_where(
    is_wanted: Callable[[PurePosixPath], bool], archive: Path, opened: "zipfile.ZipFile"
) -> _Members:
    """Return some of a zip's files, by a name that stays inside a folder."""
    members = {
        "/".join(output_folder.portable_name(part) for part in path.parts if part != "/"): member
        for path, member in _files_by_path(opened).items()
        if is_wanted(path)
    }
    sizes = (member.file_size for name, member in members.items() if PurePosixPath(name).name in DOCUMENTS)
    if sum(sizes) > MOST_DOCUMENT_BYTES:
        raise UsageError(
            f"The results in {archive} are over the limit of {format_size(MOST_DOCUMENT_BYTES)}."
        )
    return members


def _members_of_run(archive: Path, inner: str, opened: "zipfile.ZipFile") -> _Members:
    """Return a run's reports in a zip, by their names in its output folder."""
    by_path = _files_by_path(opened)
    results = [path for path in by_path if path.name == RESULT]
    if inner != ".":
        results = [path for path in results if f"/{inner}/" in f"/{path}"]
    top = _chosen(archive / inner, map(str, results))
    members = {}
    for path, member in by_path.items():
        is_report = path.parent == top and path.name in (
            RESULT,
            RECORD,
            output_folder.LOG,
            output_folder.PAGE,
        )
        is_log = path.is_relative_to(top / output_folder.TARGET_LOGS) and path.suffix == ".log"
        if is_report or is_log:
            name = path.relative_to(top).as_posix()
            if name == output_folder.portable_name(name):  # So it has no `..`.
                members[name] = member
    return members


def _check_listing(archive: Path) -> None:
    """Refuse a zip whose list of names is too long to read, by the size that its last record gives."""
    tail = read_tail(archive, 1 << 17)
    for signature, layout in ((b"PK\x06\x06", "<40xQ"), (b"PK\x05\x06", "<12xL")):
        record = tail[tail.rfind(signature) :] if signature in tail else b""
        if len(record) >= struct.calcsize(layout):
            if LARGEST_LISTING < struct.unpack_from(layout, record)[0] <= archive.stat().st_size:
                raise UsageError(f"{archive} has too many files to be a run's output folder.", _HINT)
            return


def check_documents(folder: Path) -> None:
    """Raise unless a folder's result and record, if it has them, are safe to read."""
    for file in filter(os.path.lexists, (folder / RESULT, folder / RECORD, folder / ENTRY_FILE)):
        check_file(file, LARGEST_DOCUMENT)


def check_file(file: Path, limit: int) -> None:
    """Raise unless a name stands for a file of its own folder, within a limit."""
    if not (file.is_file() and output_folder.is_inside(file, file.parent)):
        raise UsageError(f"{file} is a link that leads out of the folder, or is no file.", _HINT)
    _check_size(file, file.stat().st_size, limit)


def _check_size(path: Path, size: int, limit: int = LARGEST_DOCUMENT) -> None:
    if size > limit:
        raise UsageError(f"{path} has {format_size(size)}, which is over the limit of {format_size(limit)}.")


def _new_folder(checkout: Checkout) -> Path:
    """Make a folder in the checkout's cache, and delete those of earlier days."""
    checkout.claim_cache_dir()
    parent = checkout.cache_dir / "artifacts"
    parent.mkdir(exist_ok=True)
    for old in parent.iterdir():
        if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
            remove_tree(old)
    return Path(tempfile.mkdtemp(dir=parent))
