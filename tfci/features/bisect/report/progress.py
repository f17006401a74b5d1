"""The report of a bisection: its progress in the terminal, and its result there, as a page and as JSON."""

import statistics
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tfci.events import Listener
from tfci.features.bisect.report import answer, metric
from tfci.features.bisect.result import BisectResult
from tfci.features.bisect.search.model import WHOLE, Probe, SearchState, short
from tfci.features.bisect.spec import BisectSpec
from tfci.masking import Masker
from tfci.plan import Plan
from tfci.profiles.config import Config
from tfci.report import job_summary, output_files, pages
from tfci.report.job_log import JobLog, Outline
from tfci.report.recording import BisectionRecording, Recorder
from tfci.report.screen import Screen
from tfci.report.terminal import DistinctWarnings, Messages
from tfci.report.text import Line, counted, short_path, table, unstyled
from tfci.runs import output_folder
from tfci.runs.owned_files import OwnedFiles
from tfci.util import log
from tfci.util.files import make_git_ignored_folder
from tfci.util.units import format_duration
from tfci.workspace.git import Commit

_STYLES = {"good": "green", "bad": "red"}
_BARS = "▁▂▃▄▅▆▇█"


class BisectReport(Messages):
    """The BisectListener of `tfci bisect`. A probe's whole output goes only to its log."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self.result: BisectResult | None = None
        self._log = JobLog(screen)
        self._warnings = DistinctWarnings(self._log)
        self._probe_heading = self._probe_subject = self._metric = self._noun = ""

    def warn(self, text: str, /) -> None:
        self._warnings.warn(text)

    def close(self) -> None:
        """End a probe's section that a crash has left open."""
        self._log.end_section(failed=True)

    def search_opened(self, config: Config, search_id: str, spec: BisectSpec) -> None:
        self._recording = BisectionRecording(Recorder(config, self.warn), search_id, spec.request.job.name)
        self._metric, self._noun = spec.metric, "version" if spec.package else "commit"

    def preparing(self, activity: str) -> None:
        self.info(f"{activity}.")
        started = time.monotonic()
        self.screen.status(lambda: f"{activity}  {format_duration(time.monotonic() - started)}")

    def search_started(self, line: Sequence[str], relevant: Collection[str], probes: Sequence[Probe]) -> None:
        text = f"Searching {counted(len(line) - 1, self._noun)}."
        if not line:
            text = f"Stepping back to a {self._noun} that {'differs' if self._metric else 'is good'}."
        if first := len(set(line).intersection(relevant)):
            text += f" {first:,} of them touch what the targets depend on, and go first."
        if probes:
            text += f" The journal has {counted(len(probes), 'probe')}."
        self.info(text)

    def probe_started(self, state: SearchState, commit: Commit, probes: Sequence[Probe]) -> None:
        left = f"{counted(len(state.candidates), self._noun)} left"
        if state.flaky:
            left += f", {state.chances[0]:.0%} that there is no culprit"
        if probes:
            each = statistics.median(probe.seconds for probe in probes)
            left += f", about {format_duration(each * max(state.probes_left, 1))} to go"
        self.screen.lines([[("     ", ""), (_sparkline(state.chances), "cyan"), (f" {left}", "dim")]])
        self._probe_heading = f"{len(probes) + 1:>3}  {short(commit.sha)} "
        self._probe_subject = log.masker.text(commit.subject)[:60]
        self._log.begin_section(f"Probe {self._probe_heading} {self._probe_subject}")
        started, runs = time.monotonic(), counted(state.next_runs, "run")
        self.screen.status(
            lambda: f"Probing {short(commit.sha)}, {runs}  {format_duration(time.monotonic() - started)}"
        )

    def probe_listeners(self, config: Config, plan: Plan) -> Sequence[Listener]:
        recording = self._recording.of_probe(config.output)
        return [*output_files.listeners(config, plan, recording), self._warnings, Outline(self.screen)]

    def repeat_listeners(self, config: Config, masker: Masker) -> Sequence[Listener]:
        make_git_ignored_folder(config.output)
        return [output_files.LogFile(OwnedFiles(config.output, self.warn), masker), self._warnings]

    def probe_finished(self, probe: Probe) -> None:
        self.screen.status(None)
        self._log.end_section()
        outcome = (f"{probe.outcome:<5} ", f"bold {_STYLES.get(probe.outcome, 'yellow')}")
        if numbers := (*probe.values, *probe.failed_values):
            outcome = (
                f"{metric.format_number(self._metric, statistics.median(numbers)):>9} ",
                "bold",
            )
        duration = (f"{format_duration(probe.seconds):>7}  ", "")
        details = [(self._probe_subject, "dim"), (f"  {_tally([probe])}" if probe.runs > 1 else "", "")]
        self.screen.lines([[(self._probe_heading, ""), outcome, duration, *details]])

    def search_finished(self, result: BisectResult, folder: Path) -> None:
        self.result = result
        page = folder / output_folder.PAGE
        shown: list[Line] = []
        verdict: list[Line] = []
        for search in result.searches:
            shown += [[], *_evidence_lines(search), [], *answer.lines(search)]
            verdict += [*([[]] if verdict else []), *answer.lines(search)]
        self.screen.status(None)
        self._log.begin_unfolded(f"Bisection: {answer.title(result.deciding)}")
        self.screen.lines([*shown, [("Report     ", "dim"), (short_path(page), "")]])
        content = _page(result, folder)
        OwnedFiles(folder, self.warn).write(page.name, content)
        self._recording.finish(result.verdict, content)
        host, culprit = self.screen.host, result.culprits[0].commit.sha if result.verdict == "culprit" else ""
        host.add_summary([job_summary.preformatted(verdict)])
        host.set_outputs({"verdict": result.verdict, "culprit": culprit, "output-dir": str(folder)})


