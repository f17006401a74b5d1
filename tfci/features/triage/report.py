"""The report of a triage: in the terminal, on the run's page, for a CI host, and as JSON."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from tfci.events import Listener
from tfci.execution.timing import with_triage
from tfci.features.rerun.lookup import PastRun
from tfci.features.triage.result import JudgedFailure, TriageResult
from tfci.features.triage.verdicts import VERDICTS
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.report import additions, failures, job_log, job_summary, output_files, pages
from tfci.report.ci import Annotation, Level
from tfci.report.job_log import JobLog, Outline
from tfci.report.job_summary import inert
from tfci.report.recording import Recorder, Recording
from tfci.report.screen import Screen
from tfci.report.terminal import DistinctWarnings
from tfci.report.text import Line, counted, short_path
from tfci.result import EXCUSED
from tfci.runs import output_folder
from tfci.util.files import make_git_ignored_folder
from tfci.util.units import format_duration

_STYLES = {"new": "bold red", "unknown": "bold yellow", "already-failing": "dim", "flaky": "yellow"}
_Levels = dict[Level, Collection[str]]
_LEVELS: _Levels = {"error": ["new"], "warning": ["unknown"], "notice": EXCUSED}
_GATE_LEVELS: _Levels = {"error": ["new", "unknown"], "notice": EXCUSED}  # The run has annotated none.
_SHOWN_PER_VERDICT = 20


class TriageReport(JobLog):
    """The TriageListener of `tfci triage`. A trial's whole output goes only to its log."""

    def __init__(self, screen: Screen, config: Config) -> None:
        super().__init__(screen)
        self._recorder = Recorder(config, self.warn)
        self._warnings = DistinctWarnings(self)
        self._owner = ""
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.screen.status(None)
        self.end_section(failed=True)  # Only an error leaves one open.

    def trials_started(self, config: Config, run: PastRun, history: Path) -> None:
        self._recorder, self._owner = Recorder(config, self.warn, history), run.entry.id
        self.info(f"Run {run.entry.id} of '{run.entry.job}' has {counted(run.entry.failures, 'failure')}.")
        make_git_ignored_folder(config.output)
        output_files.remove_subfolders(config.output / output_folder.TRIAGE)

    def trial_started(self, description: str, config: Config, plan: Plan) -> Sequence[Listener]:
        self.begin_section(description)
        self.screen.lines([[("==> ", "bold cyan"), (description, "bold")]])
        started, log = time.monotonic(), short_path(config.output / output_folder.LOG)
        self.screen.status(lambda: f"{format_duration(time.monotonic() - started)}  {log}")
        folder = f"{self._owner}/{output_folder.TRIAGE}/{config.output.name}"
        recording = Recording(self._recorder, config.output, "trial", folder)
        return [*output_files.listeners(config, plan, recording), self._warnings, Outline(self.screen)]

    def finished(self, result: TriageResult) -> None:
        self.screen.status(None)
        self.begin_unfolded(f"Triage: {title(result).lower()}")
        self._add_phase(result)
        page = self._add_to_pages(result)
        report: list[Line] = [[("Report   ", "dim"), (short_path(page), "")]] if page else []
        self.screen.lines([[], *_finding_lines(result.findings), *report, *_verdict_lines(result)])
        self._tell_host(result)

    def _add_phase(self, result: TriageResult) -> None:
        """Add the triage's time to the run's. Another machine's run did not have to wait for it."""
        run = result.run
        if run is None or not result.findings or run.record.kind != "run":
            return
        if timing := run.result.timing:
            timing.phases = with_triage(timing, time.monotonic() - self._started)
            additions.set_phases(self._recorder, run.entry.id, timing)

    def _add_to_pages(self, result: TriageResult) -> Path | None:
        """Put the verdicts on the run's page, in the history and in the output folder. Return the nearest."""
        if result.run is None or result.run.entry.verdict == "passed":
            return None
        section = pages.render("triage.html", Path(), result=result, title=title(result), tally=tally(result))
        return additions.fill_section(self._recorder, result.run.entry.id, "triage", section)

    def _tell_host(self, result: TriageResult) -> None:
        config = self._recorder.config
        self.annotate(_annotations(result, config.checkout.root, _LEVELS))
        self.screen.host.add_summary(_job_summary(result))
        self.set_verdict(_verdict(result), 0 if result.is_cleared else 1, config.output)


