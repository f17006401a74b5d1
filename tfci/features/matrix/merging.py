"""`tfci merge`: from the parts that were found to the files of one run, or of one matrix."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci.errors import UsageError
from tfci.events import Notifier
from tfci.features.matrix import checking, finding, joining, merge_report, staleness
from tfci.features.matrix.cells import combinations
from tfci.features.matrix.checking import Arrangement, CellParts, Place
from tfci.features.matrix.finding import Found
from tfci.features.matrix.joining import MergedResult, ShardResult
from tfci.features.matrix.parts import Part, Problem
from tfci.features.matrix.result import CellResult, with_outcome
from tfci.jobs import portable
from tfci.profiles.config import Config
from tfci.report import output_files
from tfci.report.recording import Recorder
from tfci.report.stored_junit import StoredSuite
from tfci.request import MatrixSpec
from tfci.result import Artifact
from tfci.runs import artifact, output_folder
from tfci.runs.owned_files import MANIFEST, OwnedFiles
from tfci.util.files import read_tail, remove_tree
from tfci.util.units import format_names
from tfci.workspace.base import is_ci

_TAIL_BYTES = 8 << 10


def merge(
    config: Config, arguments: Sequence[str], axes: Sequence[str], exclude: Sequence[str], notifier: Notifier
) -> MergedResult:
    """Merge the parts that some arguments name. The caller holds the checkout's lock."""
    expected = combinations(axes, exclude) if axes or exclude else []
    masker = config.new_masker(arguments)
    with finding.parts_in(arguments, config.checkout, config.output.resolve(), masker) as found:
        staleness.mark_outdated(found.parts, config, masker)
        arrangement = checking.arrange(found.parts, expected)
        arrangement.strays += found.problems
        if arrangement.is_list_assumed:
            _assume_whole_matrix(config, arrangement, notifier)
        return _Output(config, found, notifier.warn).write(arrangement)


def _assume_whole_matrix(config: Config, arrangement: Arrangement, notifier: Notifier) -> None:
    """Take the cells that were found for all. In CI refuse, since a glob does not match a lost cell."""
    names = format_names([cell.name for cell in arrangement.cells], 6)
    if is_ci(config.environ):
        raise UsageError(
            f"Nothing says that the matrix has no cell besides {names}, so a lost one would go unnoticed.",
            "Say which cells there must be, with the --axis and --exclude of `tfci matrix`.",
        )
    notifier.info(f"The whole matrix is taken to be {names}. With --axis, tfci would notice a lost cell.")


