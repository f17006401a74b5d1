"""The report of a merge: its files, its lines for the terminal, and what it hands to a CI host."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfci.features.matrix import report
from tfci.features.matrix.joining import MergedResult, ShardResult
from tfci.report import job_log, job_summary, junit, pages, summary
from tfci.report.ci import Annotation
from tfci.report.job_log import JobLog
from tfci.report.screen import Screen
from tfci.report.stored_junit import StoredSuite
from tfci.report.text import Line, counted, table, unstyled
from tfci.runs import output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.runs.record_file import record_json
from tfci.util.files import atomic_writer
from tfci.util.units import format_duration

# The pages of a run and of a matrix both have this place near their top. A later triage fills it anew.
_TRIAGE_PLACE = b"<!-- triage -->"


def write_files(
    files: OwnedFiles, result: MergedResult, suites: Sequence[StoredSuite], *, with_page: bool
) -> None:
    """Write a merged run's reports. Its result and its record come last, as they alone can say "passed"."""
    folder = files.folder
    is_red = bool(result.problems) or (result.verdict != "passed" and not result.failures)
    is_red |= any(cell.result and cell.exit_code and not cell.result.failures for cell in result.cells)
    with files.writing(folder / output_folder.JUNIT) as path, atomic_writer(path) as file:
        junit.write_joined(file, suites, result, is_red=is_red)
    if with_page:
        files.write(output_folder.PAGE, _page(result, folder))
    files.write(output_folder.LOG, unstyled(lines(result, folder)).encode())
    files.write(output_folder.RESULT, document(result, folder).encode())
    if result.record:
        files.write(output_folder.RECORD, record_json(result.record))


def document(result: MergedResult, folder: Path) -> str:
    """Return the text of a merged run's result.json."""
    text, triage = output_folder.result_json(result, folder), result.triage_document
    return output_folder.with_triage(text.encode(), triage).decode() if triage else text


def _page(result: MergedResult, folder: Path) -> bytes:
    page = report.page(result, folder) if result.cells else pages.run_page(result, folder, {})
    section = pages.render(
        "shards.html",
        folder,
        result=result,
        name_of=lambda shard: _name_of(shard, result),
        note_of=_note_of,
        page_of=lambda shard: report.report_of(folder / shard.output),
    )
    return page.replace(_TRIAGE_PLACE, section, 1)


def _name_of(shard: ShardResult, result: MergedResult) -> str:
    if shard.count == 1:
        return shard.cell
    return (
        f"{shard.cell} {shard.index}/{shard.count}" if result.cells else f"Shard {shard.index}/{shard.count}"
    )


def _note_of(shard: ShardResult) -> str:
    return f"replaces {counted(len(shard.replaced), 'earlier attempt')}" if shard.replaced else ""


def lines(result: MergedResult, folder: Path) -> Iterator[Line]:
    """Yield each part's outcome, the failures, and the verdict."""
    yield from _shard_lines(result)
    if result.cells:
        yield []
        yield from report.lines(result, folder)
        yield []
    else:
        yield from summary.details(result, folder)
    yield from summary.verdict(result)
    yield from _triage_lines(result)


def _shard_lines(result: MergedResult) -> Iterator[Line]:
    def row(shard: ShardResult) -> Line:
        style = "green" if shard.verdict == "cleared" else summary.style_of(shard.verdict)
        figures = (format_duration(shard.seconds), counted(shard.tests, "test")) if shard.id else ("", "")
        return [
            (_name_of(shard, result), "bold"),
            (shard.verdict, style),
            *((figure, "") for figure in figures),
            (_note_of(shard), "dim"),
        ]

    return table(list(map(row, result.shards)))


def _triage_lines(result: MergedResult) -> Iterator[Line]:
    if result.triage is None or result.verdict == "passed":
        return
    counts = Counter(test.verdict for test in result.triage.tests)
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    title = ("CLEARED", "bold green") if result.is_cleared else ("NOT CLEARED", "bold red")
    yield [title, (f" {tally}".rstrip(), "")]


def show(screen: Screen, result: MergedResult, folder: Path) -> None:
    """Show a merge, and hand it to the CI host."""
    log = JobLog(screen)
    log.begin_unfolded(f"Merge of {result.job or 'nothing'}")
    screen.lines(lines(result, folder))
    # The shards' own jobs have annotated their failures.
    problems = result.problems[: job_log.MOST_PER_LEVEL]
    log.annotate(Annotation("error", problem.message, f"tfci merge: {problem.kind}") for problem in problems)
    screen.host.add_summary(_summary(result, folder))
    verdict: str = result.verdict
    if result.triage and verdict == "failed":
        verdict = "cleared" if result.is_cleared else "not-cleared"
    log.set_verdict(verdict, exit_code_of(result), folder)


def exit_code_of(result: MergedResult) -> int:
    """Return the command's own exit code. As with `run --triage`, a cleared result keeps Bazel's."""
    return 0 if result.is_cleared or result.verdict == "passed" else result.exit_code or 1


def _summary(result: MergedResult, folder: Path) -> Iterator[str]:
    if result.is_cleared:
        yield f"<h3>✅ Cleared: {job_summary.inert(summary.headline(result))}</h3>"
        blocks = job_summary.details(result)
    else:
        blocks = job_summary.of_run(result)
        yield next(blocks)
    if result.shards:
        yield job_summary.preformatted([*_shard_lines(result), *_triage_lines(result)])
    if result.cells:
        yield job_summary.preformatted(report.lines(result, folder))
    yield from blocks