def _page(result: BisectResult, folder: Path) -> bytes:
    return pages.render(
        "bisect.html",
        folder,
        searches=[(one, _probes_by_commit(one), _bars(one.state.chances, 128)) for one in result.searches],
        answer=answer,
        metric=metric,
        short=short,
        unstyled=unstyled,
        outcome_of=_outcome_of,
    )


def _bars(chances: Sequence[float], most: int) -> list[float]:
    """Sum the chances of the commits after the good end into at most this many bars."""
    count = len(chances) - 1
    bars = [0.0] * min(most, count)
    for index, chance in enumerate(chances[1:]):
        bars[index * len(bars) // count] += chance
    return bars


def _sparkline(chances: Sequence[float]) -> str:
    bars = _bars(chances, 32)
    top = max(bars) or 1
    return "".join(_BARS[round(bar / top * (len(_BARS) - 1))] if bar > 0.001 else "·" for bar in bars)


def _probes_by_commit(result: BisectResult) -> list[tuple[Commit, list[Probe]]]:
    """Group the probes in the order of the line that was searched last. Commits off it come first."""
    groups: dict[str, list[Probe]] = {}
    for probe in result.probes:
        groups.setdefault(probe.commit, []).append(probe)
    position = {sha: index for index, sha in enumerate(result.state.line)}
    return [
        (result.commits[sha], groups[sha]) for sha in sorted(groups, key=lambda sha: position.get(sha, -1))
    ]


def _evidence_lines(result: BisectResult) -> Iterator[Line]:
    """Return a line for each commit that was probed. For a metric, they chart its values."""
    found = result.state.measurements
    rows: list[Line] = []
    for commit, probes in _probes_by_commit(result):
        tally = _tally(probes)
        style = "yellow" if "," in tally else _STYLES.get(probes[0].outcome, "yellow")
        mark = ">" if any(commit == culprit.commit for culprit in result.culprits) else " "
        cells = [(f"{tally:<15}", style)]
        if found and (value := found.by_commit.get(commit.sha)):
            track = metric.Scale.of(found).track(value)
            cells = [
                (track, "cyan"),
                (metric.format_estimate(result.metric, value), ""),
                (tally, "dim"),
            ]
        elif found:
            cells = [(tally, "yellow"), ("", ""), ("", "")]
        rows.append([(f"{mark} {short(commit.sha)}", ""), *cells, (_logs_or_reason(probes), "dim")])
    return table(rows)


def _outcome_of(probe: Probe) -> str:
    return "measured" if probe.values else probe.outcome


def _tally(probes: Sequence[Probe]) -> str:
    """Count the runs by outcome. Of several tests, the one that failed most counts."""
    if measured := sum(len(probe.values) + len(probe.failed_values) for probe in probes):
        return counted(measured, "run")
    counts: Counter[str] = Counter()
    for probe in probes:
        samples = probe.tests.values() or filter(None, [probe.sample(WHOLE)])
        sample = max(samples, key=lambda one: (one.outcome == "bad", one.outcome != "good", -one.passes))
        counts[sample.outcome] += sample.runs - sample.passes
        counts["good"] += sample.passes
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)


def _logs_or_reason(probes: Sequence[Probe]) -> str:
    """Return the path of a commit's log, a glob for several, or why it has none."""
    logs = [short_path(probe.log) for probe in probes if probe.log]
    if not logs:
        return probes[-1].reason
    if len(logs) == 1:
        return logs[0]
    ending = f"-{short(probes[0].commit)}"
    folder = next(parent for parent in Path(logs[0]).parents if parent.name.endswith(ending)).parent
    return f"{folder}/*{ending}/{output_folder.LOG}"