class _Output:
    """The output folder of a merge. It may hold some of the parts, or be one."""

    def __init__(self, config: Config, found: Found, warn: Callable[[str], None]) -> None:
        self._config, self._found, self._warn = config, found, warn
        self._top = config.output.resolve()
        self._with_page = config.settings.output.index_html
        self._files: dict[Path, OwnedFiles] = {}
        self._moved: dict[Path, Path] = {}  # Where each part is now whose own folder was needed.

    def write(self, arrangement: Arrangement) -> MergedResult:
        cells = arrangement.cells
        is_matrix = len(cells) > 1
        folders = [self._folder_of(cell) if is_matrix else self._top for cell in cells]
        self._clear(folders)
        if is_matrix:
            result, suites = self._write_cells(arrangement)
        else:
            cell = cells[0] if cells else CellParts((), ())
            result, suites = self._joined(cell, self._top, arrangement.problems, None)
        merge_report.write_files(self._files[self._top], result, suites, with_page=self._with_page)
        return result

    def _folder_of(self, cell: CellParts) -> Path:
        folder = self._top / cell.name
        is_taken = folder.is_symlink() or (folder.exists() and not folder.is_dir())
        if is_taken or cell.name in (*output_folder.REPORTS, output_folder.TRIAGE):
            raise UsageError(
                f"The cell {cell.name} cannot have the folder {folder}.", "Choose another output.dir."
            )
        return folder

    def _clear(self, needed: Sequence[Path]) -> None:
        """Put the earlier runs into the history, and empty their folders, but keep every part."""
        inputs, recorder = self._found.folders, Recorder(self._config, self._warn)
        earlier = [cell for cell in artifact.cell_folders(self._top) if cell.is_dir() and cell not in inputs]
        all_files = {folder: OwnedFiles(folder, self._warn) for folder in (self._top, *needed, *earlier)}
        for files in all_files.values():
            files.check_is_usable(with_page=self._with_page)
        for folder in all_files:
            recorder.import_run(folder)
        names = {part.folder: part.copy_name for part in self._found.parts}
        self._files = all_files
        for folder, files in all_files.items():
            with (
                self._keeping(files, names.get(folder, "part"))
                if folder in inputs
                else contextlib.nullcontext()
            ):
                files.remove_reports(inputs)
                output_files.remove_subfolders(folder / output_folder.TRIAGE)
                remove_empty_copies(folder, inputs)
        output_files.write_result(self._files[self._top], joining.without_parts())

    @contextlib.contextmanager
    def _keeping(self, files: OwnedFiles, copy_name: str) -> Iterator[None]:
        """Move the part in a folder to a subfolder, while the block clears that folder."""
        # It stays in the folder throughout, so that no kill can lose it.
        spare = Path(tempfile.mkdtemp(prefix="part-", dir=files.folder))
        for name in _reports_in(files.folder, is_limited=False):
            (spare / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files.folder / name, spare / name)
        yield
        self._moved[files.folder] = copy_part(spare, files, copy_name, is_limited=False)
        remove_tree(spare)

    def _write_cells(self, arrangement: Arrangement) -> tuple[MergedResult, list[StoredSuite]]:
        """Write each cell's run to its folder. Return the matrix's result, and the suites of all."""
        cells, problems = arrangement.cells, arrangement.problems
        records = [part.record for cell in cells for part in cell.chosen]
        spec = MatrixSpec(
            min((record.started_ns for record in records), default=0),
            tuple((cell.combination, cell.profiles) for cell in cells),
            portable.without_machine(records[0].invocation).overrides if records else (),
        )
        # What cannot be read may be a later attempt in any cell, unless it is the part that some cell lacks.
        is_lacking = any(problem.cell and problem.kind == "missing" for problem in problems)
        doubts = [] if is_lacking else arrangement.strays
        begun, runs = joining.without_parts(), {}
        all_suites: list[StoredSuite] = []
        for cell in cells:
            folder, profiles = self._top / cell.name, ",".join(cell.profiles)
            run, suites = self._joined(cell, folder, [*cell.problems, *doubts], spec)
            merge_report.write_files(self._files[folder], run, suites, with_page=self._with_page)
            runs[cell.name] = run
            all_suites += (replace(suite, package=cell.name) for suite in suites)
            begun.shards += (
                replace(one, output=one.output and f"{cell.name}/{one.output}") for one in run.shards
            )
            if run.record:
                begun.job, begun.commit, begun.started = run.job, run.commit, min(begun.started, run.started)
                shown = CellResult(
                    cell.name, profiles, run.verdict, run.exit_code, cell.name, cell.combination, run
                )
            else:
                shown = CellResult(cell.name, profiles, "skipped", None, cell.name, cell.combination, None)
            begun.cells.append(shown)
        made = {name: run for name, run in runs.items() if run.record}
        result = with_outcome(begun, sorted(made.values(), key=lambda run: run.is_cleared))
        result.triage = joining.joined_triage([(name, run.verdict, run.triage) for name, run in made.items()])
        return joining.with_problems(result, problems), all_suites

    def _joined(
        self, cell: CellParts, folder: Path, problems: Sequence[Problem], spec: MatrixSpec | None
    ) -> tuple[MergedResult, list[StoredSuite]]:
        """Copy a cell's parts into a folder, and return their one run with its suites."""
        shards = [self._shard(cell, place, self._files[folder]) for place in cell.places]
        if not cell.chosen:
            job = next((part.result.job for part in cell.parts if part.result), "")
            result = replace(joining.without_parts(), job=job, shards=shards)
            return joining.with_problems(result, problems), []
        result = joining.joined(cell, problems, spec)
        result.shards = shards
        result.artifacts = [one for part in cell.chosen if part.result for one in part.result.artifacts]
        pairs = (zip(part.targets, part.suites, strict=True) for part in cell.chosen)
        suites = {id(target): suite for pair in pairs for target, suite in pair}
        return result, [suites[id(target)] for target in (*result.build_failures, *result.tests)]

    def _shard(self, cell: CellParts, place: Place, files: OwnedFiles) -> ShardResult:
        """Copy the reports of a place's run, and say how it ended."""
        part = place.latest
        shard = ShardResult(cell.name, place.index, len(cell.places), place.problem or "")
        if part is None:
            return shard
        name, source = part.copy_name, self._moved.get(part.folder, part.folder)
        is_there = source.parent == files.folder and f"{source.name}-".startswith(f"{name}-")
        copy = source if is_there else copy_part(source, files, name)
        _point_to(part, copy)
        return replace(
            shard,
            verdict=place.problem or ("cleared" if part.is_cleared else part.record.verdict),
            id=part.record.id,
            seconds=part.record.seconds,
            tests=len(part.record.tests),
            output=copy.name,
            replaced=[one.record.id for one in place.replaced],
        )