class GateReport(TriageReport):
    """The report of `run --triage`. It also tells the CI host of the run, which has held that back."""

    def decided(self, result: TriageResult, exit_code: int) -> None:
        """Add the triage to the run's result, and show it if the run has failed."""
        assert result.run
        added = partial(output_folder.with_triage, triage=document(result))
        additions.rewrite(self._recorder, result.run.entry.id, output_folder.RESULT, added)
        if result.run.entry.verdict == "failed":
            self.finished(result)
            self.set_verdict(_verdict(result), exit_code, self._recorder.config.output)

    def _tell_host(self, result: TriageResult) -> None:
        assert result.run
        run, root = result.run.result, self._recorder.config.checkout.root
        of_run = job_log.annotations_of(run, root)
        # Of the failures, the verdicts tell.
        self.annotate(one for one in of_run if one.level != "error" or not run.failures)
        self.annotate(_annotations(result, root, _GATE_LEVELS))
        summary = job_summary.details(run) if result.is_cleared else job_summary.of_run(run)
        self.screen.host.add_summary([*_job_summary(result), *summary])


def _verdict(result: TriageResult) -> str:
    return "cleared" if result.is_cleared else "not-cleared"


def title(result: TriageResult) -> str:
    return "Cleared" if result.is_cleared else "Not cleared"


def tally(result: TriageResult) -> str:
    """Count the verdicts, such as "1 new, 2 flaky"."""
    counts = Counter(finding.verdict for finding in result.findings)
    if result.run and result.run.entry.verdict == "passed":
        return f"run {result.run.entry.id} passed, so there is nothing to triage"
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])


def document(result: TriageResult) -> dict[str, Any]:
    """Return the JSON of `tfci triage`."""
    tests = [
        {"label": one.target.label, "verdict": one.verdict, "evidence": one.evidence}
        for one in result.findings
    ]
    return {
        "schema": 1,
        "base": result.base,
        "cleared": result.is_cleared,
        "tests": tests,
        "obstacles": result.obstacles,
    }


def _finding_lines(findings: Sequence[JudgedFailure]) -> Iterator[Line]:
    for verdict in VERDICTS:
        chosen = [finding for finding in findings if finding.verdict == verdict]
        for finding in chosen[:_SHOWN_PER_VERDICT]:
            yield [(f"{verdict.upper():<16}", _STYLES[verdict]), (finding.target.label, "bold")]
            yield [(f"{'':<16}{finding.evidence}", "")]
        if len(chosen) > _SHOWN_PER_VERDICT:
            yield [
                (f"{len(chosen) - _SHOWN_PER_VERDICT:,} more are {verdict}. The report has them all.", "dim")
            ]
    if findings:
        yield []


def _verdict_lines(result: TriageResult) -> Iterator[Line]:
    base = f", against {result.base[:12]}" if result.base and result.findings else ""
    yield [
        (title(result).upper(), "bold green" if result.is_cleared else "bold red"),
        (f" {tally(result)}{base}".rstrip(), ""),
    ]
    yield from ([(obstacle, "")] for obstacle in result.obstacles)


def _annotations(result: TriageResult, root: Path, levels: _Levels) -> Iterator[Annotation]:
    for level, verdicts in levels.items():
        chosen = [finding for finding in result.findings if finding.verdict in verdicts]
        for finding in chosen[: job_log.MOST_PER_LEVEL]:
            target = finding.target
            message = "\n".join([finding.evidence, *failures.error_lines(target, 15)])
            place = job_log.location_of(target, root)
            yield Annotation(level, message, f"{target.label}: {finding.verdict}", *place)
    yield from (Annotation("warning", obstacle, "tfci triage") for obstacle in result.obstacles)


def _job_summary(result: TriageResult) -> Iterator[str]:
    yield f"<h3>{'✅' if result.is_cleared else '❌'} Triage: {title(result).lower()}</h3>"
    yield from (f"<p>{inert(text)}</p>" for text in (tally(result), *result.obstacles) if text)
    marks = {"new": "❌", "unknown": "❓"}
    for one in result.findings:
        head = f"{marks.get(one.verdict, '')} <b>{one.verdict}</b> <code>{inert(one.target.label)}</code>"
        yield f"<p>{head}: {inert(one.evidence)}</p>"