def _reports_in(folder: Path, *, is_limited: bool) -> list[str]:
    """Return a part's own reports and logs. Past the limit, its traces and the largest logs are left out."""
    paths = [folder / name for name in (*output_folder.REPORTS, output_folder.SPONGE)]
    paths += (path for path in folder.glob("*.gz") if output_folder.is_trace(path.name))
    for inner in (folder / output_folder.TARGET_LOGS, folder / output_folder.TRIAGE):
        walked = () if inner.is_symlink() else os.walk(inner)
        paths += (Path(parent, name) for parent, _, names in walked for name in names if name != MANIFEST)
    sizes = {
        path: path.stat().st_size
        for path in paths
        if path.is_file() and output_folder.is_inside(path, folder)
    }
    room, names = artifact.MOST_LOG_BYTES, []
    for path in sorted(sizes, key=lambda path: (output_folder.is_trace(path.name), sizes[path])):
        is_document = path.parent == folder and path.name in artifact.DOCUMENTS
        room -= 0 if is_document else sizes[path]
        if not is_limited or (sizes[path] <= artifact.MOST_DOCUMENT_BYTES if is_document else room >= 0):
            names.append(path.relative_to(folder).as_posix())
    return names


def copy_part(source: Path, files: OwnedFiles, name: str, *, is_limited: bool = True) -> Path:
    """Copy a part's reports to a new subfolder, and return that. It has another name if that one is taken."""
    target, number = files.folder / name, 1
    while os.path.lexists(target):
        number += 1
        target = files.folder / f"{name}-{number}"
    target.mkdir()
    for report in _reports_in(source, is_limited=is_limited):
        with files.writing(target / report) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / report, path)
    return target


def _point_to(part: Part, copy: Path) -> None:
    """Make a part's paths those of its copy, and read the ends of logs that its result leaves out."""
    if part.result is None:
        return

    def moved(path: str | None) -> str | None:
        new = copy / Path(path).relative_to(part.folder) if path else None
        return str(new) if new and os.path.isfile(new) and output_folder.is_inside(new, copy) else None

    def tail(path: str | None) -> str:
        return read_tail(Path(path), _TAIL_BYTES).decode(errors="replace") if path else ""

    for target in part.targets:
        if target.log or target.outputs:
            target.log, target.outputs = moved(target.log), list(filter(None, map(moved, target.outputs)))
            target.log_tail = "" if target.error else tail(target.log)
    if (step := part.result.failed_step) and not part.result.failures:
        # The log ends with the run's summary, after a blank line.
        step.log_tail = tail(moved(str(part.folder / output_folder.LOG))).rpartition("\n\n")[0]
    artifacts = ((moved(one.path), one) for one in part.result.artifacts)
    part.result.artifacts = [Artifact(path, one.size, one.sha256) for path, one in artifacts if path]
    junit = copy / output_folder.JUNIT
    for suite in part.suites:
        suite.file = junit


def remove_empty_copies(folder: Path, spared: Container[Path] = ()) -> None:
    """Remove the folders that an earlier merge's copies of its parts have left."""
    for inner in folder.glob("shard-*"):
        for parent, _, _ in () if inner.is_symlink() or inner in spared else os.walk(inner, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(parent)
